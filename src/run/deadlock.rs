//! Who waits for whom, and which of a cycle of waits gives way.
//!
//! A thread can hold pages, relations and locks through one slot and wait in another. So a wait for one leads to
//! every wait of the thread that holds it.

use shmem_layout::{Segment, SlotId, Waiting};

use super::slots::slot_of;
use crate::Role;

/// The slots that a wait is for.
pub(crate) fn holders(segment: &Segment, waiting: Waiting) -> Vec<SlotId> {
    let head = segment.head();
    let holder = match waiting {
        Waiting::Readers(frame) => {
            let slots = segment.used_slots().map(|(id, _)| id);
            return slots
                .filter(|id| segment.shares()[id.index()].cell_of(frame).is_some())
                .collect();
        }
        Waiting::Lock(index) => {
            let requests = segment.lock_requests();
            return requests.item(index).blockers(requests.items());
        }
        Waiting::OldVersions => segment.old_versions().lock().owner(),
        Waiting::LockTable => segment.lock_requests().lock().owner(),
        Waiting::Page(frame, tag) => segment
            .frame(frame)
            .state()
            .owner()
            .filter(|_| segment.frame(frame).tag() == tag),
        Waiting::Write(frame) => segment.frame(frame).state().writer(),
        Waiting::Partition(index) => segment.table().partitions[index].lock.owner(),
        Waiting::Relation(index) | Waiting::Admission(index) => {
            segment.relations().entry_at(index).lock.owner()
        }
        Waiting::Record(slot) => Some(slot),
        Waiting::WalInsert => head.wal.insert_lock().owner(),
        Waiting::WalFlush => head.wal.flush_lock.owner(),
        Waiting::Catalog => head.catalog.lock.owner(),
        Waiting::Gate => head.catalog.gate.owner(),
        Waiting::Resize => head.pool.lock.owner(),
        Waiting::Checkpoint => Some(slot_of(Role::Checkpointer)),
        Waiting::FreeFrame => None,
    };
    holder.into_iter().collect()
}

/// The slots whose waits keep the pages of `holder` from being released.
pub(crate) fn waiters_behind(segment: &Segment, holder: SlotId) -> impl Iterator<Item = SlotId> {
    let thread = segment.slot(holder).thread();
    segment
        .used_slots()
        .filter(move |&(id, slot)| id == holder || (thread.is_some() && slot.thread() == thread))
        .filter_map(|(id, slot)| slot.waiting().map(|_| id))
}

/// Whether users hold it from one call to the next.
fn is_for_something_kept(waiting: Waiting) -> bool {
    matches!(
        waiting,
        Waiting::Page(..)
            | Waiting::Readers(_)
            | Waiting::Relation(_)
            | Waiting::Lock(_)
            | Waiting::Gate
    )
}

/// Of the waits in a cycle, the one with the highest rank gives way. One at the gate ranks first,
/// since it can simply go ahead. A wait for a checkpoint is next, since a change that gave way would
/// take its page again before the checkpointer could. The roles have the lowest slots. `None` is a
/// wait that cannot be given up.
fn rank(slot: SlotId, waiting: Waiting) -> Option<(u8, SlotId)> {
    match waiting {
        Waiting::Gate => Some((2, slot)),
        Waiting::Checkpoint => Some((1, slot)),
        _ if is_for_something_kept(waiting) => Some((0, slot)),
        _ => None,
    }
}

/// Another slot's wait, as it was seen.
#[derive(Clone, Copy, Debug)]
struct Link {
    slot: SlotId,
    serial: u64,
    checks: u64,
}

/// Looks for a cycle on behalf of one wait, each time that it wakes.
#[derive(Debug)]
pub(super) struct Detector<'s> {
    segment: &'s Segment,
    me: SlotId,
    waiting: Waiting,
    /// A wait with a deadline may be meant to time out on a page that its own thread holds.
    has_deadline: bool,
    suspected: Option<Vec<Link>>,
}

impl<'s> Detector<'s> {
    pub fn new(segment: &'s Segment, me: SlotId, waiting: Waiting, has_deadline: bool) -> Self {
        Self {
            segment,
            me,
            waiting,
            has_deadline,
            suspected: None,
        }
    }

    /// Whether we are in a cycle of waits, and the one to give way.
    ///
    /// A sleeper's note can outlast the reason for its wait. So a cycle counts only once each of
    /// the others has looked at its condition again, from start to end, and is still in that wait.
    pub fn must_give_way(&mut self) -> bool {
        let found = rank(self.me, self.waiting)
            .and_then(|_| self.path_from(self.me, self.waiting, &mut Vec::new()));
        let waits =
            |cycle: &[Link]| Vec::from_iter(cycle.iter().map(|link| (link.slot, link.serial)));
        match (&self.suspected, found) {
            (Some(before), Some(now)) if waits(before) == waits(&now) => before
                .iter()
                .zip(now)
                .all(|(before, now)| now.checks >= before.checks + 2),
            (_, found) => {
                self.suspected = found;
                false
            }
        }
    }

    /// The waits on a path from the wait of slot `from` back to ours, all of a lower rank.
    fn path_from(
        &self,
        from: SlotId,
        waiting: Waiting,
        seen: &mut Vec<SlotId>,
    ) -> Option<Vec<Link>> {
        let mut next = holders(self.segment, waiting);
        next.retain(|&holder| holder != from);
        if is_for_something_kept(waiting) {
            next = next
                .iter()
                .flat_map(|&holder| waiters_behind(self.segment, holder))
                .collect();
        }
        next.into_iter().find_map(|id| {
            if id == self.me {
                return (from != self.me || !self.has_deadline).then(Vec::new);
            }
            let slot = self.segment.slot(id);
            let ((waiting, serial), checks) = (slot.waiting()?, slot.wait_checks());
            if seen.contains(&id) || rank(id, waiting) > rank(self.me, self.waiting) {
                return None;
            }
            seen.push(id);
            let mut path = self.path_from(id, waiting, seen)?;
            path.push(Link {
                slot: id,
                serial,
                checks,
            });
            Some(path)
        })
    }
}
