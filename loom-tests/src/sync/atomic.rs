//! Atomics over loom's, which make up for three things that loom 0.7 gets wrong.
//!
//! - Its search remembers only the last load of an atomic, and so can miss an interleaving. Here
//!   every access starts with a failing compare-and-swap on a ghost, which conflicts with every
//!   other access and orders nothing.
//! - It treats `SeqCst` as `AcqRel`. Here a `SeqCst` load sees nothing older than the last `SeqCst`
//!   write. To tell, loom's atomic holds the number of a write, and the values are kept beside it.
//! - It misjudges a store that races a read-modify-write. Here every store is a swap.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::Location;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use loom::sync::atomic::AtomicUsize;

use super::machine;

/// A modelled `std::sync::atomic::AtomicU8`.
pub type AtomicU8 = Atomic<u8>;
/// A modelled `std::sync::atomic::AtomicU32`.
pub type AtomicU32 = Atomic<u32>;
/// A modelled `std::sync::atomic::AtomicU64`.
pub type AtomicU64 = Atomic<u64>;

/// What loom sees of an atomic.
#[derive(Debug, Default)]
pub(super) struct Shadow {
    ghost: AtomicUsize,
    /// The number of the last write.
    version: AtomicUsize,
}

/// An atomic integer. A process can be killed before any write to it.
#[derive(Debug, Default)]
pub struct Atomic<T> {
    /// Most atomics of a model are never used while its processes run, and so need none.
    shadow: OnceCell<Shadow>,
    written: RefCell<Vec<T>>,
    /// The last write made while no process ran.
    settled: Cell<usize>,
    last_seq_cst: Cell<usize>,
    written_at: Cell<u32>,
}

/// A load of the newest value, for what that orders.
fn observe(atomic: &AtomicUsize, order: Ordering) {
    atomic
        .compare_exchange(usize::MAX, 0, order, order)
        .unwrap_err();
}

/// Runs `access` as part of the step that the ghost began, with no other thread in between.
fn in_same_step(access: impl FnOnce()) {
    loom::stop_exploring();
    access();
    loom::explore();
}

#[allow(missing_docs)]
impl<T: Copy + Default + Ord> Atomic<T> {
    /// Lets other processes run, if there are any, and returns the last write that they leave.
    fn begin_step(&self) -> (usize, Option<&AtomicUsize>) {
        let shadow = machine::is_running().then(|| self.shadow.get_or_init(machine::take_shadow));
        shadow.inspect(|shadow| observe(&shadow.ghost, Relaxed));
        (
            self.written.borrow().len(),
            shadow.map(|shadow| &shadow.version),
        )
    }

    fn value(&self, version: usize) -> T {
        version
            .checked_sub(1)
            .map_or_else(T::default, |index| self.written.borrow()[index])
    }

    /// The value as the kernel sees it: the newest, with nothing ordered by it.
    pub(super) fn peek(&self) -> T {
        self.value(self.begin_step().0)
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        let order = machine::ordering_at(Location::caller(), order, Ordering::Acquire);
        let (newest, Some(version)) = self.begin_step() else {
            return self.peek();
        };
        let oldest = match order {
            _ if self.written_at.get() < machine::now() => newest,
            SeqCst => self.last_seq_cst.get(),
            _ => 0,
        };
        if oldest < newest {
            let chosen = version.load(order).max(self.settled.get());
            if chosen >= oldest {
                return self.value(chosen);
            }
        }
        in_same_step(|| observe(version, order));
        self.value(self.written.borrow().len())
    }

    /// One indivisible step, unlike the loop in `std`.
    #[track_caller]
    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        update: impl FnOnce(T) -> Option<T>,
    ) -> Result<T, T> {
        let success = machine::ordering_at(Location::caller(), success, Ordering::AcqRel);
        machine::may_die();
        let (newest, version) = self.begin_step();
        let before = self.value(newest);
        let Some(after) = update(before) else {
            version.inspect(|version| in_same_step(|| observe(version, failure)));
            return Err(before);
        };
        self.written.borrow_mut().push(after);
        self.written_at.set(machine::now());
        if success == SeqCst {
            self.last_seq_cst.set(newest + 1);
        }
        match version {
            Some(version) => in_same_step(|| _ = version.swap(newest + 1, success)),
            None => self.settled.set(newest + 1),
        }
        Ok(before)
    }

    #[track_caller]
    fn modify(&self, order: Ordering, change: impl FnOnce(T) -> T) -> T {
        let (Ok(before) | Err(before)) =
            self.fetch_update(order, Relaxed, |value| Some(change(value)));
        before
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    #[track_caller]
    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.modify(order, |_| value)
    }

    #[track_caller]
    pub fn fetch_max(&self, value: T, order: Ordering) -> T {
        self.modify(order, |before| before.max(value))
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        expected: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.fetch_update(success, failure, |value| (value == expected).then_some(new))
    }

    /// It never fails spuriously. The loops around it would only go round again.
    #[track_caller]
    pub fn compare_exchange_weak(
        &self,
        expected: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(expected, new, success, failure)
    }
}

macro_rules! arithmetic {
    ($($integer:ty),*) => {$(
        #[allow(missing_docs)]
        impl Atomic<$integer> {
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
        }
    )*};
}

arithmetic!(u32, u64);
