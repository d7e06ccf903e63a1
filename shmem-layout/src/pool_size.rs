//! How many frames the pool has (rule 7).
//!
//! ```text
//!  0                 frames              reach               headers
//!  |  for any page   | barred: may keep  |  empty, and with  |  addresses only
//!                    | the page they have|  no memory        |
//! ```
//!
//! Whoever claims a frame for a new page then checks that it is below `frames`. A shrink lowers
//! that first, and then owns each frame past it once, to empty it. So a claim that comes later sees
//! the bar, and nothing touches the bytes again. Headers never go away, so stale hints stay harmless.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, Shared};
use crate::{Counter, FrameId, OwnerLock, RateLimit};

/// Read by every hit and seldom written, so kept apart from the rest.
#[derive(Debug, Shared)]
#[repr(C, align(128))]
pub(crate) struct Extents {
    /// One less than the buckets of the page table, unless a growth is splitting them.
    pub bucket_mask: AtomicU32,
    /// One less than the cells for known versions.
    pub version_mask: AtomicU32,
    pub frames: AtomicU32,
    pub reach: AtomicU32,
    pub headers: AtomicU32,
}

/// The pool's size. Counts are of frames.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct PoolSize {
    pub(crate) extents: Extents,
    /// Held to change the frames or their memory.
    pub lock: OwnerLock,
    target: AtomicU32,
    /// One more than the `pool_size` that a reload has asked for, or zero.
    requested: AtomicU64,
    /// What the machine allowed at the last look.
    pub allowed: Counter,
    /// The size that misses last raised it to.
    pub doubled_to: Counter,
    /// Looking at the machine again, on behalf of misses.
    pub looks: RateLimit,
}

impl PoolSize {
    /// The frames that can take a page now.
    #[inline]
    pub fn frames(&self) -> usize {
        self.extents.frames.load(Acquire) as usize
    }

    /// Whether the frame, which the caller owns, may be given a page.
    #[inline]
    pub fn admits(&self, id: FrameId) -> bool {
        id.index() < self.frames()
    }

    /// No frame from here on has a page or memory.
    pub fn reach(&self) -> usize {
        self.extents.reach.load(Acquire) as usize
    }

    /// The most frames that there have been.
    #[inline]
    pub fn headers(&self) -> usize {
        self.extents.headers.load(SeqCst) as usize
    }

    /// The size of the pool. One that sizes itself gets those frames as misses need them.
    #[inline]
    pub fn size(&self) -> usize {
        self.frames().max(self.target.load(Relaxed) as usize)
    }

    /// Sets [`Self::size`], which is never less than the frames that there are. It is only a hint.
    pub fn set_target(&self, frames: usize) {
        self.target.store(frames as u32, Relaxed);
    }

    /// Leaves a new `pool_size` for a role to put in force.
    pub fn request(&self, bytes: u64) {
        self.requested.store(bytes + 1, Release);
    }

    /// Takes what [`Self::request`] left.
    pub fn take_request(&self) -> Option<u64> {
        self.requested.swap(0, Acquire).checked_sub(1)
    }
}
