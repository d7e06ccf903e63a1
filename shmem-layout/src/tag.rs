//! The name of a page within one run, in one word: `key (30) | fork (2) | block (32)`.

/// Names a relation for one run: its place in the relation table, under a count of that place's
/// uses. No key is issued twice, so a dropped relation's frames need not be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelationKey(pub(crate) u32);

impl RelationKey {
    pub(crate) const BITS: u32 = 30;
}

/// Names a page. Tags of one fork sort by block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub(crate) u64);

impl Tag {
    /// The tag of a frame that holds no page.
    pub const NONE: Tag = Tag(0);

    /// The tag of a block.
    #[inline]
    pub fn new(key: RelationKey, fork: usize, block: u32) -> Tag {
        debug_assert!(fork < crate::FORKS);
        Tag(u64::from(key.0) << 34 | (fork as u64) << 32 | u64::from(block))
    }

    /// The relation.
    #[inline]
    pub fn key(self) -> RelationKey {
        RelationKey((self.0 >> 34) as u32)
    }

    /// The fork's index.
    #[inline]
    pub fn fork(self) -> usize {
        (self.0 >> 32) as usize % crate::FORKS
    }

    /// The block's number.
    #[inline]
    pub fn block(self) -> u32 {
        self.0 as u32
    }

    /// Another block of the same fork.
    #[inline]
    #[must_use]
    pub fn with_block(self, block: u32) -> Tag {
        Tag(self.0 >> 32 << 32 | u64::from(block))
    }

    /// Whether both are blocks of one fork.
    #[inline]
    pub fn same_fork(self, other: Tag) -> bool {
        self.0 >> 32 == other.0 >> 32
    }

    /// How many blocks this one lies past `earlier`, if it does, in the same fork.
    pub fn distance_from(self, earlier: Tag) -> Option<u32> {
        self.block()
            .checked_sub(earlier.block())
            .filter(|_| self.same_fork(earlier))
    }
}
