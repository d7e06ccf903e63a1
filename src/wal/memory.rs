//! The ring's memory, and the space on disk that is set aside to flush it. Both follow use.

use super::{flush, under_insert_lock};
use crate::Result;
use crate::run::SlotHandle;
use crate::sys::shm::{self, no_memory};

/// The least that the ring grows by.
const STEP_BYTES: u64 = 128 << 10;
/// A ring that has no more than this keeps it.
const SMALL_BYTES: u64 = 4 * STEP_BYTES;

/// Gives the ring memory for a record of `len` bytes. Its memory doubles until it is whole. Where
/// `/dev/shm` or the disk is short of room, it is flushed instead, and starts small again.
#[cold]
pub(super) fn provide(me: &SlotHandle, len: u64) -> Result<()> {
    let (segment, held) = (&me.segment, me.segment.wal_memory());
    let more = len.max(held).max(STEP_BYTES);
    let is_plentiful = || {
        !segment.memory().is_shared() || shm::supply().is_none_or(|shm| shm.available >= 4 * more)
    };
    let is_covered = me.files().reserve_for(held + more);
    if (held < SMALL_BYTES || is_covered && is_plentiful())
        && under_insert_lock(me, |wal| wal.provide(more))?.is_ok()
    {
        return Ok(());
    }
    // On a full disk the ring has to grow, since this record may be the one that frees space.
    let is_flushed = flush(me, segment.wal_filled()).is_ok();
    let provided = under_insert_lock(me, |wal| {
        if is_flushed {
            wal.trim();
        }
        wal.provide(len.max(STEP_BYTES))
            .or_else(|_| wal.provide(len))
    })?;
    provided.map_err(|cause| no_memory("log a change", cause))
}
