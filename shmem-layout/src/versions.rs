//! A cache of which version of each page is on disk. It spares most misses a read of the page's
//! fingerprint. It can only vouch for a page: whatever it does not know is looked up.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::Tag;
use crate::sync::AtomicU32;

/// A view of the cache. Whoever uses a page's cell owns or writes its frame, which orders them.
///
/// It grows with the pool and never shrinks, so a page never comes back to a cell that it has left.
#[derive(Clone, Copy, Debug)]
pub struct KnownVersions<'a> {
    pub(crate) cells: &'a [AtomicU32],
    pub(crate) mask: &'a AtomicU32,
}

impl KnownVersions<'_> {
    #[inline]
    fn cell(&self, tag: Tag, version: u64) -> (&AtomicU32, u32) {
        let hash = (version ^ tag.spread() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (
            &self.cells[tag.spread() & self.mask.load(Acquire) as usize],
            ((hash >> 32) as u32).max(1),
        )
    }

    /// Where the page's cell is, for a prefetch.
    #[inline]
    pub fn address_of(&self, tag: Tag) -> *const u8 {
        std::ptr::from_ref(self.cell(tag, 0).0).cast()
    }

    /// Notes that `version` of the page is on disk, and forgets any other.
    #[inline]
    pub fn remember(&self, tag: Tag, version: u64) {
        let (cell, value) = self.cell(tag, version);
        cell.store(value, Relaxed);
    }

    /// Whether `version` is known to be the last that was written.
    #[inline]
    pub fn is_latest(&self, tag: Tag, version: u64) -> bool {
        let (cell, value) = self.cell(tag, version);
        cell.load(Relaxed) == value
    }
}
