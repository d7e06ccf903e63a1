//! Installing a long change that has committed: each page of the shadow goes into its relation by a
//! change of its own, and then the shadow is dropped.
//!
//! Readers look in the shadow meanwhile and writers wait, so it can be killed and begun again, by anyone.

use std::sync::Arc;

use shmem_layout::{FORKS, Fate, Phase, RelationEntry, RelationKey, Tag, crash_point};

use super::Changes;
use super::readers::await_readers;
use crate::catalog::Operation;
use crate::files::page::HEADER_SIZE;
use crate::pool::{Fetch, PoolHandle, RingState, is_blank, stale_handle};
use crate::run::{Run, SlotHandle};
use crate::{ErrorKind, Result, RingKind, Role};

/// Installs the shadow of the relation `key`, if it still has one, in a slot of its own.
pub(crate) fn finish_install(run: &Arc<Run>, key: RelationKey) -> Result<()> {
    let pool = PoolHandle::new(SlotHandle::utility(run)?);
    install(&pool, &Changes::new(&pool.me), key)
}

fn shadowed(run: &Run) -> impl Iterator<Item = (RelationKey, &RelationEntry)> {
    (run.segment.relations().live()).filter(|(_, entry)| entry.shadow().is_some())
}

/// Has the prefetcher see to any shadow that nobody is installing, so that its space comes back without a writer.
pub(crate) fn hand_over_installs(run: &Run) {
    if shadowed(run).any(|(_, entry)| entry.lock.owner().is_none()) {
        run.head().catalog.note_abandoned_install();
        run.need(Role::Prefetcher);
    }
}

/// Installs the shadows that nobody is installing, and says whether any are left.
pub(crate) fn finish_abandoned_installs(run: &Arc<Run>) -> Result<bool> {
    shadowed(run)
        .filter(|(_, entry)| entry.lock.owner().is_none())
        .try_for_each(|(key, _)| finish_install(run, key))?;
    Ok(shadowed(run).next().is_some())
}

pub(super) fn install(pool: &PoolHandle, changes: &Changes, key: RelationKey) -> Result<()> {
    let operation = Operation::begin(pool);
    let outcome = match operation.lock_as_it_is(key, Phase::Live) {
        Err(error) if error.kind() == ErrorKind::StaleHandle => Ok(()),
        locked => locked.and_then(|()| install_locked(operation, changes, key)),
    };
    operation.end(outcome)
}

fn install_locked(operation: Operation<'_>, changes: &Changes, key: RelationKey) -> Result<()> {
    let (pool, entry) = (operation.pool, operation.entry(key));
    let Some(shadow) = entry.shadow() else {
        return Ok(());
    };
    operation.lock_as_it_is(shadow, Phase::Shadow)?;
    if entry.shadow_to_read().is_some() {
        for fork in 0..FORKS {
            install_fork(pool, changes, Tag::new(shadow, fork, 0), key)?;
        }
        entry.note_installed();
    }
    crash_point!("install.done");
    // A guard on a shadow's page must keep writers from that page as any other does.
    await_readers(&pool.me, |tag| tag.key() == shadow)?;
    operation.entry(shadow).plan.set_fate(Fate::Drop);
    operation.commit().map(drop)
}

fn install_fork(pool: &PoolHandle, changes: &Changes, shadow: Tag, key: RelationKey) -> Result<()> {
    let (me, relations) = (&pool.me, pool.me.segment.relations());
    let fork = me.files().fork_of(shadow).zip(relations.size(shadow));
    let (fork, size) = fork.ok_or_else(stale_handle)?;
    let committed_at = relations.entry(shadow.key()).life().start;
    let blocks = me.files().extents_of(fork, size)?.into_iter().flatten();
    let [reading, writing] =
        [RingKind::BulkRead, RingKind::BulkWrite].map(|kind| RingState::new(me, kind));
    let fetch = Fetch {
        ring: Some(&writing),
        ..Fetch::default()
    };
    for page in pool.stream(
        &reading,
        blocks.map(|block| shadow.with_block(block as u32)),
    ) {
        let page = page?;
        if !is_blank(&page) {
            let change = changes.begin(pool)?;
            let tag = page.header().tag().in_relation(key);
            (change.add_overwritten(tag, &fetch)?).write(0, &page.page()[HEADER_SIZE..])?;
            // Later views read the shadow, and need no old version.
            change.commit_with(Some(committed_at), None)?;
            crash_point!("install.page_installed");
        }
    }
    Ok(())
}
