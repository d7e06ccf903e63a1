//! Reaping: giving back what dead slots held, while everyone else works.
//!
//! The reaper holds a slot's lock while it reaps, keeps nothing but the segment, and never waits
//! without bound. So a second death, or its own, only delays it.

use std::sync::Arc;

use shmem_layout::{RelationKey, Segment, SlotId, Tenancy, crash_point};

use crate::change::hand_over_installs;
use crate::run::{Run, SlotHandle, role_of, slot_of};
use crate::{ErrorKind, Result, Role, catalog};

/// Frees all that `dead` held but the relations that it had locked, which it returns. Never waits.
fn release(segment: &Segment, dead: SlotId) -> Vec<RelationKey> {
    let (head, relations) = (segment.head(), segment.relations());
    // SAFETY: we hold the slot's lock, which is free only once its tenant and its I/O are gone.
    unsafe { segment.release_dead_slot(dead) };
    let keys = if segment.slot(dead).intent().is_some() {
        relations.locked_by(dead)
    } else {
        Vec::new()
    };
    catalog::settle(segment, dead, &keys);
    head.catalog.gate.unlock_if_held_by(dead);
    if head.recording.lock.owner() == Some(dead) {
        head.run.stop_recording();
        head.recording.lock.unlock();
    }
    segment.slot(dead).clear_writing();
    crash_point!("reap.released");
    keys
}

fn bury(segment: &Segment, dead: SlotId) {
    let pid = segment.slot(dead).pid().unwrap_or(0);
    segment.head().counters.reaped.add(1);
    segment.slot(dead).vacate();
    crash_point!("reap.vacated");
    tracing::info!(
        "reaped the {} in slot {}, pid {pid}",
        role_of(dead),
        dead.index()
    );
}

/// Takes the lock of a slot whose tenant has gone without cleaning it.
fn seize(reaper: &SlotHandle, id: SlotId) -> bool {
    let tenancy = || reaper.segment.slot(id).tenancy();
    if tenancy() == Tenancy::Vacant || !reaper.slot_lock.try_lock(id).unwrap_or(false) {
        return false;
    }
    // It may have left in good order since we looked.
    let is_dead = tenancy() != Tenancy::Vacant;
    if !is_dead {
        reaper.slot_lock.unlock(id);
    }
    is_dead
}

/// Reaps every dead slot. One whose work on files cannot be finished yet is left for the next
/// time, and then this says why.
fn reap(reaper: &SlotHandle) -> Result<()> {
    let segment = &reaper.segment;
    let dead = segment
        .used_slots()
        .map(|(id, _)| id)
        .filter(|&id| id != reaper.id && seize(reaper, id))
        .inspect(|&id| {
            // The bgwriter mends a resize. It is told while the lock still shows that to our successor.
            if segment.pool().lock.owner() == Some(id) {
                reaper.run.need(Role::Bgwriter);
            }
        });
    // All locks are freed first, since finishing one slot's work may need another's.
    let released: Vec<_> = dead.map(|id| (id, release(segment, id))).collect();
    let mut outcome = Ok(());
    for (id, keys) in released {
        outcome = outcome.and(catalog::conclude(reaper, id, &keys));
        if segment.slot(id).intent().is_none() {
            bury(segment, id);
        } else {
            segment.slot(id).set_pid(None);
        }
        reaper.slot_lock.unlock(id);
    }
    // Views also end by expiring, and an earlier reaper may have died just here.
    catalog::collect(reaper);
    hand_over_installs(&reaper.run);
    outcome.or_else(|error| {
        if error.kind() == ErrorKind::TimedOut {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// [`reap`], by a reaper that from now on never waits for long, since it must get back to reaping.
pub(crate) fn reap_briefly(reaper: &mut SlotHandle) -> Result<()> {
    reaper.longest_wait = Some(std::time::Duration::from_millis(10));
    reap(reaper)
}

/// Takes the supervisor's slot, if its lock is free, and reaps whoever had it.
pub(crate) fn succeed_supervisor(run: &Arc<Run>) -> Result<Option<SlotHandle>> {
    let (id, slot_lock) = (slot_of(Role::Supervisor), run.slot_lock()?);
    if !slot_lock.try_lock(id)? {
        return Ok(None);
    }
    if run.segment.slot(id).tenancy() != Tenancy::Vacant {
        // It only locks relations to remove them, which anyone can begin again.
        for key in release(&run.segment, id) {
            run.segment.relations().entry(key).lock.unlock();
        }
        run.segment.slot(id).set_intent(None);
        bury(&run.segment, id);
    }
    Ok(run
        .segment
        .try_take_slot(id)
        .then(|| SlotHandle::holding(run, id, slot_lock)))
}
