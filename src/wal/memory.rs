//! The ring's memory, and the space on disk that is set aside to flush it. Both follow use.
//!
//! A log that has come to rest has no memory past its tail. So the next record comes through here,
//! which wakes the walwriter at no cost to any other commit.

use std::io;

use shmem_layout::WalInsertion;

use super::{flush, under_insert_lock};
use crate::run::SlotHandle;
use crate::sys::shm::{self, no_memory};
use crate::{Result, Role};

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
        && under_insert_lock(me, |wal| stir(me, &wal, more))?.is_ok()
    {
        return Ok(());
    }
    // On a full disk the ring has to grow, since this record may be the one that frees space.
    let is_flushed = flush(me, me.head().wal.tail()).is_ok();
    let provided = under_insert_lock(me, |wal| {
        if is_flushed {
            wal.trim();
        }
        stir(me, &wal, len.max(STEP_BYTES)).or_else(|_| wal.provide(len))
    })?;
    provided.map_err(|cause| no_memory("log a change", cause))
}

/// The walwriter is told first and under the lock, so neither a death nor a race leaves it asleep.
fn stir(me: &SlotHandle, wal: &WalInsertion<'_>, bytes: u64) -> io::Result<()> {
    if me.head().wal.is_at_rest() {
        me.head().wal.stirred_ns.set(me.now_ns());
    }
    me.run.need(Role::Walwriter);
    me.run.need(Role::Supervisor);
    wal.provide(bytes)
}
