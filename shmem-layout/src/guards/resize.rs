//! The lock under which the pool grows and shrinks (rule 7).
//!
//! Every state on the way is a valid pool, so a death needs no repair but freeing the lock.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Release, SeqCst};

use super::OwnedFrame;
use crate::{FrameId, Geometry, LockGuard, PAGE_SIZE, Segment, Tag, sync};

/// The pool's lock.
#[derive(Debug)]
#[must_use]
pub struct Resize<'s> {
    segment: &'s Segment,
    _lock: LockGuard<'s>,
}

impl<'s> Resize<'s> {
    /// `lock` is the pool's.
    pub fn new(segment: &'s Segment, lock: LockGuard<'s>) -> Self {
        lock.assert_is(&segment.pool().lock);
        Self {
            segment,
            _lock: lock,
        }
    }

    /// Raises the count of frames. If that fails the count stays, and [`Self::bar_from`] gives back
    /// any memory that was had.
    pub fn grow_to(&mut self, frames: usize) -> io::Result<()> {
        self.segment.grow_to(frames)
    }

    /// Gives the page table the buckets for the frames that there are, with `lock` to take each
    /// partition by its index. Until that succeeds its chains are only longer.
    pub fn widen_table<'l, E>(
        &mut self,
        lock: impl Fn(usize) -> Result<LockGuard<'l>, E>,
    ) -> Result<(), E> {
        let buckets = Geometry::buckets_for(self.segment.pool().headers());
        self.segment.table().widen(buckets, lock)
    }

    /// Keeps new pages out of the frames from `first` on.
    pub fn bar_from(&mut self, first: usize) -> Barred<'_> {
        let pool = self.segment.pool();
        assert!((1..=pool.frames()).contains(&first));
        pool.extents.frames.store(first as u32, Release);
        crash_point!("resize.barred");
        Barred {
            segment: self.segment,
            first,
            is_empty: vec![false; pool.reach() - first],
        }
    }
}

impl Segment {
    /// The caller holds the pool's lock, or is alone.
    pub(crate) fn grow_to(&self, frames: usize) -> io::Result<()> {
        let (pool, extents) = (self.pool(), &self.pool().extents);
        let before = pool.frames();
        assert!((before..=self.geometry().max_frames).contains(&frames));
        if frames > pool.headers() {
            self.provide_rows_for(frames)?;
            extents.headers.store(frames as u32, SeqCst);
        }
        // First, so that whatever memory we get can be found if we die.
        extents.reach.fetch_max(frames as u32, Release);
        self.memory()
            .provide_huge(self.page_bytes(before..frames))?;
        crash_point!("resize.provided");
        extents.frames.store(frames as u32, Release);
        self.head().clock.move_back_to(before as u64);
        Ok(())
    }

    fn page_bytes(&self, frames: Range<usize>) -> Range<usize> {
        let start = self.offset_of(self.page(FrameId::new(0)).as_ptr().cast());
        start + frames.start * PAGE_SIZE..start + frames.end * PAGE_SIZE
    }
}

/// The frames past the bar, and which of them are known to be empty.
#[derive(Debug)]
#[must_use]
pub struct Barred<'r> {
    segment: &'r Segment,
    first: usize,
    is_empty: Vec<bool>,
}

impl Barred<'_> {
    /// The frames that have yet to be [retired](Self::retire).
    pub fn left(&self) -> Vec<FrameId> {
        let frames = (self.first..).zip(&self.is_empty);
        let left = frames.filter(|(_, is_empty)| !**is_empty);
        left.map(|(index, _)| FrameId::new(index)).collect()
    }

    /// Lets go of a frame that has no tag. Its next owner sees the bar, so it stays empty.
    pub fn retire(&mut self, frame: OwnedFrame<'_>) {
        assert_eq!(frame.header().tag(), Tag::NONE);
        frame.set_usage(0);
        self.is_empty[frame.id().index() - self.first] = true;
    }

    /// Gives back the memory of the frames that have been retired.
    pub fn release(self) {
        let (segment, mut start) = (self.segment, self.first);
        let mut reach = self.first;
        for alike in self.is_empty.chunk_by(PartialEq::eq) {
            let frames = start..start + alike.len();
            start = frames.end;
            if !alike[0] {
                reach = frames.end;
                continue;
            }
            let first = segment.page(FrameId::new(frames.start)).as_ptr().cast();
            let bytes = segment.page_bytes(frames);
            sync::note_write(std::ptr::slice_from_raw_parts(first, bytes.len()));
            // SAFETY: these frames are empty, and get no page while the bar stands (rule 7).
            unsafe { segment.memory().release(bytes) };
            crash_point!("resize.released");
        }
        segment.pool().extents.reach.store(reach as u32, Release);
    }
}
