//! Where to look for a victim: the clock hand, and the queue of frames that are ready to leave.
//!
//! Both are hints. Whoever takes a frame from either still has to find it cold, clean and unused,
//! and a frame that a dead process took out of the queue is met again by the hand.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::FrameId;
use crate::sync::{AtomicU32, AtomicU64, Row, Shared};

const VICTIM_CELLS: usize = 2048;

/// The clock hand. It counts steps, and the frame is that count modulo the pool's frames. While the
/// count is less than those, the frames ahead have never been used.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Clock {
    hand: AtomicU64,
    /// The frames below this may have pages of a relation that has been dropped.
    unsearched: AtomicU32,
}

impl Clock {
    /// Moves the hand on, and returns the steps that are the caller's to examine.
    #[inline]
    pub fn advance(&self, steps: u64) -> Range<u64> {
        let first = self.hand.fetch_add(steps, Relaxed);
        first..first + steps
    }

    /// Puts the hand on the first of the frames that the pool has just gained, if it is past that.
    pub(crate) fn move_back_to(&self, step: u64) {
        self.hand.fetch_min(step, Relaxed);
    }

    /// How many frames, from the first, are yet to be searched for a dropped relation's pages.
    #[inline]
    pub fn unsearched(&self) -> usize {
        self.unsearched.load(Relaxed) as usize
    }

    /// Sets [`Self::unsearched`].
    pub fn set_unsearched(&self, frames: usize) {
        self.unsearched.swap(frames as u32, Relaxed);
    }

    /// The next step.
    pub fn hand(&self) -> u64 {
        self.hand.load(Relaxed)
    }
}

/// Frames that were cold and clean a moment ago, oldest first. They keep their pages until they
/// are taken, so a use in the meantime saves a page.
///
/// A cell changes before its position moves, and anyone moves a position that has been left behind.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct VictimQueue {
    pushed: AtomicU64,
    popped: AtomicU64,
    cells: Row<AtomicU32, VICTIM_CELLS>,
}

impl VictimQueue {
    /// The most frames that it holds. It drops any more.
    pub const CAPACITY: u64 = VICTIM_CELLS as u64;

    fn cell(&self, position: u64) -> &AtomicU32 {
        &self.cells[position as usize % VICTIM_CELLS]
    }

    /// About how many frames it holds.
    pub fn waiting(&self) -> u64 {
        let popped = self.popped.load(Relaxed);
        self.pushed.load(Relaxed).saturating_sub(popped)
    }

    /// Adds a frame, if there is room.
    pub fn push(&self, frame: FrameId) {
        while self.waiting() < Self::CAPACITY {
            let at = self.pushed.load(Relaxed);
            let stored = self
                .cell(at)
                .compare_exchange(0, frame.link(), Relaxed, Relaxed);
            let _ = self.pushed.compare_exchange(at, at + 1, Relaxed, Relaxed);
            if stored.is_ok() {
                return;
            }
        }
    }

    /// Takes the oldest frame, with the count of those that were taken before it.
    #[inline]
    pub fn pop(&self) -> Option<(FrameId, u64)> {
        loop {
            let at = self.popped.load(Relaxed);
            if at >= self.pushed.load(Relaxed) {
                return None;
            }
            let link = self.cell(at).swap(0, Relaxed);
            let _ = self.popped.compare_exchange(at, at + 1, Relaxed, Relaxed);
            if let Some(frame) = FrameId::from_link(link) {
                return Some((frame, at));
            }
        }
    }
}
