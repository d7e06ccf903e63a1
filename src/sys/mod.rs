//! What the store needs of Linux, behind safe interfaces.

pub(crate) mod descriptors;
mod directory;
pub(crate) mod fork;
pub(crate) mod inheritance;
pub(crate) mod interrupt;
pub(crate) mod limits;
mod locks;
mod mapping;
pub(crate) mod memory;
pub(crate) mod process;
pub(crate) mod program;
pub(crate) mod shm;
mod signals;
#[cfg(test)]
mod tests;
pub(crate) mod thread;

use std::hash::BuildHasher;
use std::io;

pub(crate) use directory::{AccessMode, Directory};
pub(crate) use fork::{ForkGeneration, ForkGuard, Uninherited};
pub(crate) use locks::{Hold, Locks, share_for_child};
pub(crate) use mapping::Mapping;
use nix::errno::Errno;
use nix::time::ClockId;
pub(crate) use signals::SignalTrap;

/// Nanoseconds on a clock that never goes back, and that all processes share.
#[inline]
pub(crate) fn monotonic_ns() -> u64 {
    read_ns(ClockId::CLOCK_MONOTONIC)
}

/// [`monotonic_ns`] as of the kernel's last tick, which is several times cheaper to read.
#[inline]
pub(crate) fn coarse_ns() -> u64 {
    read_ns(ClockId::CLOCK_MONOTONIC_COARSE)
}

/// Nanoseconds since 1970, by a clock that can be set.
pub(crate) fn unix_ns() -> u64 {
    read_ns(ClockId::CLOCK_REALTIME)
}

#[inline]
fn read_ns(clock: ClockId) -> u64 {
    let now = clock.now().expect("Linux has a monotonic clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}

/// A number that differs from call to call, and between a process and its forked child.
pub(crate) fn random() -> u64 {
    // The hasher's keys come from the kernel, but a fork copies them.
    std::hash::RandomState::new().hash_one((std::process::id(), monotonic_ns()))
}

/// Runs `work`, compiled for the widest vectors that this processor has.
#[inline]
pub(crate) fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Hints that the cache line at `address` will soon be read.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch has no effect that a program can see, at any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        target_arch = "aarch64" => {
            // SAFETY: a prefetch has no effect that a program can see, at any address.
            unsafe {
                std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nostack, preserves_flags))
            }
        }
        _ => {
            let _ = address;
        }
    }
}

/// Makes a system call again for as long as signals interrupt it.
pub(crate) fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

/// The bytes that an ordinary user can still put on a file system, if it has a limit.
pub(crate) fn available_bytes(space: &nix::sys::statvfs::Statvfs) -> Option<u64> {
    (space.blocks() != 0).then(|| {
        space
            .blocks_available()
            .saturating_mul(space.fragment_size())
    })
}
