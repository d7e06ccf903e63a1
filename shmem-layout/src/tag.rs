//! The name of a page within one run.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::FORKS;
use crate::sync::{AtomicU64, Shared};

/// Names a relation: its id, and its place in this run's relation table. No id is issued twice, so
/// a dropped relation's frames need not be found, and its handles never lead to another relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelationKey {
    pub(crate) id: u64,
    pub(crate) index: u32,
}

impl RelationKey {
    /// The id, which outlasts the run.
    #[inline]
    pub fn id(self) -> u64 {
        self.id
    }

    /// The index of its entry in the relation table.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

const FORK_SHIFT: u32 = 32;
const INDEX_SHIFT: u32 = FORK_SHIFT + FORKS.ilog2();
/// Set in every page's tag, so that one word tells it from [`Tag::NONE`].
const PRESENT: u64 = 1 << 63;

/// Names a page. Tags of one fork sort by block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    relation: u64,
    /// `PRESENT | index (29) | fork (2) | block (32)`.
    place: u64,
}

impl Tag {
    /// The tag of a frame that holds no page.
    pub const NONE: Tag = Tag {
        relation: 0,
        place: 0,
    };

    /// The tag of a block.
    #[inline]
    pub fn new(key: RelationKey, fork: usize, block: u32) -> Tag {
        assert!(fork < FORKS);
        let fork = u64::from(key.index) << INDEX_SHIFT | (fork as u64) << FORK_SHIFT;
        Tag {
            relation: key.id,
            place: PRESENT | fork | u64::from(block),
        }
    }

    /// The relation.
    #[inline]
    pub fn key(self) -> RelationKey {
        RelationKey {
            id: self.relation,
            index: ((self.place & !PRESENT) >> INDEX_SHIFT) as u32,
        }
    }

    /// The fork's index.
    #[inline]
    pub fn fork(self) -> usize {
        (self.place >> FORK_SHIFT) as usize % FORKS
    }

    /// The block's number.
    #[inline]
    pub fn block(self) -> u32 {
        self.place as u32
    }

    /// Another block of the same fork.
    #[inline]
    #[must_use]
    pub fn with_block(self, block: u32) -> Tag {
        Tag {
            place: self.place >> FORK_SHIFT << FORK_SHIFT | u64::from(block),
            ..self
        }
    }

    /// The same block and fork of another relation.
    #[inline]
    #[must_use]
    pub fn in_relation(self, key: RelationKey) -> Tag {
        Tag::new(key, self.fork(), self.block())
    }

    /// Whether both are blocks of one fork.
    #[inline]
    pub fn same_fork(self, other: Tag) -> bool {
        self.with_block(0) == other.with_block(0)
    }

    /// How many blocks this one lies past `earlier`, if it does, in the same fork.
    pub fn distance_from(self, earlier: Tag) -> Option<u32> {
        self.block()
            .checked_sub(earlier.block())
            .filter(|_| self.same_fork(earlier))
    }

    /// A hash that gives each stretch of 256 blocks consecutive values, which keeps the look-ups
    /// of scans and of neighbours in cache.
    #[inline]
    pub fn spread(self) -> usize {
        let stretch = self.relation.wrapping_mul(0xC2B2_AE3D_27D4_EB4F) >> 24 ^ self.place >> 8;
        ((stretch.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) + (self.place & 0xFF)) as usize
    }
}

/// A tag in the segment. A load that races a store may mix two tags, so it is only a hint unless
/// the caller keeps the writer away.
#[derive(Debug, Shared)]
#[repr(C)]
pub(crate) struct TagCell {
    place: AtomicU64,
    relation: AtomicU64,
}

impl TagCell {
    #[inline]
    pub fn load(&self) -> Tag {
        match self.place.load(SeqCst) {
            0 => Tag::NONE,
            place => Tag {
                relation: self.relation.load(Acquire),
                place,
            },
        }
    }

    /// Whether it holds `tag`, which is a page's.
    #[inline]
    pub fn is(&self, tag: Tag) -> bool {
        self.place.load(SeqCst) == tag.place && self.relation.load(Acquire) == tag.relation
    }

    /// The place goes last, so that a kill never leaves half a tag in an empty cell.
    pub fn store(&self, tag: Tag) {
        self.relation.store(tag.relation, Release);
        self.place.swap(tag.place, SeqCst);
    }

    pub fn clear(&self) {
        self.place.swap(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_relations_that_follow_each_other_in_one_entry_spread_over_the_buckets() {
        let first_page = |id| Tag::new(RelationKey { id, index: 7 }, 0, 0);
        let buckets: HashSet<_> = (0..4096)
            .map(|id| first_page(id).spread() % 32768)
            .collect();
        assert!(buckets.len() > 3600, "{}", buckets.len());
    }
}
