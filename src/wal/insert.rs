//! Putting records into the ring, which commits them.

use shmem_layout::{Epoch, Intent, Message, Refusal, Segment, Slot, Waiting, WalInsertion};

use super::record::{self, Draft, Record};

use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{Error, ErrorKind, Result, Role};

/// The walwriter is woken each time the tail passes a multiple of this.
pub(crate) const BACKLOG_BYTES: u64 = 1 << 20;

/// The longest record.
fn max_record_bytes(segment: &Segment) -> usize {
    record::MAX_BYTES.min(segment.geometry().wal_capacity() as usize)
}

/// Commits a finished record that was built in `epoch`, and returns its LSN, or `None` if it
/// must be built again. The caller applies it and then calls `Slot::finish_record`.
#[inline]
pub(crate) fn insert(me: &SlotHandle, draft: &mut Draft, epoch: Epoch) -> Result<Option<u64>> {
    let (head, segment) = (me.head(), &me.segment);
    let len = draft.len() as u64;
    if draft.len() > max_record_bytes(segment) {
        return Err(too_large(segment, len));
    }
    if head.wal.is_closed() || head.run.has_ended() {
        return Err(me.run.refusal());
    }
    let salt = head.run.salt();
    loop {
        let appended = under_insert_lock(me, |wal| {
            wal.append(epoch, len as usize, |position, flushed| {
                draft.place(position, flushed, salt)
            })
        })?;
        match appended {
            Ok(end) => {
                me.slot().records.add(1);
                if (end - len) / BACKLOG_BYTES != end / BACKLOG_BYTES {
                    me.run.tell(Role::Walwriter, Message::Look);
                }
                if end > head.checkpoints.durable_redo() + head.get(Key::MaxWalSize) {
                    head.wal.note_overrun(end);
                }
                return Ok(Some(end));
            }
            Err(Refusal::Outdated) => return Ok(None),
            Err(Refusal::NoMemory) => super::memory::provide(me, len)?,
            Err(Refusal::Full) => super::flush(
                me,
                (head.wal.tail() + len).saturating_sub(segment.geometry().wal_capacity()),
            )?,
        }
    }
}

#[cold]
fn too_large(segment: &Segment, len: u64) -> Error {
    let limit = max_record_bytes(segment);
    let remedy = if limit < record::MAX_BYTES {
        "raise wal_buffer_size"
    } else {
        "do less at once"
    };
    Error::new(
        ErrorKind::TooLarge,
        format!("a WAL record of {len} bytes is past the limit of {limit}; {remedy}"),
    )
}

/// Commits a record of the catalog, as [`insert`] does.
pub(crate) fn log(me: &SlotHandle, record: &Record<'_>) -> Result<u64> {
    let mut draft = Draft::of(record);
    loop {
        if let Some(lsn) = insert(me, &mut draft, me.head().wal.epoch())? {
            return Ok(lsn);
        }
    }
}

#[inline]
pub(crate) fn under_insert_lock<T>(
    me: &SlotHandle,
    step: impl FnOnce(WalInsertion<'_>) -> T,
) -> Result<T> {
    let lock = me.lock(me.head().wal.insert_lock(), Waiting::WalInsert)?;
    shmem_layout::crash_point!("wal.insert.locked");
    Ok(step(WalInsertion::new(&me.segment, me.id, lock)))
}

/// Waits until every record up to `lsn` has been applied, by its slot or by that slot's reaper.
pub(crate) fn await_applied(me: &SlotHandle, lsn: u64) -> Result<()> {
    await_records(me, lsn, |_| true)
}

/// [`await_applied`], for changes of pages alone. The others may take as long as the disk does.
pub(crate) fn await_changes(me: &SlotHandle, lsn: u64) -> Result<()> {
    await_records(me, lsn, |slot| slot.intent() != Some(Intent::Commit))
}

fn await_records(me: &SlotHandle, lsn: u64, matters: fn(&Slot) -> bool) -> Result<()> {
    for (id, slot) in me.segment.used_slots() {
        let applied = || {
            (slot.unapplied_record().is_none_or(|end| end > lsn) || !matters(slot)).then_some(())
        };
        if applied().is_none() {
            // No bell is rung for this, to keep commits cheap, so the wait goes by its timeouts.
            me.wait(
                Waiting::Record(id),
                &me.head().checkpoints.bell,
                None,
                applied,
            )?;
        }
    }
    Ok(())
}
