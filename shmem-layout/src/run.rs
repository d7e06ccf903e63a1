//! The state of the run as a whole, and the clock hand.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Gauge;
use crate::sync::{AtomicU32, AtomicU64, Shared};

/// A reason for every operation to leave its fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    /// A sync failed. Nothing more is written or acknowledged.
    Poisoned = 1,
    /// The group has stopped.
    Stopped = 2,
    /// Page accesses are being recorded.
    Recording = 4,
}

/// What is true of the whole run.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct RunState {
    attention: AtomicU32,
    /// Nonzero once recovery is over.
    pub ready: AtomicU32,
    /// Nonzero if the group stays up without users.
    pub served: AtomicU32,
    /// Nonzero once a supervisor has announced the run.
    pub announced: AtomicU32,
    /// Nonzero once the pool has been warmed, or need not be.
    pub warmed: AtomicU32,
    /// Slots from here on have never been taken.
    pub slots_used: AtomicU32,
    /// Random. It tells this run from all others, and salts its WAL records.
    pub salt: AtomicU64,
    /// When the run began, on the monotonic clock.
    pub started_ns: AtomicU64,
    /// How many runs of this store have been poisoned.
    pub restarts: AtomicU64,
    /// The bytes of records in each WAL file.
    pub wal_file_bytes: AtomicU64,
    /// Bytes of WAL replayed, of all.
    pub recovery: Gauge,
}

impl RunState {
    /// Whether any [`Attention`] is raised.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.attention.load(Relaxed) != 0
    }

    /// Whether `attention` is raised.
    #[inline]
    pub fn is(&self, attention: Attention) -> bool {
        self.attention.load(SeqCst) & attention as u32 != 0
    }

    /// Whether the run is poisoned or stopped.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.attention.load(SeqCst) & (Attention::Poisoned as u32 | Attention::Stopped as u32) != 0
    }

    /// Raises `attention`.
    pub fn raise(&self, attention: Attention) {
        self.attention.fetch_or(attention as u32, SeqCst);
    }

    /// Lowers [`Attention::Recording`]. The others are for good.
    pub fn stop_recording(&self) {
        self.attention
            .fetch_and(!(Attention::Recording as u32), SeqCst);
    }
}

/// The clock hand. It counts steps for ever; the frame is that count modulo the pool's size.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub struct Clock {
    hand: AtomicU64,
}

impl Clock {
    /// Moves the hand on, and returns the step that is the caller's to examine.
    #[inline]
    pub fn tick(&self) -> u64 {
        self.hand.fetch_add(1, Relaxed)
    }

    /// The next step.
    pub fn hand(&self) -> u64 {
        self.hand.load(Relaxed)
    }
}
