//! Giving relations entries and names. Creating one is publishing one that is empty.

use std::sync::Arc;

use shmem_layout::{Intent, Phase, RelationKey, Segment, Unreserved, Waiting, crash_point};
use twox_hash::XxHash3_64;

use super::{Operation, settle_names};
use crate::files::control::RelationInfo;
use crate::run::{Run, SlotHandle};
use crate::sys::shm::no_memory;
use crate::wal::record::Record;
use crate::{Error, ErrorKind, MAX_NAME_BYTES, Result, wal};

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

/// The live relation called `name`.
pub(crate) fn find(segment: &Segment, name: &str) -> Option<RelationKey> {
    segment.relations().find(name, hash(name))
}

fn check_unused(segment: &Segment, name: &str) -> Result<()> {
    if find(segment, name).is_none() {
        return Ok(());
    }
    let message = format!("relation {name:?} already exists; drop it, or choose another name");
    Err(Error::new(ErrorKind::AlreadyExists, message).with_relation(name))
}

fn reserve_entry(me: &SlotHandle, name: &str, id: u64) -> Result<RelationKey> {
    let limit = me.segment.geometry().relations;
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

/// Starts a relation that nobody else can find until [`publish`].
pub(crate) fn reserve(operation: &mut Operation, name: &str) -> Result<RelationKey> {
    check_name(name)?;
    let me = &operation.pool.me;
    let catalog = &me.head().catalog;
    let _catalog = me.lock(&catalog.lock, Waiting::Catalog)?;
    check_unused(&me.segment, name)?;
    let key = reserve_entry(me, name, catalog.next_id())?;
    operation.keys.push(key);
    crash_point!("create.reserved");
    // Only now, so that a checkpoint takes no file of this id for an orphan.
    catalog.issue_below(key.id() + 1);
    // The closing checkpoint must know of every id that can have a file.
    if me.head().wal.is_closed() {
        return Err(me.run.refusal());
    }
    Ok(key)
}

/// Names every relation that the operation has reserved, in one record, and returns its LSN.
/// Their files are durable already.
pub(crate) fn publish(operation: &Operation) -> Result<u64> {
    let me = operation.me();
    let entries = operation
        .keys
        .iter()
        .map(|&key| (me.segment.relations().entry(key), key));
    let built = entries.filter(|(entry, _)| entry.status().1 == Phase::Building);
    let relations: Vec<_> = built
        .filter_map(|(entry, key)| RelationInfo::of(entry, key))
        .collect();

    // `settle_names` frees it, for us or for our reaper.
    me.lock(&me.head().catalog.lock, Waiting::Catalog)?.keep();
    let unused = relations
        .iter()
        .try_for_each(|relation| check_unused(&me.segment, &relation.name));
    let logged = unused.and_then(|()| wal::log(me, &Record::Publish(relations)));
    crash_point!("publish.logged");
    settle_names(&me.segment, me.id, &operation.keys);
    logged
}

/// Creates an empty relation, and calls `open` on it before anyone can drop it.
pub(crate) fn create<T>(
    run: &Arc<Run>,
    name: &str,
    open: impl Fn(RelationKey) -> Result<T>,
) -> Result<T> {
    let mut operation = Operation::begin(SlotHandle::utility(run)?, Intent::Publish)?;
    let created =
        reserve(&mut operation, name).and_then(|key| publish(&operation).and_then(|_| open(key)));
    operation.end(created)
}

/// Enters a relation that recovery found, before anyone else is running.
pub(crate) fn install(me: &SlotHandle, relation: &RelationInfo) -> Result<RelationKey> {
    let key = reserve_entry(me, &relation.name, relation.id)?;
    let entry = me.segment.relations().entry(key);
    entry
        .forks
        .iter()
        .zip(relation.pages)
        .for_each(|(fork, pages)| fork.set_size(key, pages));
    entry.publish();
    entry.lock.unlock();
    Ok(key)
}
