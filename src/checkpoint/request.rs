//! Waiting for checkpoints: by choice, or because the WAL is at its limit.

use std::time::Instant;

use shmem_layout::{Message, Waiting};

use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{Error, Result, Role};

/// Has checkpoint `number` done at full speed, and waits for it.
fn await_checkpoint(me: &SlotHandle, number: u64, deadline: Option<Instant>) -> Result<()> {
    let checkpoints = &me.head().checkpoints;
    checkpoints.hurry(number);
    me.run.tell(Role::Checkpointer, Message::Look);
    let outcome = me.wait(Waiting::Checkpoint, &checkpoints.bell, deadline, || {
        checkpoints.outcome(number)
    })?;
    outcome.map_err(|failure| Error::decode(&failure))
}

/// Waits for a checkpoint that covers everything committed so far.
pub(crate) fn checkpoint_now(me: &SlotHandle) -> Result<()> {
    if me.files().disk.is_read_only() {
        return Ok(());
    }
    await_checkpoint(me, me.head().checkpoints.request(), None)
}

/// Waits until the WAL is back within its limit, if anybody's record has passed it. The caller
/// holds no dirty page and no relation, since the checkpoint may need them.
#[inline]
pub(crate) fn await_wal_room(me: &SlotHandle, deadline: Option<Instant>) -> Result<()> {
    me.head()
        .wal
        .overrun()
        .map_or(Ok(()), |end| await_end_of_overrun(me, end, deadline))
}

#[cold]
fn await_end_of_overrun(me: &SlotHandle, end: u64, deadline: Option<Instant>) -> Result<()> {
    let (head, checkpoints) = (me.head(), &me.head().checkpoints);
    while end > checkpoints.durable_redo() + head.get(Key::MaxWalSize) {
        let number = checkpoints
            .under_way()
            .unwrap_or_else(|| checkpoints.request());
        await_checkpoint(me, number, deadline)?;
    }
    head.wal.clear_overrun(end);
    Ok(())
}
