//! A slot: what one backend or role tells the others, and its own reaper, about itself.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, Row, Shared};
use crate::tag::TagCell;
use crate::undo::Undo;
use crate::{
    CONTEXTS, FrameId, Horizon, OwnCounter, RelationKey, RequestQueue, Staging, Tag, WalHold,
};

/// A slot's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId(u32);

impl SlotId {
    pub(crate) const BITS: u32 = 12;

    /// The slot at `index`.
    #[inline]
    pub const fn new(index: usize) -> SlotId {
        assert!(index + 1 < 1 << Self::BITS);
        SlotId(index as u32)
    }

    /// The slot's index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The form stored in lock words, where zero means nobody.
    #[inline]
    pub(crate) fn code(self) -> u32 {
        self.0 + 1
    }

    #[inline]
    pub(crate) fn from_code(code: u32) -> Option<SlotId> {
        code.checked_sub(1).map(SlotId)
    }
}

/// Whether a slot can be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    /// Clean: nothing in the segment names it.
    Vacant,
    /// Its tenant is alive if its byte of the store's directory is held.
    Taken,
    /// Its tenant left work that it could not finish, for the reaper.
    Abandoned,
}

/// How far a slot's operation on the catalog is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It locks relations, and plans what to do to them. Any record of its is a change of pages.
    Plan = 1,
    /// Its record, if it has logged one, is that of its plans.
    Commit,
}

/// What a slot is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// The owner of a frame, for as long as it has this tag.
    Page(FrameId, Tag),
    /// The readers of a frame that the waiter owns.
    Readers(FrameId),
    /// The write of a frame.
    Write(FrameId),
    /// The partition with this index.
    Partition(usize),
    /// The lock of the relation entry with this index.
    Relation(usize),
    /// A slot that has logged a record and not yet applied it.
    Record(SlotId),
    /// The WAL's insert lock.
    WalInsert,
    /// A flush of the WAL.
    WalFlush,
    /// The catalog's lock.
    Catalog,
    /// The catalog's gate.
    Gate,
    /// A checkpoint.
    Checkpoint,
    /// Any frame that can be evicted.
    FreeFrame,
    /// The pool's lock.
    Resize,
    /// The commit of a long change to the relation with this index, which bars its readers.
    Admission(usize),
    /// The lock of the index of old versions.
    OldVersions,
    /// The lock of the table of users' locks.
    LockTable,
    /// Whatever stands in the way of the request with this index, for a user's lock.
    Lock(usize),
}

/// One slot.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Slot {
    tenancy: AtomicU32,
    pid: AtomicU32,
    /// Nonzero if its process has it for good.
    kept: AtomicU32,
    /// How many changes to files are under way.
    writing: AtomicU32,
    /// `the index of a relation at which it claims a turn, plus one | whether a change is open (1)`.
    changing: AtomicU32,
    /// The end of a record that is logged, or about to be, and not yet applied.
    record_end: AtomicU64,
    intent: AtomicU64,
    /// What it keeps of the WAL.
    pub wal_hold: WalHold,
    /// `serial (24) | kind (8) | target (32)`. The serial tells one wait from the next.
    wait: AtomicU64,
    wait_tag: TagCell,
    /// How often its waits have looked at their condition and had to go on.
    wait_checks: OwnCounter,
    /// The thread that last asked for a page or waited through this slot, or zero.
    thread: AtomicU64,
    /// Hits, by context. These counters outlive the slot's tenants.
    pub hits: Row<OwnCounter, CONTEXTS>,
    /// Changes committed.
    pub commits: OwnCounter,
    /// Changes rolled back.
    pub rollbacks: OwnCounter,
    /// Records logged.
    pub records: OwnCounter,
    /// New pages, which are logged whole.
    pub images: OwnCounter,
    /// Pages changed for the first time since the redo point of the day.
    pub first_changes: OwnCounter,
    /// How far it reads pages as they are.
    pub horizon: Horizon,
    /// A committed record that is on its way to the WAL's ring.
    pub staging: Staging,
    /// The open change's before-images.
    pub(crate) undo: Undo,
    /// Pages for the prefetcher to read.
    pub read_ahead: RequestQueue,
    /// Pages for the bgwriter to write.
    pub write_behind: RequestQueue,
}

