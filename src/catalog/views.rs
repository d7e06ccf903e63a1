//! Opening and closing views, and giving back the relations that were only kept for them.

use shmem_layout::{Intent, Phase, RelationEntry, Segment, Tag, Waiting, crash_point};

use super::create::reserve_entry;
use super::{Operation, conclude};
use crate::pool::PoolHandle;
use crate::run::SlotHandle;
use crate::{Result, sys, view, wal};

/// No more old versions than this are left in the pool when the last view ends.
const VERSIONS_LEFT_MAX: usize = 64;

/// Opens a view in this slot, and returns its LSN.
pub(crate) fn open_view(pool: &PoolHandle) -> Result<u64> {
    let me = &pool.me;
    me.run.check()?;
    loop {
        let catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
        if me.head().views.relation().is_some() {
            return wal::under_insert_lock(me, |wal| wal.open_view(sys::coarse_ns()));
        }
        let operation = Operation::begin(pool);
        let made = make_relation_for_versions(operation);
        drop(catalog);
        operation.end(made)?;
    }
}

/// The caller holds the catalog's lock.
fn make_relation_for_versions(operation: Operation<'_>) -> Result<()> {
    let (me, segment) = (operation.me(), &operation.me().segment);
    let key = reserve_entry(operation, "old versions", usize::MAX)?;
    let fork = segment.relations().fork(Tag::new(key, 0, 0));
    fork.grow(key, segment.old_versions().capacity() as u64 + 1);
    operation.entry(key).make_scratch();
    crash_point!("view.relation_made");
    me.head().views.set_relation(Some(key));
    Ok(())
}

/// Ends this slot's view, which was as of `lsn`.
pub(crate) fn close_view(me: &SlotHandle, lsn: u64) {
    me.segment.close_view(me.id);
    crash_point!("view.closed");
    if lsn < me.head().views.last_retired() || has_versions_to_drop(&me.segment) {
        collect(me);
    }
}

fn has_versions_to_drop(segment: &Segment) -> bool {
    let are_many = |key| {
        let fork = segment.relations().fork(Tag::new(key, 0, 0));
        fork.file_count() > 0 || segment.old_versions().used() > VERSIONS_LEFT_MAX
    };
    segment.head().views.relation().is_some_and(are_many) && segment.open_views().next().is_none()
}

/// Whether the entry's files are of no use to anyone.
pub(super) fn is_garbage(segment: &Segment, entry: &RelationEntry) -> bool {
    match entry.status() {
        (_, Phase::Dropping) => true,
        (_, Phase::Retired) => !segment.has_view_in(entry.life()),
        (key, Phase::Scratch) => segment.head().views.relation() != Some(key),
        _ => false,
    }
}

/// Removes the dropped relations that no view needs, and the old versions if no view is open. The slot
/// has no operation. What cannot be removed now is left to the next call, or to the next start.
pub(crate) fn collect(me: &SlotHandle) {
    if me.run.check().is_err() {
        return;
    }
    let (segment, relations) = (&me.segment, me.segment.relations());
    if has_versions_to_drop(segment) {
        let _ = give_up_versions(me);
    }
    let garbage = || {
        relations
            .in_use()
            .filter(|(_, entry)| is_garbage(segment, entry))
    };
    // Whoever has one of them locked looks again after unlocking it.
    while garbage().any(|(_, entry)| entry.lock.owner().is_none()) {
        me.slot().set_intent(Some(Intent::Plan));
        let locked = garbage().filter(|(_, entry)| entry.lock.try_lock(me.id));
        let keys: Vec<_> = locked.map(|(key, _)| key).collect();
        if conclude(me, me.id, &keys).is_err() {
            break;
        }
    }
}

fn give_up_versions(me: &SlotHandle) -> Result<()> {
    let _catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
    if me.segment.open_views().next().is_none() {
        view::forget_versions(me)?;
    }
    Ok(())
}
