//! Address space that starts on the boundary of a huge page.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::{NonNull, null_mut};

use nix::errno::Errno;
use shmem_layout::Memory;

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Mapped memory, aligned to 2 MiB, since the kernel uses huge pages nowhere else.
#[derive(Debug)]
pub(crate) struct Mapping {
    reserved: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its addresses, and gives out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Private zeros, which take up memory only once they are touched.
    pub fn anonymous(len: usize) -> io::Result<Mapping> {
        Self::reserve(len, libc::PROT_READ | libc::PROT_WRITE)
    }

    /// The first `len` bytes of `file`, which may be shorter, shared with everyone who maps it.
    pub(super) fn shared(file: &File, len: usize) -> io::Result<Mapping> {
        let mapping = Self::reserve(len, libc::PROT_NONE)?;
        let (base, protection) = (
            mapping.base().as_ptr().cast(),
            libc::PROT_READ | libc::PROT_WRITE,
        );
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: this replaces addresses that we have just reserved, and that nothing uses.
        Errno::result(unsafe { libc::mmap(base, len, protection, flags, file.as_raw_fd(), 0) })?;
        // A core dump would fill every hole.
        mapping.advise(0..len, libc::MADV_DONTDUMP);
        Ok(mapping)
    }

    fn reserve(len: usize, protection: i32) -> io::Result<Mapping> {
        let len = len.next_multiple_of(HUGE_PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses addresses that are not in use.
        let reserved = Errno::result(unsafe {
            libc::mmap(null_mut(), len + HUGE_PAGE, protection, flags, -1, 0)
        })?;
        let reserved = NonNull::new(reserved.cast()).expect("nothing is mapped at zero");
        Ok(Mapping { reserved, len })
    }

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        let slack = self.reserved.addr().get().wrapping_neg() % HUGE_PAGE;
        // SAFETY: a huge page more than `len` was reserved.
        unsafe { self.reserved.add(slack) }
    }

    /// Asks for private memory to come in huge pages.
    pub fn prefer_huge_pages(&self) {
        self.advise(0..self.len, libc::MADV_HUGEPAGE);
    }

    /// Backs the huge page of shared memory at `start` with one, and says whether the kernel had it.
    ///
    /// Shared memory ignores `MADV_HUGEPAGE` by default, but any user may collapse a stretch in
    /// which at least one page exists.
    pub(super) fn collapse(&self, start: usize) -> bool {
        const MADV_COLLAPSE: i32 = 25;
        self.advise(start..start + 1, libc::MADV_POPULATE_WRITE)
            && self.advise(start..start + HUGE_PAGE, MADV_COLLAPSE)
    }

    fn advise(&self, bytes: Range<usize>, advice: i32) -> bool {
        assert!(bytes.end <= self.len);
        // SAFETY: the range is within the mapping, and advice changes only what nobody uses.
        unsafe {
            libc::madvise(
                self.base().add(bytes.start).as_ptr().cast(),
                bytes.len(),
                advice,
            ) == 0
        }
    }
}

/// Private memory comes by itself, when it is touched.
impl Memory for Mapping {
    fn provide(&self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    fn provide_huge(&self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    unsafe fn release(&self, bytes: Range<usize>) {
        // The kernel would round outwards, to pages of up to this size.
        const LARGEST_PAGE: usize = 64 << 10;
        let (start, end) = (
            bytes.start.next_multiple_of(LARGEST_PAGE),
            bytes.end / LARGEST_PAGE * LARGEST_PAGE,
        );
        if start < end {
            self.advise(start..end, libc::MADV_DONTNEED);
        }
    }

    fn is_shared(&self) -> bool {
        false
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is what `reserve` mapped, and whoever uses it keeps `self` alive.
        unsafe { libc::munmap(self.reserved.as_ptr().cast(), self.len + HUGE_PAGE) };
    }
}
