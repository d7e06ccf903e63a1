//! The second half of every operation on the catalog. All of it can be killed and run again.

use shmem_layout::{
    FORKS, Fate, Intent, Phase, RelationEntry, RelationKey, Segment, SlotId, Tag, crash_point,
};

use super::views::is_garbage;
use crate::files::{ForkId, ForkRef};
use crate::run::SlotHandle;
use crate::{Result, wal};

/// Carries out in the segment what `actor` has logged, and frees the catalog's lock. It never waits.
/// `keys` are the entries that `actor` has locked.
pub(crate) fn settle(segment: &Segment, actor: SlotId, keys: &[RelationKey]) {
    let lock = &segment.head().catalog.lock;
    if lock.owner() == Some(actor) {
        if let Some(lsn) = segment.slot(actor).logged_operation() {
            segment.carry_out_plans(keys, lsn);
        }
        lock.unlock();
    }
    // Readers need not wait for the disk.
    keys.iter()
        .for_each(|&key| segment.relations().entry(key).lift_bar_on_readers());
}

/// Finishes or takes back what `actor` was doing to the entries `keys`, and unlocks them.
/// `me` is the actor itself, or its reaper.
pub(crate) fn conclude(me: &SlotHandle, actor: SlotId, keys: &[RelationKey]) -> Result<()> {
    let (segment, slot) = (&me.segment, me.segment.slot(actor));
    let entries = || keys.iter().map(|&key| segment.relations().entry(key));
    settle(segment, actor, keys);
    if let Some(lsn) = slot.logged_operation() {
        entries().try_for_each(|entry| free_space(me, entry, lsn))?;
    }
    // Once a bar is lifted the relation moves on, and the record must never be applied again.
    slot.finish_record();
    slot.set_intent(Some(Intent::Plan));
    crash_point!("catalog.applied");

    let mut outcome = Ok(());
    for entry in entries() {
        entry.end_operation(me.head().wal.tail());
        if entry.status().1 == Phase::Building || is_garbage(segment, entry) {
            outcome = outcome.and(discard(me, entry));
        }
        entry.lock.unlock();
        crash_point!("catalog.relation_unlocked");
    }
    slot.set_intent(None);
    outcome
}

/// Makes a drop or a truncation durable, and only then shortens the files.
fn free_space(me: &SlotHandle, entry: &RelationEntry, lsn: u64) -> Result<()> {
    if entry.plan.fate() == Fate::Drop {
        return flush_to_free_space(me, lsn);
    }
    for (fork, pages) in (0..FORKS).filter_map(|fork| Some((fork, entry.plan.cut(fork)?))) {
        flush_to_free_space(me, lsn)?;
        let _writing = me.writing()?;
        me.files().shorten(fork_of(entry, fork), pages)?;
        crash_point!("truncate.shortened");
    }
    Ok(())
}

/// Flushes for a drop or a truncation, which must work on a full disk.
pub(super) fn flush_to_free_space(me: &SlotHandle, lsn: u64) -> Result<()> {
    me.files().with_reserve(|| wal::flush(me, lsn))
}

fn fork_of(entry: &RelationEntry, fork: usize) -> ForkRef {
    ForkRef {
        tag: Tag::new(entry.status().0, fork, 0),
        id: ForkId::new(entry.status().0.id(), fork),
    }
}

/// Removes a relation's files and frees its entry. Files that stay are orphans, which the next
/// checkpoint removes.
fn discard(me: &SlotHandle, entry: &RelationEntry) -> Result<()> {
    me.segment.condemn(entry);
    let files: Vec<_> = (0..FORKS)
        .flat_map(|fork| me.files().files_of(fork_of(entry, fork)))
        .collect();
    let mut outcome = Ok(());
    if !files.is_empty() {
        outcome = me
            .writing()
            .and_then(|_writing| files.into_iter().try_for_each(|id| me.files().remove(id)));
        crash_point!("drop.files_removed");
        me.head().catalog.count_drop();
    }
    entry.free();
    outcome
}
