//! Ghosts: a sample of the pages that have missed. One that misses again has been evicted in
//! between, so a larger pool would have spared that miss.
//!
//! Each level samples an eighth as many pages as the one before, and so remembers eight times as
//! far back. All of it is a hint: a race or a death only loses a sample.

use std::sync::atomic::Ordering::Relaxed;

use crate::Tag;
use crate::sync::{AtomicU32, AtomicU64, Row, Shared};

const LEVELS: usize = 5;
const LEVEL_CELLS: usize = 2048;
const LEVEL_BITS: u32 = 3;

/// A hash all of whose bits depend on the whole tag.
#[inline]
fn scatter(tag: Tag) -> u64 {
    let fold = |word: u64| {
        let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold((tag.fork() as u64) << 32 | u64::from(tag.block())) ^ tag.key().id())
}

/// The sample, and what it has shown lately.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Ghosts {
    misses: AtomicU32,
    /// The count of misses at which `avoidable` was last zero.
    since: AtomicU32,
    avoidable: AtomicU32,
    /// `hash of the tag (32) | count of misses (32)`.
    cells: Row<Row<AtomicU64, LEVEL_CELLS>, LEVELS>,
}

impl Ghosts {
    /// Notes a miss. If the page also missed within the last `horizon` misses, returns how many
    /// such misses this one stands for.
    #[inline]
    pub fn note_miss(&self, tag: Tag, horizon: usize) -> Option<u32> {
        let (hash, now) = (scatter(tag), self.misses.fetch_add(1, Relaxed));
        let level = (hash.trailing_zeros() / LEVEL_BITS).min(LEVELS as u32 - 1);
        let cell = &self.cells[level as usize][(hash >> 16) as usize % LEVEL_CELLS];
        let before = cell.swap(hash >> 32 << 32 | u64::from(now), Relaxed);
        let is_recent = now.wrapping_sub(before as u32) as usize <= horizon;
        (before >> 32 == hash >> 32 && is_recent).then_some(1 << (level * LEVEL_BITS))
    }

    /// Counts avoidable misses, and says whether there have been `enough` within `window` misses.
    /// Then it starts afresh.
    pub fn count_avoidable(&self, misses: u32, enough: u32, window: u32) -> bool {
        let now = self.misses.load(Relaxed);
        let restart = || {
            self.since.store(now, Relaxed);
            self.avoidable.store(0, Relaxed);
        };
        if now.wrapping_sub(self.since.load(Relaxed)) > window {
            restart();
        }
        let is_enough = self.avoidable.fetch_add(misses, Relaxed) + misses >= enough;
        if is_enough {
            restart();
        }
        is_enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RelationKey;

    /// The estimate of avoidable misses in the second of two passes over `pages`.
    fn second_pass(pages: u32, horizon: usize) -> u32 {
        let ghosts = Ghosts::zeroed();
        let tag = |block| Tag::new(RelationKey { id: 1, index: 0 }, 0, block);
        let pass = || (0..pages).filter_map(|block| ghosts.note_miss(tag(block), horizon));
        assert_eq!(pass().count(), 0, "a first pass has no avoidable miss");
        pass().sum()
    }

    #[test]
    fn misses_count_as_avoidable_at_any_distance_within_the_horizon() {
        for pages in [100, 10_000, 1_000_000] {
            assert!(second_pass(pages, pages as usize) >= pages / 2, "{pages}");
            assert_eq!(second_pass(pages, pages as usize - 1), 0, "{pages}");
        }
    }
}
