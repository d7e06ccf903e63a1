//! Waiting for others, who may be slow, stopped, dead, or waiting for us.

use std::time::{Duration, Instant};

use shmem_layout::{Bell, LockGuard, OwnerLock, Waiting};

use super::SlotHandle;
use super::deadlock::Detector;
use crate::{Error, ErrorKind, Result, sys};

const SPINS: u32 = 48;
/// A holder that does not finish within the spins has usually lost its core, perhaps to us.
const YIELDS: u32 = 6;
const FIRST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(16);

/// Whether `deadline` has passed.
pub(crate) fn is_overdue(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl SlotHandle {
    /// Notes that the calling thread is the one that holds this slot's pages.
    #[inline(always)]
    pub fn name_thread(&self) {
        self.slot().set_thread(sys::thread::token());
    }

    /// Takes a lock that is only ever held briefly.
    #[inline]
    pub fn lock<'l>(&self, lock: &'l OwnerLock, waiting: Waiting) -> Result<LockGuard<'l>> {
        if let Some(guard) = lock.try_hold(self.id) {
            return Ok(guard);
        }
        let if_free = || {
            lock.owner()
                .map_or_else(|| lock.try_hold(self.id), |_| None)
        };
        self.wait(waiting, &lock.bell, None, if_free)
    }

    /// Waits until `ready` gives something. Whoever may make it so rings `bell`.
    ///
    /// Fails at the deadline, when the run ends, when the host interrupts, and to break a cycle of waits.
    #[cold]
    pub fn wait<T>(
        &self,
        waiting: Waiting,
        bell: &Bell,
        deadline: Option<Instant>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let is_for_io = matches!(
            waiting,
            Waiting::WalFlush | Waiting::Write(_) | Waiting::Checkpoint
        );
        for round in 0..if is_for_io { 0 } else { SPINS + YIELDS } {
            if let Some(outcome) = ready() {
                return Ok(outcome);
            }
            if round < SPINS {
                std::hint::spin_loop();
            } else if is_overdue(deadline) {
                break;
            } else {
                std::thread::yield_now();
            }
        }
        self.name_thread();
        self.slot().set_waiting(Some(waiting));
        let outcome = self.sleep_until(waiting, bell, deadline, ready);
        self.slot().set_waiting(None);
        outcome
    }

    fn sleep_until<T>(
        &self,
        waiting: Waiting,
        bell: &Bell,
        deadline: Option<Instant>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let started = Instant::now();
        let deadline = deadline
            .into_iter()
            .chain(self.longest_wait.map(|longest| started + longest))
            .min();
        let mut detector = Detector::new(&self.segment, self.id, waiting, deadline.is_some());
        let mut waited = Duration::ZERO;
        loop {
            let rescued = self.run.rescue(waiting, waited);
            let ticket = bell.listen();
            if let Some(outcome) = ready() {
                return Ok(outcome);
            }
            self.run.check().and(rescued)?;
            self.slot().count_wait_check();
            if detector.must_give_way() {
                self.head().counters.deadlocks.add(1);
                return Err(deadlock());
            }
            let left = deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(started + waited)
            });
            if left.is_zero() {
                self.run.look_for_dead();
                return Err(timed_out());
            }
            bell.sleep(
                ticket,
                (waited / 2).clamp(FIRST_SLEEP, LONGEST_SLEEP).min(left),
            );
            if let Some(outcome) = ready() {
                return Ok(outcome);
            }
            waited = started.elapsed();
            // Asking the host can be slow, and most waits are over at once.
            if waited >= LONGEST_SLEEP {
                sys::interrupt::check()?;
            }
        }
    }
}

#[cold]
pub(crate) fn timed_out() -> Error {
    Error::new(
        ErrorKind::TimedOut,
        "timed out waiting for a lock; try again",
    )
}

#[cold]
fn deadlock() -> Error {
    let message = "deadlock: this thread holds a page, a lock or a relation that is needed by whoever \
                   it waits for; let go of all of them and try again, or take them in one order";
    Error::new(ErrorKind::Deadlock, message)
}