impl Slot {
    /// Whether the slot can be taken.
    pub fn tenancy(&self) -> Tenancy {
        [Tenancy::Vacant, Tenancy::Taken, Tenancy::Abandoned][self.tenancy.load(SeqCst) as usize]
    }

    /// Moves in, if the slot is vacant. The caller holds the slot's byte.
    #[must_use]
    pub fn try_take(&self) -> bool {
        let (vacant, taken) = (Tenancy::Vacant as u32, Tenancy::Taken as u32);
        self.tenancy
            .compare_exchange(vacant, taken, SeqCst, SeqCst)
            .is_ok()
    }

    /// The tenant's process id, in its own namespace, once it has moved in. Never signal it.
    pub fn pid(&self) -> Option<u32> {
        Some(self.pid.load(Relaxed)).filter(|&pid| pid != 0)
    }

    /// Sets [`Self::pid`]. The caller holds the slot's lock.
    pub fn set_pid(&self, pid: Option<u32>) {
        self.pid.store(pid.unwrap_or(0), Relaxed);
    }

    /// Whether its process has it for good. A slot that is only on loan is given up on request.
    pub fn is_kept(&self) -> bool {
        self.kept.load(Relaxed) != 0
    }

    /// Sets [`Self::is_kept`], until the slot is vacated.
    pub fn mark_kept(&self) {
        self.kept.store(1, Relaxed);
    }

    /// Leaves the slot to the reaper.
    pub fn abandon(&self) {
        self.tenancy.swap(Tenancy::Abandoned as u32, SeqCst);
    }

    /// Marks the slot clean. The caller holds its byte, and nothing else names it any more.
    pub fn vacate(&self) {
        self.finish_record();
        self.set_intent(None);
        self.set_waiting(None);
        self.wal_hold.release();
        self.set_thread(0);
        self.undo.disown();
        for word in [&self.writing, &self.changing, &self.kept, &self.pid] {
            word.store(0, Release);
        }
        self.tenancy.swap(Tenancy::Vacant as u32, SeqCst);
    }

    /// Announces a change to files. Whoever ends the run sets its flag and then looks for writers,
    /// so the caller must look at that flag next.
    pub fn begin_writing(&self) {
        self.writing.fetch_add(1, SeqCst);
    }

    /// Ends what [`Self::begin_writing`] announced.
    pub fn end_writing(&self) {
        self.writing.fetch_sub(1, SeqCst);
    }

    /// Ends all that a dead tenant announced.
    pub fn clear_writing(&self) {
        self.writing.store(0, SeqCst);
    }

    /// Whether it may be changing a file.
    pub fn is_writing(&self) -> bool {
        self.writing.load(SeqCst) != 0
    }

    /// Whether a change is open, and may own frames.
    pub fn is_changing(&self) -> bool {
        self.changing.load(Relaxed) & 1 != 0
    }

    #[inline]
    pub(crate) fn set_changing(&self, changing: bool) {
        self.changing.store(changing.into(), Relaxed);
    }

    /// Asks long changes to let it have the relation first. The claim ends with the open change.
    pub fn claim_turn_at(&self, key: RelationKey) {
        let word = (key.index() as u32 + 1) << 1 | u32::from(self.is_changing());
        self.changing.swap(word, Relaxed);
    }

    /// Whether it has made [that claim](Self::claim_turn_at).
    pub fn claims_turn_at(&self, key: RelationKey) -> bool {
        self.changing.load(Relaxed) >> 1 == key.index() as u32 + 1
    }

    /// Ends any claim to a turn. Anybody may.
    pub fn end_claim(&self) {
        self.changing.fetch_and(1, Relaxed);
    }

    /// The thread that holds the slot's pages, if it has any. One thread can use several slots.
    pub fn thread(&self) -> Option<u64> {
        Some(self.thread.load(Relaxed)).filter(|&thread| thread != 0)
    }

    /// Names the calling thread, before it takes a page or waits.
    #[inline(always)]
    pub fn set_thread(&self, thread: u64) {
        self.thread.store(thread, Relaxed);
    }

