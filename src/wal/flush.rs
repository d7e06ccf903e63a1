//! Making the log durable. Whoever gets the flush lock does it for everyone.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shmem_layout::{Waiting, WalFlush, crash_point};

use super::record::HEAD_BYTES;
use crate::Result;
use crate::files::lock;
use crate::files::wal::{self, BLOCK, Fill};
use crate::io::{AlignedBuffer, File, write_all};
use crate::run::{SlotHandle, WalOutput};

const STAGING_PATIENCE: Duration = Duration::from_millis(5);

/// Returns once the log is durable up to `lsn`.
pub(crate) fn flush(me: &SlotHandle, lsn: u64) -> Result<()> {
    if me.head().wal.flushed() >= lsn {
        return Ok(());
    }
    await_staged_records(me, lsn)?;
    flush_filled(me, lsn)
}

/// [`flush`], where the ring has every record up to `lsn`.
fn flush_filled(me: &SlotHandle, lsn: u64) -> Result<()> {
    let (wal, lock) = (&me.head().wal, &me.head().wal.flush_lock);
    let durable_or_leading = || match wal.flushed() >= lsn {
        true => Some(None),
        false if lock.owner().is_some() => None,
        false => lock.try_hold(me.id).map(Some),
    };
    let leading = match durable_or_leading() {
        Some(leading) => leading,
        None => me.wait(Waiting::WalFlush, &lock.bell, None, durable_or_leading)?,
    };
    let Some(lock) = leading else {
        return Ok(());
    };
    crash_point!("wal.flush.locked");
    if wal.flushed() < lsn {
        lead(me, &mut WalFlush::new(&me.segment, lock))?;
    }
    Ok(())
}

/// Waits until the ring has every record up to `lsn`. No lock is held, since a committer may have lost its core.
fn await_staged_records(me: &SlotHandle, lsn: u64) -> Result<()> {
    // Reading the tail shows us all that was staged before it.
    let lsn = lsn.min(me.head().wal.tail());
    for (id, slot) in me.segment.used_slots() {
        let in_ring = || {
            slot.staging
                .start()
                .is_none_or(|start| start >= lsn)
                .then_some(())
        };
        let wait = |deadline| me.wait(Waiting::Record(id), &slot.staging.bell, deadline, in_ring);
        if in_ring().is_none() && wait(Some(Instant::now() + STAGING_PATIENCE)).is_err() {
            // A committer that has been stopped must not hold up those before it.
            flush_filled(me, me.segment.wal_filled())?;
            wait(None)?;
        }
    }
    Ok(())
}

/// Writes and syncs all that is in the ring.
fn lead(me: &SlotHandle, flush: &mut WalFlush<'_>) -> Result<()> {
    let wal = &me.head().wal;
    let _writing = me.writing()?;
    let mut output = lock(&me.run.wal_output);
    let begun = wal.group.begin_flush();
    let (started, tail, size) = (me.now_ns(), flush.end(), me.files().wal_file_bytes());
    enter_files(me, flush, tail)?;
    let mut start = wal.flushed();
    while start < tail {
        let end = tail.min((start + 1).next_multiple_of(size));
        write_and_sync(me, flush, &mut output, start..end)?;
        start = end;
    }
    // Another's sync may have failed meanwhile, and then nothing more is acknowledged.
    me.run.check()?;
    // Not file by file: records cite this point, so it must never lie inside one.
    flush.publish(tail);
    crash_point!("wal.flush.published");
    wal.group.end_flush(begun, me.now_ns() - started);
    Ok(())
}

