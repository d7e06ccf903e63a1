//! Locking relations, and planning what becomes of them.

use std::sync::Arc;
use std::time::Instant;

use shmem_layout::{Fate, Intent, Phase, RelationEntry, RelationKey, Waiting, crash_point};

use super::{collect, conclude, find};
use crate::change::finish_install;
use crate::files::lock;
use crate::pool::{PoolHandle, stale_handle};
use crate::run::{Run, SlotHandle};
use crate::settings::{Key, Values};
use crate::{Error, Result, wal};

/// A slot's one operation on the catalog. Whoever begins it must [end](Self::end) it, or else leave
/// the slot to the reaper.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation<'p> {
    pub pool: &'p PoolHandle,
}

/// Does `steps` as one operation, in a slot of its own.
pub(crate) fn operate<T>(
    run: &Arc<Run>,
    steps: impl FnOnce(Operation<'_>) -> Result<T>,
) -> Result<T> {
    run.check_writable()?;
    let pool = PoolHandle::new(SlotHandle::utility(run)?);
    let operation = Operation::begin_at_gate(&pool)?;
    operation.end(steps(operation))
}

impl<'p> Operation<'p> {
    pub fn begin(pool: &'p PoolHandle) -> Self {
        pool.me.slot().set_intent(Some(Intent::Plan));
        Self { pool }
    }

    pub fn me(self) -> &'p SlotHandle {
        &self.pool.me
    }

    pub fn entry(self, key: RelationKey) -> &'p RelationEntry {
        self.me().segment.relations().entry(key)
    }

    /// The entries that it has locked.
    pub fn keys(self) -> Vec<RelationKey> {
        lock(&self.me().locked_relations).clone()
    }

    pub fn has_locked(self, key: RelationKey) -> bool {
        self.entry(key).lock.owner() == Some(self.me().id)
    }

    pub(super) fn note_locked(self, key: RelationKey) {
        self.me().name_thread();
        lock(&self.me().locked_relations).push(key);
        crash_point!("catalog.relation_locked");
    }

    /// Locks a live relation, after any other operation on it. A long change that has committed to
    /// it is installed first.
    pub fn lock(self, key: RelationKey) -> Result<()> {
        loop {
            self.lock_as_it_is(key, Phase::Live)?;
            if self.entry(key).shadow().is_none() {
                return Ok(());
            }
            lock(&self.me().locked_relations).pop();
            self.entry(key).lock.unlock();
            finish_install(&self.me().run, key)?;
        }
    }

    /// Locks a relation that is in `phase`.
    pub fn lock_as_it_is(self, key: RelationKey, phase: Phase) -> Result<()> {
        let (me, entry) = (self.me(), self.entry(key));
        let is_there = || entry.status() == (key, phase);
        if !self.has_locked(key) {
            let locked_or_gone = || match is_there() {
                true if entry.lock.try_lock(me.id) => Some(true),
                true => {
                    me.slot().claim_turn_at(key);
                    None
                }
                false => Some(false),
            };
            let waiting = Waiting::Relation(key.index());
            let locked = me.wait(waiting, &entry.lock.bell, None, locked_or_gone);
            me.slot().end_claim();
            if locked? {
                self.note_locked(key);
            }
        }
        is_there().then_some(()).ok_or_else(stale_handle)
    }

    /// Keeps others' changes out of relations that are locked, until the operation ends.
    pub fn freeze(self, keys: &[RelationKey]) -> Result<()> {
        keys.iter().for_each(|&key| self.entry(key).freeze());
        // The new epoch makes every commit that is on its way look at its relations again.
        let frozen_at = wal::under_insert_lock(self.me(), |wal| wal.new_epoch())?;
        wal::await_changes(self.me(), frozen_at)?;
        crash_point!("catalog.frozen");
        Ok(())
    }

    /// Whether `key` would be a user's relation if the operation were committed now.
    pub fn would_have(self, key: RelationKey) -> bool {
        let entry = self.entry(key);
        let fate = self.has_locked(key).then(|| entry.plan.fate());
        match fate.unwrap_or(Fate::Keep) {
            Fate::Keep => entry.status() == (key, Phase::Live),
            Fate::Publish => entry.exists(key) && entry.shadowed().is_none(),
            Fate::Drop => false,
        }
    }

    /// The name that such a relation would have.
    pub fn name_of(self, key: RelationKey) -> Option<String> {
        let entry = self.entry(key);
        let planned = self.has_locked(key).then(|| entry.planned_name()).flatten();
        (planned.or_else(|| entry.name(key))).filter(|_| self.would_have(key))
    }

    /// The relation that would be called `name`.
    pub fn find(self, name: &str) -> Result<Option<RelationKey>> {
        let mut candidates = self.keys().into_iter().chain(find(&self.me().run, name)?);
        Ok(candidates.find(|&key| self.name_of(key).is_some_and(|found| found == name)))
    }

    /// Finishes the operation if it was logged, and takes it back if not.
    pub fn end<T>(self, outcome: Result<T>) -> Result<T> {
        let me = self.me();
        let was_logged = me.slot().logged_operation().is_some();
        let keys = std::mem::take(&mut *lock(&me.locked_relations));
        let concluded = conclude(me, me.id, &keys);
        let is_retired = |&key: &RelationKey| self.entry(key).status() == (key, Phase::Retired);
        if concluded.is_ok() && keys.iter().any(is_retired) {
            // A view that ended meanwhile could not lock what we had retired.
            collect(me);
        }
        // Last, since those at the gate leave another try only a moment to close it again.
        me.head().catalog.gate.unlock_if_held_by(me.id);
        let outcome = outcome.and_then(|value| concluded.map(|()| value));
        // The slot is left to the reaper, who goes on trying.
        outcome.map_err(|error| {
            if was_logged {
                Error::unknown(error)
            } else {
                error
            }
        })
    }

    /// Takes back an operation whose owner is being dropped, unless it has ended.
    pub fn abandon(self) {
        let me = self.me();
        let is_ours = !me.run.generation.is_forked() && !std::thread::panicking();
        if is_ours && me.slot().intent() == Some(Intent::Plan) {
            // If this fails, the intent stays and the reaper takes over.
            let _ = self.end(Ok(()));
        }
    }

    /// How long to wait for a page that somebody holds. The holder may be our own caller.
    pub(super) fn deadline(self) -> Option<Instant> {
        Some(Instant::now() + self.me().head().duration(Key::PoolWait))
    }
}
