//! Creating, extending, truncating, dropping, copying and bulk-building relations.
//!
//! Each of these notes its intent in its slot, locks its relations, and logs one record. From
//! then on [`conclude`] can finish it from the segment alone, and that is what both the member
//! itself and its reaper do. Without the record, [`conclude`] takes it back.

mod build;
mod conclude;
mod copy;
mod create;
mod resize;

use std::time::Instant;

use shmem_layout::{FrameId, Intent, Phase, RelationKey, Segment, Tag, Waiting};

pub(crate) use self::build::BulkWriter;
pub(crate) use self::conclude::{conclude, settle_names};
pub(crate) use self::copy::copy;
pub(crate) use self::create::{check_name, create, find, install, publish, reserve};
pub(crate) use self::resize::{drop_relation, extend, truncate};
use crate::checkpoint::await_wal_room;

use crate::pool::{PoolHandle, stale_handle};
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{Error, ErrorKind, Result};

/// One operation on the catalog, in a slot of its own. If it is dropped unfinished, it is taken back.
#[derive(Debug)]
pub(crate) struct Operation {
    pub pool: PoolHandle,
    /// The entries that it has locked.
    keys: Vec<RelationKey>,
}

impl Operation {
    pub fn begin(me: SlotHandle, intent: Intent) -> Result<Self> {
        // A drop or a truncation must work while checkpoints fail for want of space.
        if matches!(intent, Intent::Publish | Intent::Extend { .. }) {
            await_wal_room(&me, None)?;
        }
        me.slot().set_intent(Some(intent));
        Ok(Self {
            pool: PoolHandle::new(me),
            keys: Vec::new(),
        })
    }

    pub fn me(&self) -> &SlotHandle {
        &self.pool.me
    }

    /// Locks a live relation, after any other operation on it.
    fn lock(&mut self, key: RelationKey) -> Result<()> {
        let me = &self.pool.me;
        let entry = me.segment.relations().entry(key);
        let is_live = || entry.status() == (key, Phase::Live);
        let locked = me.wait(
            Waiting::Relation(key.index()),
            &entry.lock.bell,
            None,
            || {
                if is_live() {
                    entry.lock.try_lock(me.id).then_some(true)
                } else {
                    Some(false)
                }
            },
        )?;
        if locked {
            self.keys.push(key);
        }
        shmem_layout::crash_point!("catalog.relation_locked");
        if locked && is_live() {
            Ok(())
        } else {
            Err(stale_handle())
        }
    }

    /// Finishes the operation if it was logged, and takes it back if not.
    pub fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        let was_logged = self.me().slot().unapplied_record().is_some();
        let concluded = conclude(
            &self.pool.me,
            self.pool.me.id,
            &std::mem::take(&mut self.keys),
        );
        let outcome = outcome.and_then(|value| concluded.map(|()| value));
        // The slot is left to the reaper, who goes on trying.
        if was_logged {
            outcome.map_err(Error::unknown)
        } else {
            outcome
        }
    }

    /// How long to wait for a page that somebody holds. The holder may be our own caller.
    fn deadline(&self) -> Option<Instant> {
        Some(Instant::now() + self.me().head().duration(Key::PoolWait))
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let me = &self.pool.me;
        if !self.keys.is_empty() && !me.run.generation.is_forked() && !std::thread::panicking() {
            // If this fails, the intent stays and the reaper takes over.
            let _ = conclude(me, me.id, &self.keys);
        }
    }
}

fn held_too_long(error: Error) -> Error {
    match error.kind() {
        ErrorKind::TimedOut => Error::new(
            ErrorKind::Busy,
            "a page of the relation has been held for longer than pool_wait; let go of it, and try again",
        ),
        _ => error,
    }
}

/// The frames that have these blocks of `fork`, by block. It costs the lesser of the range and the pool.
fn resident(
    pool: &PoolHandle,
    fork: Tag,
    blocks: std::ops::Range<u64>,
) -> Result<Vec<(Tag, FrameId)>> {
    /// A locked look-up costs about as much as a look at this many frames.
    const LOOKUP_COST: u64 = 8;
    let segment: &Segment = &pool.me.segment;
    let mut found = Vec::new();
    if blocks.end.saturating_sub(blocks.start) * LOOKUP_COST < segment.pool().headers() as u64 {
        for tag in blocks.map(|block| fork.with_block(block as u32)) {
            let _partition = pool.lock_partition(tag)?;
            found.extend(segment.table().find_locked(tag).map(|id| (tag, id)));
        }
    } else {
        let tagged = segment.frames().map(|(id, frame)| (frame.tag(), id));
        found.extend(
            tagged.filter(|(tag, _)| tag.same_fork(fork) && blocks.contains(&tag.block().into())),
        );
        found.sort_unstable();
    }
    Ok(found)
}
