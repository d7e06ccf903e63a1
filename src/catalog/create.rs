//! Giving relations entries and names. Creating one is publishing one that is empty.

use std::sync::Arc;

use shmem_layout::{Fate, Phase, RelationKey, Segment, Unreserved, Waiting, crash_point};
use twox_hash::XxHash3_64;

use super::{Operation, collect, operate};
use crate::checkpoint::await_wal_room;
use crate::files::control::RelationInfo;
use crate::pool::stale_handle;
use crate::run::{Run, SlotHandle};
use crate::sys::shm::no_memory;
use crate::{Error, ErrorKind, MAX_NAME_BYTES, Result, view};

fn hash(name: &str) -> u64 {
    XxHash3_64::oneshot(name.as_bytes())
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let message = format!(
        "a relation's name must have 1 to {MAX_NAME_BYTES} bytes, and this one has {}",
        name.len()
    );
    Err(Error::new(ErrorKind::BadName, message))
}

/// What `look` makes of the names at one moment.
pub(crate) fn with_steady_names<T>(run: &Arc<Run>, look: impl Fn() -> T) -> Result<T> {
    run.check()?;
    if let Some(found) = run.segment.relations().if_names_are_steady(&look) {
        return Ok(found);
    }
    let me = SlotHandle::utility(run)?;
    let _catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
    Ok(look())
}

/// The live relation called `name`.
pub(crate) fn find(run: &Arc<Run>, name: &str) -> Result<Option<RelationKey>> {
    with_steady_names(run, || find_steady(&run.segment, name))
}

/// [`find`], for a caller who keeps the names from changing.
pub(crate) fn find_steady(segment: &Segment, name: &str) -> Option<RelationKey> {
    segment.relations().find(name, hash(name))
}

pub(super) fn name_is_taken(name: &str) -> Error {
    let message = format!("relation {name:?} already exists; drop it, or choose another name");
    Error::new(ErrorKind::AlreadyExists, message).with_relation(name)
}

fn take_entry(me: &SlotHandle, name: &str, id: u64, limit: usize) -> Result<RelationKey> {
    let (relations, provide) = (me.segment.relations(), |entry: &_| {
        me.segment.provide(entry)
    });
    let reserved = relations.reserve(me.id, name, hash(name), id, limit, provide);
    reserved.map_err(|why| {
        let error = match why {
            Unreserved::NoMemory(cause) => no_memory("add a relation", cause),
            Unreserved::Full => Error::new(
                ErrorKind::TooManyRelations,
                format!(
                    "the store has its limit of {limit} relations; drop one, or raise max_relations"
                ),
            ),
        };
        error.with_relation(name)
    })
}

/// Starts a relation that nobody else can find. The caller holds the catalog's lock.
pub(super) fn reserve_entry(
    operation: Operation<'_>,
    name: &str,
    limit: usize,
) -> Result<RelationKey> {
    let (me, catalog) = (operation.me(), &operation.me().head().catalog);
    let key = take_entry(me, name, catalog.next_id(), limit)?;
    operation.note_locked(key);
    crash_point!("create.reserved");
    // Only now, so that a checkpoint takes no file of this id for an orphan.
    catalog.issue_below(key.id() + 1);
    // The closing checkpoint must know of every id that can have a file.
    if me.head().wal.is_closed() {
        return Err(me.run.refusal());
    }
    Ok(key)
}

impl Operation<'_> {
    /// Starts a relation that nobody else can find. Views give way to it, if the dropped relations
    /// that they keep fill the table.
    fn reserve(self, name: &str) -> Result<RelationKey> {
        let (me, segment) = (self.me(), &self.me().segment);
        loop {
            let catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
            let reserved = reserve_entry(self, name, segment.geometry().relations);
            drop(catalog);
            let kind = reserved.as_ref().err().map(Error::kind);
            if kind != Some(ErrorKind::TooManyRelations) {
                return reserved;
            }
            let retired = || {
                let entries = segment.relations().in_use();
                entries
                    .filter(|(_, entry)| entry.status().1 == Phase::Retired)
                    .count()
            };
            let dropped = retired();
            if dropped == 0 {
                return reserved;
            }
            collect(&SlotHandle::utility(&me.run)?);
            if retired() >= dropped && !view::expire_oldest(segment) {
                return reserved;
            }
        }
    }

    /// Plans a new relation. Whatever files it is given must be durable before the commit.
    pub fn plan_creation(self, name: &str) -> Result<RelationKey> {
        check_name(name)?;
        match self.find(name)? {
            Some(_) => Err(name_is_taken(name)),
            None => self.plan_creation_over(name),
        }
    }

    /// [`Self::plan_creation`], under a name that is only free by the time of the commit.
    pub fn plan_creation_over(self, name: &str) -> Result<RelationKey> {
        (self.reserve(name)).inspect(|&key| self.entry(key).plan.set_fate(Fate::Publish))
    }

    /// Starts a shadow for a relation that is locked.
    pub fn reserve_shadow(self, key: RelationKey) -> Result<RelationKey> {
        let target = self.entry(key);
        let shadow = self.reserve(&target.name(key).ok_or_else(stale_handle)?)?;
        self.entry(shadow).set_shadowed(key);
        self.entry(shadow).set_unlogged(target.is_unlogged());
        Ok(shadow)
    }

    /// Plans another name for a relation that is locked.
    pub fn plan_rename(self, key: RelationKey, name: &str) -> Result<()> {
        check_name(name)?;
        if self.name_of(key).is_none_or(|now| now != name) {
            if self.find(name)?.is_some() {
                return Err(name_is_taken(name));
            }
            self.entry(key).plan_name(name);
        }
        Ok(())
    }
}

/// Creates an empty relation, and calls `open` on it before anyone can drop it.
pub(crate) fn create<T>(
    run: &Arc<Run>,
    name: &str,
    is_unlogged: bool,
    open: impl Fn(RelationKey) -> Result<T>,
) -> Result<T> {
    operate(run, |operation| {
        await_wal_room(operation.me(), None)?;
        let key = operation.plan_creation(name)?;
        operation.entry(key).set_unlogged(is_unlogged);
        operation.commit().and_then(|_| open(key))
    })
}

/// Enters a relation that recovery found, before anyone else is running. A shadow comes after the
/// relation that it has `shadowed`.
pub(crate) fn install(
    me: &SlotHandle,
    relation: &RelationInfo,
    shadowed: Option<RelationKey>,
) -> Result<RelationKey> {
    let relations = me.segment.relations();
    let key = take_entry(
        me,
        &relation.name,
        relation.id,
        me.segment.geometry().relations,
    )?;
    let entry = relations.entry(key);
    (entry.forks.iter().zip(relation.pages)).for_each(|(fork, pages)| fork.set_size(key, pages));
    entry.set_unlogged(relation.is_unlogged);
    if let Some(target) = shadowed {
        entry.set_shadowed(target);
        relations.entry(target).cast_shadow(key);
    }
    // Before every view of this run.
    entry.publish(1);
    entry.lock.unlock();
    Ok(key)
}
