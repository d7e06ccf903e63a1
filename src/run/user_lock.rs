//! Waiting for locks on users' keys.

use std::time::Instant;

use shmem_layout::{Grip, LockRequest, LockedChains, Standing, Waiting, crash_point};
use twox_hash::XxHash3_64;

use super::SlotHandle;
use crate::sys::shm::no_memory;
use crate::{Error, ErrorKind, MAX_LOCK_KEY_BYTES, Result};

/// The table gets its memory in steps of this many requests.
const GROWTH: usize = 64;
/// How often a waiter tries for the table before it sleeps again.
const TABLE_TRIES: usize = 32;

type Table<'s> = LockedChains<'s, LockRequest>;

impl SlotHandle {
    fn lock_table(&self) -> Result<Table<'_>> {
        let table = self.segment.lock_requests();
        Ok(table.locked(self.lock(table.lock(), Waiting::LockTable)?))
    }

    /// Takes `key`, and returns the index of the request that holds it.
    pub fn take_key(&self, key: &[u8], wanted: Grip, deadline: Option<Instant>) -> Result<usize> {
        self.run.check()?;
        if key.len() > MAX_LOCK_KEY_BYTES {
            let message = format!(
                "a lock's key can have {MAX_LOCK_KEY_BYTES} bytes, not {}; lock a hash of it instead",
                key.len()
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let (hash, table) = (XxHash3_64::oneshot(key) as u32, self.lock_table()?);
        let index = self.place_request(&table, hash)?;
        (self.segment.lock_requests().item(index)).begin(&self.head().locks, key, hash);
        self.strengthen(table, index, Grip::None..wanted, deadline)
            .map(|()| index)
    }

    /// Makes a shared lock exclusive. After an error it is still shared.
    pub fn upgrade_key(&self, index: usize, deadline: Option<Instant>) -> Result<()> {
        self.run.check()?;
        let grips = Grip::Shared..Grip::Exclusive;
        self.strengthen(self.lock_table()?, index, grips, deadline)
    }

    /// Has the request hold and want no more than `grip`. With none, it ends.
    pub fn weaken_key(&self, index: usize, grip: Grip) {
        let request = self.segment.lock_requests().item(index);
        let bell = self.head().locks.bell(request);
        request.set_standing((grip != Grip::None).then(|| self.standing(grip, grip)));
        crash_point!("lock.weakened");
        bell.ring();
    }

    fn standing(&self, held: Grip, wanted: Grip) -> Standing {
        Standing {
            slot: self.id,
            held,
            wanted,
        }
    }

    fn place_request(&self, table: &Table<'_>, hash: u32) -> Result<usize> {
        loop {
            if let Some(index) = table.place(hash, |request| request.standing().is_none()) {
                return Ok(index);
            }
            let grown = table.grow(&self.segment, GROWTH);
            if !grown.map_err(|cause| no_memory("take a lock", cause))? {
                let message = format!(
                    "all {} locks are held or waited for; release some, or raise max_locks",
                    self.segment.lock_requests().capacity()
                );
                return Err(Error::new(ErrorKind::TooManyLocks, message));
            }
        }
    }

    /// Takes the request from the start of `grips` to its end, or leaves it at the start.
    fn strengthen(
        &self,
        table: Table<'_>,
        index: usize,
        grips: std::ops::Range<Grip>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let requests = self.segment.lock_requests();
        let request = requests.item(index);
        self.name_thread();
        request.set_standing(Some(self.standing(grips.start, grips.end)));
        crash_point!("lock.requested");
        // The table is unlocked on the way out. Gives those who are in the way.
        let try_to_grant = |table: Table<'_>| {
            let blockers = request.blockers(table.chain(request.hash()).map(|(_, other)| other));
            if blockers.is_empty() {
                request.set_standing(Some(self.standing(grips.end, grips.end)));
            } else if super::is_overdue(deadline) {
                // Before the table is free, so that a failed try keeps nobody else out.
                self.weaken_key(index, grips.start);
                return Some(Err(super::wait::timed_out()));
            } else if blockers.contains(&self.id) {
                self.weaken_key(index, grips.start);
                return Some(Err(own_lock()));
            }
            blockers.is_empty().then_some(Ok(()))
        };
        try_to_grant(table)
            .unwrap_or_else(|| {
                // Nobody rings the key's bell when the table comes free, which takes a moment.
                let hold = |_| {
                    let held = requests.lock().try_hold(self.id);
                    held.ok_or_else(std::thread::yield_now).ok()
                };
                let granted = || try_to_grant(requests.locked((0..TABLE_TRIES).find_map(hold)?));
                let bell = self.head().locks.bell(request);
                self.wait(Waiting::Lock(index), bell, deadline, granted)
                    .inspect_err(|_| self.weaken_key(index, grips.start))?
            })
            .inspect_err(|_| self.run.look_for_dead())
    }
}

#[cold]
fn own_lock() -> Error {
    let message = "deadlock: this backend holds that lock already; upgrade it, or release it first";
    Error::new(ErrorKind::Deadlock, message)
}
