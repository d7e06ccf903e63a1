//! The positions and locks of the WAL's ring (rule 6).
//!
//! ```text
//!            flushed              tail
//!   ... durable | committed, in the ring | free ...
//! ```
//!
//! Storing the tail is what commits a record. The slot notes the record's end just before, so
//! a reaper that finds the insert lock held can tell whether that store happened. A short record
//! reaches the ring only afterwards, so a flush stops at the first that is still staged.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, Shared};
use crate::{CommitGroup, Counter, OwnerLock, Slot, SlotId};

/// Changes whenever something that a record was built on may have: a frozen relation, or
/// the log being open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(u64);

/// The unit of WAL I/O. A flush starts at the beginning of one, so the ring keeps that much more.
pub const WAL_BLOCK: u64 = 4096;

#[derive(Debug, Shared)]
#[repr(C, align(128))]
struct Insertion {
    lock: OwnerLock,
    tail: AtomicU64,
    /// The LSNs for which the ring has memory. The end is `u64::MAX` once all of it has.
    provided: [AtomicU64; 2],
}

/// Read by every commit and seldom written, so kept apart from the tail.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
struct WalPositions {
    epoch: AtomicU64,
    redo: AtomicU64,
    closed: AtomicU32,
    flushed: AtomicU64,
    /// The end of a record that passed the limit on the WAL's size, or zero.
    overrun: AtomicU64,
}

/// The shared state of the log. Positions are LSNs.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct WalRing {
    insertion: Insertion,
    positions: WalPositions,
    /// Held while the ring is written out and synced.
    pub flush_lock: OwnerLock,
    /// One more than the number of the last file whose directory entry is known to be durable.
    files_entered: AtomicU64,
    /// When a record last came to a log that was [at rest](Self::is_at_rest).
    pub stirred_ns: Counter,
    /// How committers share flushes.
    pub group: CommitGroup,
}

impl WalRing {
    /// Starts an empty log at `position`, before anyone else uses it. Records can follow only if
    /// that is the start of a block.
    pub fn start_at(&self, position: u64) {
        for point in [
            &self.insertion.tail,
            &self.positions.redo,
            &self.positions.flushed,
        ] {
            point.store(position, SeqCst);
        }
        self.set_provided(position..position);
    }

    #[inline]
    pub(crate) fn provided(&self) -> Range<u64> {
        let [start, end] = &self.insertion.provided;
        start.load(Relaxed)..end.load(Relaxed)
    }

    /// Whether all is flushed, and the next record will first have to ask for memory. The caller
    /// holds the insert lock.
    pub fn is_at_rest(&self) -> bool {
        self.provided().end == self.tail() && self.flushed() == self.tail()
    }

    /// The caller holds the insert lock.
    pub(crate) fn set_provided(&self, lsns: Range<u64>) {
        let [start, end] = &self.insertion.provided;
        end.store(lsns.end, Release);
        start.store(lsns.start, Release);
    }

    /// The lock under which records are appended and the epoch changes.
    #[inline]
    pub fn insert_lock(&self) -> &OwnerLock {
        &self.insertion.lock
    }

    /// The end of the last committed record.
    #[inline]
    pub fn tail(&self) -> u64 {
        self.insertion.tail.load(Acquire)
    }

    /// How far the log is durable.
    #[inline]
    pub fn flushed(&self) -> u64 {
        self.positions.flushed.load(SeqCst)
    }

    /// The caller holds the flush lock, and has synced the log this far.
    pub(crate) fn set_flushed(&self, position: u64) {
        self.positions.flushed.swap(position, SeqCst);
    }

    /// Read this before anything that the record depends on.
    #[inline]
    pub fn epoch(&self) -> Epoch {
        Epoch(self.positions.epoch.load(Acquire))
    }

    /// Where recovery will start, once the latest checkpoint has ended.
    #[inline]
    pub fn redo(&self) -> u64 {
        self.positions.redo.load(Acquire)
    }

    /// Whether the group is stopping, and takes no more records.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.positions.closed.load(SeqCst) != 0
    }

    #[inline]
    pub(crate) fn set_tail(&self, position: u64) {
        self.insertion.tail.store(position, Release);
    }

    pub(crate) fn files_entered(&self) -> u64 {
        self.files_entered.load(SeqCst)
    }

    pub(crate) fn set_files_entered(&self, count: u64) {
        self.files_entered.store(count, SeqCst);
    }

    /// The end of a record that passed the limit on the WAL's size. Every writer of the group then
    /// waits for room before it begins.
    #[inline]
    pub fn overrun(&self) -> Option<u64> {
        Some(self.positions.overrun.load(Relaxed)).filter(|&end| end != 0)
    }

    /// Notes that the record which ends at `end` passed the limit.
    pub fn note_overrun(&self, end: u64) {
        self.positions.overrun.fetch_max(end, Relaxed);
    }

    /// Notes that `end` is within the limit again. A later overrun stays.
    pub fn clear_overrun(&self, end: u64) {
        let _ = self
            .positions
            .overrun
            .compare_exchange(end, 0, Relaxed, Relaxed);
    }

    /// Makes every record that is being built start again, and returns the tail. The caller
    /// holds the insert lock.
    pub(crate) fn new_epoch(&self) -> u64 {
        self.positions.epoch.fetch_add(1, SeqCst);
        self.tail()
    }

    /// Moves the redo point to the tail, and returns it. The caller holds the insert lock.
    pub(crate) fn move_redo(&self) -> u64 {
        let tail = self.tail();
        self.positions.redo.store(tail, Release);
        crash_point!("wal.redo.moved");
        tail
    }

    /// Refuses all later records. The caller holds the insert lock.
    pub(crate) fn close(&self) {
        self.positions.closed.store(1, SeqCst);
        self.new_epoch();
    }

    /// Frees the locks that `dead` held. Afterwards its noted record, if any, is committed.
    ///
    /// A flush that it left half done needs no repair: the next one writes those bytes again.
    pub(crate) fn settle(&self, dead: SlotId, slot: &Slot) {
        if self.insertion.lock.owner() == Some(dead) {
            // The verdict is stored first, since the tail moves on once the lock is free.
            if slot.unapplied_record() > Some(self.tail()) {
                slot.staging.clear();
                slot.finish_record();
            }
            crash_point!("reap.verdict");
            self.insertion.lock.unlock();
        }
        self.flush_lock.unlock_if_held_by(dead);
    }
}