    /// Counts a look at the condition of a wait that has to go on.
    pub fn count_wait_check(&self) {
        self.wait_checks.add(1);
    }

    /// How many such looks there have been.
    pub fn wait_checks(&self) -> u64 {
        self.wait_checks.get()
    }

    #[inline]
    pub(crate) fn note_record(&self, end: u64) {
        self.record_end.store(end, Release);
    }

    /// The end of the record that the slot has yet to apply.
    #[inline]
    pub fn unapplied_record(&self) -> Option<u64> {
        Some(self.record_end.load(Acquire)).filter(|&end| end != 0)
    }

    /// Says that the slot's record is applied, so that no reaper applies it again.
    #[inline]
    pub fn finish_record(&self) {
        self.record_end.store(0, Release);
    }

    /// Set before the first relation or catalog lock is taken, and cleared after the last.
    pub fn set_intent(&self, intent: Option<Intent>) {
        self.intent
            .swap(intent.map_or(0, |intent| intent as u64), SeqCst);
    }

    /// How far the slot's operation on the catalog is, if it has one.
    pub fn intent(&self) -> Option<Intent> {
        [None, Some(Intent::Plan), Some(Intent::Commit)][self.intent.load(SeqCst) as usize]
    }

    /// The end of the record of the slot's operation on the catalog, until that has been applied.
    pub fn logged_operation(&self) -> Option<u64> {
        (self.unapplied_record()).filter(|_| self.intent() == Some(Intent::Commit))
    }

    /// Notes the start or the end of a wait.
    pub fn set_waiting(&self, waiting: Option<Waiting>) {
        let (kind, target) = match waiting {
            None => (0, 0),
            Some(Waiting::Page(frame, tag)) => {
                self.wait_tag.store(tag);
                (1, frame.index())
            }
            Some(Waiting::Readers(frame)) => (2, frame.index()),
            Some(Waiting::Write(frame)) => (3, frame.index()),
            Some(Waiting::Partition(index)) => (4, index),
            Some(Waiting::Relation(index)) => (5, index),
            Some(Waiting::Record(slot)) => (6, slot.index()),
            Some(Waiting::WalInsert) => (7, 0),
            Some(Waiting::WalFlush) => (8, 0),
            Some(Waiting::Catalog) => (9, 0),
            Some(Waiting::Gate) => (17, 0),
            Some(Waiting::Checkpoint) => (10, 0),
            Some(Waiting::FreeFrame) => (11, 0),
            Some(Waiting::Resize) => (16, 0),
            Some(Waiting::Admission(index)) => (12, index),
            Some(Waiting::OldVersions) => (13, 0),
            Some(Waiting::LockTable) => (14, 0),
            Some(Waiting::Lock(index)) => (15, index),
        };
        let serial = (self.wait.load(Relaxed) >> 40) + 1;
        self.wait
            .store(serial << 40 | kind << 32 | target as u64, Release);
    }

    /// What the slot waits for, with a number that differs from one wait to the next.
    pub fn waiting(&self) -> Option<(Waiting, u64)> {
        let word = self.wait.load(Acquire);
        let target = word as u32 as usize;
        let waiting = match word >> 32 & 0xFF {
            1 => Waiting::Page(FrameId::new(target), self.wait_tag.load()),
            2 => Waiting::Readers(FrameId::new(target)),
            3 => Waiting::Write(FrameId::new(target)),
            4 => Waiting::Partition(target),
            5 => Waiting::Relation(target),
            6 => Waiting::Record(SlotId::new(target)),
            7 => Waiting::WalInsert,
            8 => Waiting::WalFlush,
            9 => Waiting::Catalog,
            17 => Waiting::Gate,
            10 => Waiting::Checkpoint,
            11 => Waiting::FreeFrame,
            16 => Waiting::Resize,
            12 => Waiting::Admission(target),
            13 => Waiting::OldVersions,
            14 => Waiting::LockTable,
            15 => Waiting::Lock(target),
            _ => return None,
        };
        Some((waiting, word >> 40))
    }
}
