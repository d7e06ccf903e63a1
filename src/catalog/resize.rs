//! Extending, truncating, renaming and dropping. Each is durable when it returns.

use std::sync::Arc;

use shmem_layout::{Fate, Phase, RelationKey, Tag, crash_point};

use super::conclude::flush_to_free_space;
use super::{Operation, Shown, check_name, operate};
use crate::checkpoint::await_wal_room;
use crate::files::ForkRef;
use crate::files::space::Zeroing;
use crate::pool::stale_handle;
use crate::run::{Run, SlotHandle};
use crate::{Context, Error, ErrorKind, MAX_PAGES, Result, wal};

/// Locks the relation, and returns the fork with its size.
fn lock_fork(operation: Operation<'_>, tag: Tag) -> Result<(ForkRef, u64)> {
    operation.lock(tag.key())?;
    let me = operation.me();
    me.files()
        .fork_of(tag)
        .zip(me.segment.relations().size(tag))
        .ok_or_else(stale_handle)
}

/// Flushes what others have logged. If the log is stuck, the operation then fails unbegun, and not
/// with its pages gone from sight and their space still taken.
fn flush_wal_first(me: &SlotHandle) -> Result<()> {
    flush_to_free_space(me, me.head().wal.tail())
}

pub(crate) fn check_size(pages: u64) -> Result<()> {
    match pages {
        ..=MAX_PAGES => Ok(()),
        _ => Err(Error::new(
            ErrorKind::TooLarge,
            format!("a relation can have {MAX_PAGES} pages, not {pages}"),
        )),
    }
}

/// Grows the fork that `tag` is in to at least `pages`.
pub(crate) fn extend(run: &Arc<Run>, tag: Tag, pages: u64) -> Result<()> {
    check_size(pages)?;
    operate(run, |operation| {
        let me = operation.me();
        await_wal_room(me, None)?;
        let (fork, size) = lock_fork(operation, tag)?;
        if pages <= size {
            return wal::flush(me, me.head().wal.tail());
        }
        // Blocks that appenders have reached are theirs to write, and must not be zeroed.
        let first = me.segment.relations().fork(tag).bar_from(size).max(size);
        let (writing, counters) = (me.writing()?, me.counters(Context::Normal));
        if let Err(error) = (me.files()).zero(fork, first..pages, Zeroing::ToKeep, counters) {
            // Space that stays taken does no other harm.
            let _ = me.files().shorten(fork, first);
            return Err(error);
        }
        drop(writing);
        crash_point!("extend.zeroed");
        operation
            .entry(tag.key())
            .plan
            .set_growth(tag.fork(), pages);
        wal::flush(me, operation.commit()?)
    })
}

/// Shrinks the fork that `tag` is in to at most `pages`, unless its size is not the one `expected`.
/// Says whether it was.
pub(crate) fn truncate(
    run: &Arc<Run>,
    tag: Tag,
    expected: Option<u64>,
    pages: u64,
) -> Result<bool> {
    check_size(pages)?;
    let truncated = operate(run, |operation| {
        let (me, (_, size)) = (operation.me(), lock_fork(operation, tag)?);
        flush_wal_first(me)?;
        let is_expected = |size| expected.is_none() || size == expected;
        if pages >= size || !is_expected(Some(size)) {
            return Ok(is_expected(Some(size)));
        }
        operation.entry(tag.key()).plan.set_cut(tag.fork(), pages);
        // An appender may commit until its page is seized.
        let logged = operation.commit_if(Shown::AtOnce, None, || {
            Ok(is_expected(me.segment.relations().size(tag)))
        })?;
        Ok(logged.is_some())
    });
    truncated.inspect(|_| run.files.hold_reserve())
}

/// Drops a relation. Its frames are left as they are: no handle can reach them again.
pub(crate) fn drop_relation(run: &Arc<Run>, key: RelationKey) -> Result<()> {
    let dropped = operate(run, |operation| {
        operation.plan_drop(key)?;
        flush_wal_first(operation.me())?;
        operation.commit().map(drop)
    });
    dropped.inspect(|()| run.files.hold_reserve())
}

/// Gives a relation another name.
pub(crate) fn rename(run: &Arc<Run>, key: RelationKey, name: &str) -> Result<()> {
    check_name(name)?;
    operate(run, |operation| {
        await_wal_room(operation.me(), None)?;
        operation.lock(key)?;
        operation.plan_rename(key, name)?;
        wal::flush(operation.me(), operation.commit()?)
    })
}

/// Drops `old`, gives its name to `new`, and returns that name.
pub(crate) fn replace(run: &Arc<Run>, old: RelationKey, new: RelationKey) -> Result<String> {
    if old == new {
        let message = "a relation cannot replace itself; name two different ones";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    operate(run, |operation| {
        // In key order, so that two of these cannot wait for each other.
        operation.lock(old.min(new))?;
        operation.lock(old.max(new))?;
        operation.plan_replacement(old, new)?;
        operation.commit()?;
        operation.entry(new).name(new).ok_or_else(stale_handle)
    })
}

impl Operation<'_> {
    /// Locks a live relation, and plans to drop it. That needs no room on disk, so a long change
    /// that is still to be installed in it is dropped too.
    pub fn plan_drop(self, key: RelationKey) -> Result<()> {
        self.lock_as_it_is(key, Phase::Live)?;
        if let Some(shadow) = self.entry(key).shadow() {
            self.lock_as_it_is(shadow, Phase::Shadow)?;
            self.entry(shadow).plan.set_fate(Fate::Drop);
        }
        self.entry(key).plan.set_fate(Fate::Drop);
        Ok(())
    }

    /// Plans to drop the live relation `old`, and to give its name to `new`, which is locked.
    pub fn plan_replacement(self, old: RelationKey, new: RelationKey) -> Result<()> {
        self.plan_drop(old)?;
        self.plan_rename(new, &self.entry(old).name(old).ok_or_else(stale_handle)?)
    }
}