/// Makes `lsns`, which lie in one file, durable. It writes whole blocks, with zeros past the end.
fn write_and_sync(
    me: &SlotHandle,
    flush: &WalFlush<'_>,
    output: &mut WalOutput,
    lsns: Range<u64>,
) -> Result<()> {
    let (files, counters) = (me.files(), &me.head().counters);
    let size = files.wal_file_bytes();
    let number = lsns.start / size;
    let file = open_file(me, output, number)?;

    let (start, last_start) = (lsns.start / BLOCK * BLOCK, lsns.end / BLOCK * BLOCK);
    let ([first, wrapped], [partial, _]) = (
        flush.bytes(start..last_start),
        flush.bytes(last_start..lsns.end),
    );
    if output.last_block.is_empty() {
        output.last_block = AlignedBuffer::zeroed(BLOCK as usize);
    }
    output.last_block[..partial.len()].copy_from_slice(partial);
    output.last_block[partial.len()..].fill(0);
    let last = &output.last_block[..partial.len().next_multiple_of(BLOCK as usize)];
    let buffers: Vec<&[u8]> = [first, wrapped, last]
        .into_iter()
        .filter(|buffer| !buffer.is_empty())
        .collect();

    let started = me.now_ns();
    let written = write_all(&*file, &buffers, BLOCK + start % size).into_result();
    let written = written.map_err(|cause| files.failed("write", &wal::path(number), cause))?;
    crash_point!("wal.flush.written");
    let written_at = me.now_ns();
    if let Err(cause) = file.sync() {
        files.synced(&wal::path(number), Err(cause))?;
    }
    crash_point!("wal.flush.synced");
    counters.wal_writes.add(1);
    counters.wal_bytes_written.add(written as u64);
    counters.wal_write_ns.add(written_at - started);
    counters.wal_syncs.add(1);
    counters.wal_sync_ns.add(me.now_ns() - written_at);
    Ok(())
}

/// Gives durable names to the files for the log up to `end`, and for the head of one more record.
/// This comes before anything is written, so no crash leaves a log that leads into a missing file.
fn enter_files(me: &SlotHandle, flush: &WalFlush<'_>, end: u64) -> Result<()> {
    let (files, size) = (me.files(), me.files().wal_file_bytes());
    let last = (end + HEAD_BYTES as u64) / size;
    if flush.has_entered(last) {
        return Ok(());
    }
    for number in
        (me.head().wal.flushed() / size..=last).filter(|&number| !flush.has_entered(number))
    {
        files.ensure_wal(number, me.id.index())?;
    }
    files.sync_dir(wal::DIR)?;
    flush.enter(last);
    Ok(())
}

fn lock_flushes(me: &SlotHandle) -> Result<WalFlush<'_>> {
    Ok(WalFlush::new(
        &me.segment,
        me.lock(&me.head().wal.flush_lock, Waiting::WalFlush)?,
    ))
}

/// Provides the file in which a new run's log starts.
pub(crate) fn enter_first_file(me: &SlotHandle) -> Result<()> {
    let _writing = me.writing()?;
    enter_files(me, &lock_flushes(me)?, me.head().wal.tail())
}

/// Removes those of these files that no flush has entered.
pub(crate) fn remove_spare_files(me: &SlotHandle, numbers: &[u64]) -> Result<()> {
    for &number in numbers.iter().rev() {
        // While it is open its blocks stay, so commits do not wait for them to be freed.
        let _open = me.files().open_wal(number)?;
        let (flush, _writing) = (lock_flushes(me)?, me.writing()?);
        if !flush.has_entered(number) {
            me.files().unlink(&wal::path(number))?;
        }
    }
    Ok(())
}

/// File `number`, which has been entered.
fn open_file(me: &SlotHandle, output: &mut WalOutput, number: u64) -> Result<Arc<dyn File>> {
    if let Some((_, file)) = output.file.as_ref().filter(|(open, _)| *open == number) {
        return Ok(Arc::clone(file));
    }
    output.file = None;
    let missing = || super::damage(me.files(), me.head().wal.flushed(), "is missing");
    let file = me.files().open_wal(number)?.ok_or_else(missing)?;
    output.file = Some((number, Arc::clone(&file)));
    Ok(file)
}

/// Makes sure that the files for `bytes` more of log exist, and fills those that it makes.
pub(crate) fn prepare_files(me: &SlotHandle, bytes: u64) -> Result<()> {
    let (files, tail) = (me.files(), me.head().wal.tail());
    for number in tail / files.wal_file_bytes()..=(tail + bytes) / files.wal_file_bytes() {
        if files.open_wal(number)?.is_none() {
            let _writing = me.writing()?;
            files.create_wal(number, Fill::Zeros, me.id.index())?;
        }
    }
    Ok(())
}
