//! Stands in for `shmem-layout/src/sync.rs`. Its atomics are plain integers in the real segment,
//! and every access to one goes through the machine.

use std::panic::Location;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed};
use std::time::Duration;

pub(crate) use bytemuck::Zeroable as Shared;

use crate::machine::{self, memory};

/// The shipped module, for statistics. No protocol depends on them, so they need no model.
pub(crate) mod plain {
    pub use std::sync::atomic::{AtomicU32, AtomicU64};

    pub(crate) use super::{Row, Shared};
}

/// An array in the segment.
pub type Row<T, const N: usize> = [T; N];

/// Loom runs each thread in program order.
pub(crate) fn in_program_order() {}

#[track_caller]
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    // Unlike a load, this always sees the newest value, as the kernel does.
    if word.fetch_update(Relaxed, Relaxed, |_| None) == Err(expected) {
        machine::sleep_on(Some(word.address()), timeout);
    }
}

#[track_caller]
pub(crate) fn futex_wake(word: &AtomicU32) {
    machine::may_die();
    // A write, so that the search tries it on either side of each wait.
    word.fetch_add(0, Relaxed);
    machine::wake(word.address());
}

/// Fails the model if this read races a write.
pub fn note_read(bytes: *const [u8]) {
    memory::access_bytes(bytes.addr()..bytes.addr() + bytes.len(), false);
}

/// Fails the model if this write races any other access.
#[track_caller]
pub fn note_write(bytes: *const [u8]) {
    machine::may_die();
    memory::access_bytes(bytes.addr()..bytes.addr() + bytes.len(), true);
}

macro_rules! atomic {
    ($name:ident, $integer:ty) => {
        /// A modelled atomic. A process can be killed before any write that changes it.
        #[derive(Debug, Default, Shared)]
        #[repr(transparent)]
        pub struct $name(std::sync::atomic::$name);

        #[allow(missing_docs)]
        impl $name {
            fn address(&self) -> usize {
                self.0.as_ptr().addr()
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $integer {
                let order = machine::weakened(Location::caller(), order, Acquire);
                match memory::load(self.address(), order) {
                    Some(stale) => stale as $integer,
                    None => self.0.load(Relaxed),
                }
            }

            /// One indivisible step, unlike the loop in `std`.
            #[track_caller]
            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                update: impl FnOnce($integer) -> Option<$integer>,
            ) -> Result<$integer, $integer> {
                let success = machine::weakened(Location::caller(), success, AcqRel);
                let step = memory::begin_update(self.address());
                let before = self.0.load(Relaxed);
                let Some(after) = update(before) else {
                    step.fail(failure);
                    return Err(before);
                };
                if after != before {
                    machine::may_die();
                }
                step.succeed(before.into(), success);
                self.0.store(after, Relaxed);
                Ok(before)
            }

            #[track_caller]
            fn modify(
                &self,
                order: Ordering,
                change: impl FnOnce($integer) -> $integer,
            ) -> $integer {
                let (Ok(before) | Err(before)) =
                    self.fetch_update(order, Relaxed, |value| Some(change(value)));
                before
            }

            #[track_caller]
            pub fn store(&self, value: $integer, order: Ordering) {
                self.swap(value, order);
            }

            #[track_caller]
            pub fn swap(&self, value: $integer, order: Ordering) -> $integer {
                self.modify(order, |_| value)
            }

            #[track_caller]
            pub fn fetch_max(&self, value: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before.max(value))
            }

            pub fn fetch_min(&self, value: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before.min(value))
            }

            #[track_caller]
            pub fn fetch_add(&self, amount: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before.wrapping_add(amount))
            }

            #[track_caller]
            pub fn fetch_sub(&self, amount: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before.wrapping_sub(amount))
            }

            #[track_caller]
            pub fn fetch_or(&self, bits: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before | bits)
            }

            #[track_caller]
            pub fn fetch_and(&self, bits: $integer, order: Ordering) -> $integer {
                self.modify(order, |before| before & bits)
            }

            #[track_caller]
            pub fn compare_exchange(
                &self,
                expected: $integer,
                new: $integer,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$integer, $integer> {
                self.fetch_update(success, failure, |value| (value == expected).then_some(new))
            }

            /// It never fails spuriously. The loops around it would only go round again.
            #[track_caller]
            pub fn compare_exchange_weak(
                &self,
                expected: $integer,
                new: $integer,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$integer, $integer> {
                self.compare_exchange(expected, new, success, failure)
            }
        }
    };
}

atomic!(AtomicU8, u8);
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);
