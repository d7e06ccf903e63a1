//! The two locks of the WAL, and the parts of its ring that each protects (rule 6).

use std::io;
use std::ops::Range;

use crate::{Epoch, LockGuard, Segment, SlotId, WAL_BLOCK, WalRing};

/// Why a record was not appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Build it again.
    Outdated,
    /// Flush, and try again.
    Full,
    /// Call [`WalInsertion::provide`], and try again.
    NoMemory,
}

/// The insert lock, under which records are appended and the epoch changes.
#[derive(Debug)]
#[must_use]
pub struct WalInsertion<'s> {
    pub(crate) segment: &'s Segment,
    pub(crate) me: SlotId,
    _lock: LockGuard<'s>,
}

impl<'s> WalInsertion<'s> {
    /// `lock` is the insert lock, held by `me`.
    #[inline]
    pub fn new(segment: &'s Segment, me: SlotId, lock: LockGuard<'s>) -> Self {
        lock.assert_is(segment.head().wal.insert_lock());
        Self {
            segment,
            me,
            _lock: lock,
        }
    }

    #[inline]
    fn wal(&self) -> &WalRing {
        &self.segment.head().wal
    }

    /// Commits a record of `len` bytes, built in `epoch`, frees the lock, and returns its end. `place` is given its
    /// position and the flushed point, and returns its bytes.
    ///
    /// The caller applies the record, and then calls [`crate::Slot::finish_record`].
    #[inline]
    pub fn append<'r>(
        self,
        epoch: Epoch,
        len: usize,
        place: impl FnOnce(u64, u64) -> &'r [u8],
    ) -> Result<u64, Refusal> {
        let (segment, slot) = (self.segment, self.segment.slot(self.me));
        let wal = &segment.head().wal;
        let (start, flushed) = (wal.tail(), wal.flushed());
        let end = start + len as u64;
        if epoch != wal.epoch() {
            return Err(Refusal::Outdated);
        }
        if end - flushed > self.segment.geometry().wal_capacity() {
            return Err(Refusal::Full);
        }
        if end > wal.provided().end {
            return Err(Refusal::NoMemory);
        }
        let bytes = place(start, flushed);
        assert_eq!(bytes.len(), len);
        slot.note_record(end);
        crash_point!("wal.append.noted");
        let is_staged = slot.staging.try_keep(start..end, bytes);
        if !is_staged {
            // SAFETY: we hold the insert lock, and have just found that room past the tail.
            unsafe { segment.write_wal(start, bytes) };
        }
        crash_point!("wal.append.copied");
        wal.set_tail(end);
        crash_point!("wal.append.committed");
        drop(self);
        if is_staged {
            crash_point!("wal.append.unlocked");
            // SAFETY: the record is staged, so its bytes are ours and no flush passes them.
            unsafe { segment.write_wal(start, bytes) };
            slot.staging.clear();
        }
        Ok(end)
    }

    /// Gives the ring memory for `bytes` past the tail (rule 7).
    pub fn provide(&self, bytes: u64) -> io::Result<()> {
        let (wal, size) = (self.wal(), self.segment.geometry().wal_ring as u64);
        let (had, end) = (
            wal.provided(),
            (wal.tail() + bytes).next_multiple_of(WAL_BLOCK),
        );
        if end <= had.end {
            return Ok(());
        }
        for part in self.segment.wal_ranges(had.end..end.min(had.end + size)) {
            self.segment.memory().provide(part)?;
        }
        crash_point!("wal.ring.provided");
        let is_whole = end - had.start >= size;
        wal.set_provided(had.start..if is_whole { u64::MAX } else { end });
        Ok(())
    }

    /// Gives back the ring's memory, but for the blocks that have yet to be flushed. The next record
    /// is refused until it has asked for more.
    pub fn trim(&self) {
        let (wal, size) = (self.wal(), self.segment.geometry().wal_ring as u64);
        let kept = wal.flushed() / WAL_BLOCK * WAL_BLOCK..wal.tail().next_multiple_of(WAL_BLOCK);
        wal.set_provided(kept.start..wal.tail());
        crash_point!("wal.ring.trimming");
        for part in self.segment.wal_ranges(kept.end..kept.start + size) {
            // SAFETY: a flush reads nothing before the block of the flushed point, and what lies
            // past the tail is ours (rule 6).
            unsafe { self.segment.memory().release(part) };
        }
    }

    /// Makes every record that is being built start again, and returns the tail.
    pub fn new_epoch(&self) -> u64 {
        self.wal().new_epoch()
    }

    /// Moves the redo point to the tail, and returns it.
    pub fn move_redo(&self) -> u64 {
        self.wal().move_redo()
    }

    /// Refuses all later records.
    pub fn close(&self) {
        self.wal().close();
    }

    /// Whether the log has been closed.
    pub fn is_closed(&self) -> bool {
        self.wal().is_closed()
    }
}

/// The flush lock, under which the ring is written out and synced.
#[derive(Debug)]
#[must_use]
pub struct WalFlush<'s> {
    segment: &'s Segment,
    end: u64,
    _lock: LockGuard<'s>,
}

impl<'s> WalFlush<'s> {
    /// `lock` is the flush lock.
    pub fn new(segment: &'s Segment, lock: LockGuard<'s>) -> Self {
        lock.assert_is(&segment.head().wal.flush_lock);
        Self {
            segment,
            end: segment.wal_filled(),
            _lock: lock,
        }
    }

    /// How far the ring had every record when the lock was taken.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The log at these LSNs, in two parts where the ring wraps. They lie before [`Self::end`], and start no
    /// earlier than the block that holds the flushed point.
    pub fn bytes(&self, lsns: Range<u64>) -> [&[u8]; 2] {
        let wal = &self.segment.head().wal;
        assert!(
            wal.flushed() / WAL_BLOCK * WAL_BLOCK <= lsns.start
                && lsns.start <= lsns.end
                && lsns.end <= self.end
        );
        // SAFETY: inserters leave those bytes alone until the flushed point moves, which needs
        // `&mut self`.
        unsafe { self.segment.wal_bytes(lsns) }
    }

    /// Declares the log durable up to `lsn`, which frees its room in the ring.
    pub fn publish(&mut self, lsn: u64) {
        let wal = &self.segment.head().wal;
        assert!((wal.flushed()..=self.end).contains(&lsn));
        wal.set_flushed(lsn);
    }

    /// Whether the name of file `number` is known to be durable.
    pub fn has_entered(&self, number: u64) -> bool {
        number < self.segment.head().wal.files_entered()
    }

    /// Notes that the names of the files up to `number` are durable.
    pub fn enter(&self, number: u64) {
        self.segment.head().wal.set_files_entered(number + 1);
    }
}
