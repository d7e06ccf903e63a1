//! A ring of page accesses, for a recorder to drain. When it falls behind, it loses the oldest.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::OwnerLock;
use crate::sync::{AtomicU64, Row, Shared};

const CELLS: usize = 1 << 16;

#[derive(Debug, Shared)]
#[repr(C)]
struct Cell {
    /// One more than the position of the access in `words`, or zero while they change.
    stamp: AtomicU64,
    words: Row<AtomicU64, 2>,
}

/// What a recorder finds at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    /// The access.
    Access([u64; 2]),
    /// Its backend has yet to fill it in, and may be dead.
    Unfinished,
    /// A later one has taken its cell.
    Overwritten,
}

/// The ring.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Recording {
    /// Held by the recorder.
    pub lock: OwnerLock,
    head: AtomicU64,
    cells: Row<Cell, CELLS>,
}

impl Recording {
    /// The bytes at its start that are used while nobody records. The recorder provides the rest.
    pub(crate) const IDLE_BYTES: usize = std::mem::offset_of!(Self, cells);

    /// The position of the next access.
    pub fn head(&self) -> u64 {
        self.head.load(SeqCst)
    }

    /// The position of the oldest access that may still be there.
    pub fn oldest(&self) -> u64 {
        self.head().saturating_sub(CELLS as u64)
    }

    /// Adds an access.
    pub fn push(&self, words: [u64; 2]) {
        let position = self.head.fetch_add(1, Relaxed);
        let cell = &self.cells[position as usize % CELLS];
        cell.stamp.store(0, SeqCst);
        cell.words
            .iter()
            .zip(words)
            .for_each(|(cell, word)| cell.store(word, SeqCst));
        cell.stamp.store(position + 1, SeqCst);
    }

    /// Looks at `position`, which is before the head.
    pub fn get(&self, position: u64) -> Recorded {
        let cell = &self.cells[position as usize % CELLS];
        let stamp = cell.stamp.load(SeqCst);
        let words = [cell.words[0].load(SeqCst), cell.words[1].load(SeqCst)];
        if stamp == position + 1 && cell.stamp.load(SeqCst) == stamp {
            Recorded::Access(words)
        } else if position < self.oldest() {
            Recorded::Overwritten
        } else {
            Recorded::Unfinished
        }
    }
}
