//! What is shared about one fork: its size, its bar, and which of its files need a sync.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::RelationKey;
use crate::sync::{AtomicU64, Shared};

/// A count of pages shares its word with some bits of the relation's id, so that a stale handle
/// cannot move it. Zero is no relation's.
const KEY_SHIFT: u32 = 34;

#[inline]
fn keyed(key: RelationKey, pages: u64) -> u64 {
    (key.id << 1 | 1) << KEY_SHIFT | pages
}

#[inline]
fn unkeyed(key: RelationKey, word: u64) -> Option<u64> {
    Some(word ^ keyed(key, 0)).filter(|pages| pages >> KEY_SHIFT == 0)
}

/// What is shared about one fork.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct ForkState {
    size: AtomicU64,
    /// Views from before this LSN find their size among the old versions.
    size_kept_until: AtomicU64,
    next: AtomicU64,
    /// No frame holds a new page at or past this block.
    reach: AtomicU64,
    /// One more than the first block that may not be brought into the pool, or zero.
    bar: AtomicU64,
    /// Space has been reserved for appenders up to this block.
    reserved: AtomicU64,
    /// The end of the last record that truncated the fork.
    truncated_lsn: AtomicU64,
    /// Bit `number % 64` is set if that file has changed since a checkpoint last took the bits.
    unsynced: AtomicU64,
    /// The bits that a checkpoint has taken and not yet synced.
    syncing: AtomicU64,
    /// No file has this number or a later one.
    file_count: AtomicU64,
}

impl ForkState {
    /// The size in pages, if the relation is live.
    #[inline]
    pub(crate) fn size(&self, key: RelationKey) -> Option<u64> {
        unkeyed(key, self.size.load(SeqCst))
    }

    /// Starts the fork of a new relation.
    pub(crate) fn begin(&self, key: RelationKey) {
        self.set_size(key, 0);
        for word in [&self.size_kept_until, &self.truncated_lsn, &self.file_count] {
            word.store(0, Release);
        }
    }

    /// Makes every handle stale.
    pub(crate) fn end(&self) {
        self.size.swap(0, SeqCst);
        self.next.swap(0, SeqCst);
    }

    /// Views from before this LSN find their size among the old versions. Read the size first.
    #[inline]
    pub fn size_kept_until(&self) -> u64 {
        self.size_kept_until.load(SeqCst)
    }

    /// Sets [`Self::size_kept_until`]. The caller holds the catalog's lock.
    pub fn set_size_kept_until(&self, lsn: u64) {
        self.size_kept_until.swap(lsn, SeqCst);
    }

    /// Raises the size to at least `pages`.
    #[inline]
    pub fn grow(&self, key: RelationKey, pages: u64) {
        let _ = self.size.fetch_update(SeqCst, SeqCst, |word| {
            (unkeyed(key, word)? < pages).then(|| keyed(key, pages))
        });
    }

    /// Sets the size. The caller holds the relation's lock, and has barred what lies past it.
    pub fn set_size(&self, key: RelationKey, pages: u64) {
        self.next.swap(keyed(key, pages), SeqCst);
        self.reach.swap(pages, SeqCst);
        self.reserved.swap(pages, SeqCst);
        self.size.swap(keyed(key, pages), SeqCst);
    }

    /// A block past the end that is given to nobody else, if the relation is live.
    pub fn draw_next(&self, key: RelationKey) -> Option<u64> {
        let size = self.size(key)?;
        let mut drawn = 0;
        let drew = self.next.fetch_update(SeqCst, SeqCst, |word| {
            drawn = unkeyed(key, word)?.max(size);
            Some(keyed(key, drawn.min(u32::MAX.into()) + 1))
        });
        drew.ok().map(|_| drawn)
    }

    /// Makes the caller the one who reserves space from `block` up to `end`, unless somebody has.
    pub fn begin_reserving(&self, block: u64, end: u64) -> bool {
        let claim = |reserved| (block >= reserved).then_some(end);
        self.reserved.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }

    /// Leaves the space from `block` on to the next appender, since it could not be reserved.
    pub fn cancel_reserving(&self, block: u64) {
        self.reserved.store(block, Relaxed);
    }

    /// The end of the last record that truncated the fork in this run, or zero.
    pub fn truncated_lsn(&self) -> u64 {
        self.truncated_lsn.load(SeqCst)
    }

    /// Announces a truncation, before any file is shortened.
    pub fn note_truncation(&self, lsn: u64) {
        self.truncated_lsn.store(lsn, SeqCst);
    }

    /// How many files the fork may have.
    pub fn file_count(&self) -> u32 {
        self.file_count.load(SeqCst) as u32
    }

    /// Announces file `number`, before it is made. A drop either sees it or is seen by its maker.
    pub fn note_file(&self, number: u32) {
        self.file_count.fetch_max(u64::from(number) + 1, SeqCst);
    }

    /// Whether `block` may be brought into the frame that the caller owns and has tagged.
    /// If so, whoever bars the block later will find that frame.
    pub fn admits(&self, block: u32) -> bool {
        let end = u64::from(block) + 1;
        loop {
            if self.reach.load(SeqCst) < end {
                self.reach.fetch_max(end, SeqCst);
            }
            if self.is_barred(block) {
                return false;
            }
            // A whole truncation may have come between, and lowered the reach again.
            if self.reach.load(SeqCst) >= end {
                return true;
            }
        }
    }

    /// Whether a truncation or an extension keeps `block` out of the pool.
    pub fn is_barred(&self, block: u32) -> bool {
        self.bar
            .load(SeqCst)
            .checked_sub(1)
            .is_some_and(|first| u64::from(block) >= first)
    }

    /// Keeps blocks from `first` on out of the pool, and returns the end of those that may be in
    /// it already. The caller holds the relation's lock.
    pub fn bar_from(&self, first: u64) -> u64 {
        self.bar.swap(first + 1, SeqCst);
        self.reach.load(SeqCst)
    }

    /// Lets every block in again.
    pub fn lift_bar(&self) {
        self.bar.swap(0, SeqCst);
    }

    /// Notes that file `number` has changed. This comes before its pages are marked clean.
    pub fn mark_unsynced(&self, number: u32) {
        let bit = 1 << (number % 64);
        if self.unsynced.load(SeqCst) & bit == 0 {
            self.unsynced.fetch_or(bit, SeqCst);
        }
    }

    /// The files that a checkpoint must sync, as bits. They stay owed until [`Self::end_sync`].
    pub fn begin_sync(&self) -> u64 {
        let changed = self.unsynced.load(SeqCst);
        let owed = self.syncing.fetch_or(changed, SeqCst) | changed;
        self.unsynced.fetch_and(!changed, SeqCst);
        owed
    }

    /// Records that the files from [`Self::begin_sync`] are durable.
    pub fn end_sync(&self) {
        self.syncing.swap(0, SeqCst);
    }
}
