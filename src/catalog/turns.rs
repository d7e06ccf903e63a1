//! Taking turns at a relation. Its lock has no queue, so long changes that followed each other
//! closely would keep out for ever those who wait. Each one therefore lets them go first.
//!
//! This decides only who is served when, and nothing in the segment is changed for it.

use std::time::{Duration, Instant};

use shmem_layout::{RelationKey, Slot, Waiting};

use super::Operation;

/// How long a waiter has to use its turn. It may be stopped or dead, or keep its change open.
const TURN: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_micros(50);

/// A slot that waits for a relation, as it was seen.
struct Waiter<'s> {
    slot: &'s Slot,
    wait: (Waiting, u64),
    changes_ended: u64,
}

fn changes_ended(slot: &Slot) -> u64 {
    slot.commits.get() + slot.rollbacks.get()
}

impl Waiter<'_> {
    fn has_woken(&self) -> bool {
        self.slot.waiting() != Some(self.wait)
    }

    /// A short change waits at its first page, so it is open until it has had its turn.
    fn has_ended_its_change(&self) -> bool {
        !self.slot.is_changing() || changes_ended(self.slot) != self.changes_ended
    }
}

impl<'p> Operation<'p> {
    /// Before we lock a relation, lets an operation that has been waiting for it have it.
    pub fn give_way_to_operations(self, key: RelationKey) {
        let is_taken = || self.entry(key).lock.owner().is_some();
        let mut waiters = self.waiters_for(key);
        waiters.retain(|waiter| waiter.slot.intent().is_some());
        give_turn(|| waiters.iter().all(Waiter::has_woken) || is_taken());
    }

    /// Before we freeze relations, lets the short changes that have been waiting for them commit.
    pub fn give_way_to_changes(self, keys: &[RelationKey]) {
        let mut waiters = Vec::from_iter(keys.iter().flat_map(|&key| self.waiters_for(key)));
        waiters.retain(|waiter| waiter.slot.intent().is_none());
        give_turn(|| waiters.iter().all(Waiter::has_ended_its_change));
    }

    fn waiters_for(self, key: RelationKey) -> Vec<Waiter<'p>> {
        let waiter = |(_, slot): (_, &'p Slot)| {
            let changes_ended = changes_ended(slot);
            let wait = slot.waiting()?;
            (wait.0 == Waiting::Relation(key.index())).then_some(Waiter {
                slot,
                wait,
                changes_ended,
            })
        };
        self.me().segment.used_slots().filter_map(waiter).collect()
    }
}

fn give_turn(is_over: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_over() && started.elapsed() < TURN {
        std::thread::sleep(POLL);
    }
}
