//! Where everything lies in the segment. It holds offsets and indices, never pointers.
//!
//! ```text
//!  head | shares | partitions | relation marks | slots | relations | old versions | locks | undo pages
//!       | WAL ring | buckets | known versions | frame headers | pages
//! ```
//!
//! Each row has addresses for its greatest size, and [memory](crate::Memory) for what is in use. The
//! pages come last, so the file need be no longer than the pool has been.

use crate::chains::Link;
use crate::sync::AtomicU32;
use crate::table::PARTITIONS;
use crate::undo::UNDO_PAGES;
use crate::{
    Chains, Frame, Head, LockRequest, OldVersion, PAGE_SIZE, Partition, RelationEntry, Shares,
    Slot, WAL_BLOCK,
};

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// The sizes from which the layout follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The most frames that the pool can grow to.
    pub max_frames: usize,
    /// Slots, the roles' included.
    pub slots: usize,
    /// The most relations at once.
    pub relations: usize,
    /// Bytes in the WAL's ring: a power of two.
    pub wal_ring: usize,
    /// The most old versions that are kept for views.
    pub old_versions: usize,
    /// The most requests for users' locks.
    pub locks: usize,
}

#[derive(Debug)]
pub(crate) struct Offsets {
    pub shares: usize,
    pub partitions: usize,
    pub marks: usize,
    pub slots: usize,
    pub entries: usize,
    pub old_versions: [usize; 2],
    pub locks: [usize; 2],
    pub undo: usize,
    pub wal_ring: usize,
    pub buckets: usize,
    pub versions: usize,
    pub frames: usize,
    pub pages: usize,
    pub end: usize,
}

/// The room of a row that every hit or miss uses. One of some size is worth whole huge pages.
fn hot_row_bytes<T>(len: usize) -> usize {
    match len * size_of::<T>() {
        bytes if bytes >= HUGE_PAGE / 4 => bytes.next_multiple_of(HUGE_PAGE),
        bytes => bytes,
    }
}

/// The room of a table's buckets, and of its items.
fn table_bytes<T>(capacity: usize) -> [usize; 2] {
    [
        Chains::<T>::buckets_for(capacity) * size_of::<AtomicU32>(),
        capacity * size_of::<Link<T>>(),
    ]
}

impl Geometry {
    pub(crate) fn buckets_for(frames: usize) -> usize {
        (2 * frames).next_power_of_two().max(PARTITIONS)
    }

    /// Enough for a store of many times the pool, at under 2% of its size.
    pub(crate) fn versions_for(frames: usize) -> usize {
        (16 * frames).next_power_of_two().min(1 << 22)
    }

    /// The room of the buckets, known versions and headers of that many frames.
    pub(crate) fn rows_for(frames: usize) -> [usize; 3] {
        [
            hot_row_bytes::<AtomicU32>(Self::buckets_for(frames)),
            hot_row_bytes::<AtomicU32>(Self::versions_for(frames)),
            hot_row_bytes::<Frame>(frames),
        ]
    }

    /// The memory that a pool of that many frames takes.
    pub fn pool_bytes(frames: usize) -> u64 {
        (frames * PAGE_SIZE + Self::rows_for(frames).iter().sum::<usize>()) as u64
    }

    /// Slack keeps probes short.
    pub(crate) fn entries(&self) -> usize {
        self.relations + self.relations / 4 + 1
    }

    pub(crate) fn offsets(&self) -> Offsets {
        let mut end = size_of::<Head>();
        let mut place = |bytes: usize, align: usize| {
            let start = end.next_multiple_of(align);
            end = start + bytes;
            start
        };
        let [buckets, versions, frames] = Self::rows_for(self.max_frames);
        let hot = |bytes| {
            if bytes < HUGE_PAGE {
                PAGE_SIZE
            } else {
                HUGE_PAGE
            }
        };
        Offsets {
            shares: place(self.slots * size_of::<Shares>(), PAGE_SIZE),
            partitions: place(PARTITIONS * size_of::<Partition>(), PAGE_SIZE),
            marks: place(2 * self.entries().div_ceil(64) * 8, PAGE_SIZE),
            slots: place(self.slots * size_of::<Slot>(), PAGE_SIZE),
            entries: place(self.entries() * size_of::<RelationEntry>(), PAGE_SIZE),
            old_versions: table_bytes::<OldVersion>(self.old_versions)
                .map(|row| place(row, PAGE_SIZE)),
            locks: table_bytes::<LockRequest>(self.locks).map(|row| place(row, PAGE_SIZE)),
            undo: place(self.slots * UNDO_PAGES * PAGE_SIZE, PAGE_SIZE),
            wal_ring: place(self.wal_ring, PAGE_SIZE),
            buckets: place(buckets, hot(buckets)),
            versions: place(versions, hot(versions)),
            frames: place(frames, hot(frames)),
            pages: place(self.max_frames * PAGE_SIZE, HUGE_PAGE),
            end: place(0, HUGE_PAGE),
        }
    }

    /// How many bytes of the WAL may be unflushed.
    #[inline]
    pub fn wal_capacity(&self) -> u64 {
        self.wal_ring as u64 - WAL_BLOCK
    }

    /// How long the segment's file is at first.
    pub fn bytes_before_pages(&self) -> usize {
        self.offsets().pages
    }

    /// The addresses that the segment takes.
    pub fn bytes(&self) -> usize {
        self.offsets().end
    }
}
