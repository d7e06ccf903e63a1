//! The frames of one read or write. These guards keep the segment mapped, so they can go with
//! their I/O into a queue.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::{ClaimedFrame, OwnedFrame};
use crate::shares::COPY_CELL;
use crate::{Frame, FrameId, Page, Segment, SlotId, Tag};

/// The owned frames that one read of consecutive pages fills.
#[derive(Debug)]
#[must_use]
pub struct FrameRead {
    segment: Segment,
    /// `None` stands for a page that is read and thrown away.
    frames: Vec<Option<FrameId>>,
}

impl FrameRead {
    /// Takes over the frames, which are invalid.
    pub fn new<'s>(
        segment: &Segment,
        frames: impl Iterator<Item = Option<OwnedFrame<'s>>>,
    ) -> Self {
        let take = |frame: OwnedFrame<'_>| {
            assert!(!frame.header().state().is_valid());
            frame.0.hand_over(segment)
        };
        Self {
            segment: segment.clone(),
            frames: frames.map(|frame| frame.map(take)).collect(),
        }
    }

    /// Where each page goes. The addresses are distinct, and nobody else uses them while `self` lives.
    pub fn targets(&mut self) -> Vec<Option<NonNull<Page>>> {
        let target = |id: FrameId| {
            // SAFETY: we own the frame, and nobody reads an invalid one (rule 1).
            NonNull::from(unsafe { self.segment.page_mut(id.index()) })
        };
        self.frames.iter().map(|frame| frame.map(target)).collect()
    }

    /// Gives the frames back, each with its place in the read.
    pub fn frames(&mut self) -> impl Iterator<Item = (usize, OwnedFrame<'_>)> {
        let segment = &self.segment;
        let places = self.frames.iter_mut().enumerate();
        places.filter_map(move |(place, id)| {
            Some((
                place,
                OwnedFrame(ClaimedFrame {
                    segment,
                    id: id.take()?,
                }),
            ))
        })
    }
}

impl Drop for FrameRead {
    fn drop(&mut self) {
        self.frames().for_each(drop);
    }
}

/// What is known of a page that has been copied for a write.
#[derive(Clone, Copy, Debug)]
pub struct Captured {
    /// The end of the last record that changed it.
    pub lsn: u64,
    /// The sum of its words as last committed, if that is known.
    pub sum: Option<u64>,
    /// Whether it had to be written.
    pub was_dirty: bool,
}

/// Consecutive pages whose frames name us as their writer, which keeps them from eviction but not
/// from change. Dropping it leaves them dirty.
#[derive(Debug)]
#[must_use]
pub struct FrameWrite {
    segment: Segment,
    me: SlotId,
    first: Tag,
    frames: VecDeque<FrameId>,
}

impl FrameWrite {
    /// A write by slot `me`, of no pages yet.
    pub fn new(segment: &Segment, me: SlotId) -> Self {
        Self {
            segment: segment.clone(),
            me,
            first: Tag::NONE,
            frames: VecDeque::new(),
        }
    }

    /// How many pages it has.
    pub fn pages(&self) -> usize {
        self.frames.len()
    }

    /// Adds the page `tag` at either end, and copies it. Gives nothing unless frame `id` holds that
    /// page, with an LSN up to `lsn_max`, and has no owner or writer. A clean page must also
    /// satisfy `may_rewrite`.
    ///
    /// The holder of the pool's lock has no change open, and may capture a frame that it has as an
    /// [`OwnedFrame`]. A busy page could otherwise be dirty again each time that it is to leave.
    pub fn capture(
        &mut self,
        id: FrameId,
        tag: Tag,
        lsn_max: u64,
        may_rewrite: impl FnOnce(&Frame, &Page) -> bool,
        copy: &mut Page,
    ) -> Option<Captured> {
        let is_first = self.frames.is_empty() || self.first.distance_from(tag) == Some(1);
        assert!(is_first || tag.distance_from(self.first) == Some(self.frames.len() as u32));

        let (header, shares) = (
            self.segment.frame(id),
            &self.segment.shares()[self.me.index()],
        );
        let is_ours = || {
            header.state().owner() == Some(self.me)
                && self.segment.pool().lock.owner() == Some(self.me)
        };
        let shared = header.try_share(id, self.me, shares, COPY_CELL);
        let state = shared.or_else(|| is_ours().then(|| header.state()))?;
        let (lsn, sum) = (header.lsn(), header.sum());
        let is_wanted = state.is_valid() && header.tag.is(tag) && lsn <= lsn_max;
        let was_dirty = is_wanted.then(|| {
            // SAFETY: we share or own the frame, so its bytes do not change (rules 1 and 2).
            let page = unsafe { self.segment.page_ref(id.index()) };
            let even_if_clean = !state.is_dirty() && may_rewrite(header, page);
            let was_dirty = header.begin_write(self.me, even_if_clean)?;
            crash_point!("writeback.capturing");
            copy.copy_from_slice(page);
            Some(was_dirty)
        });
        header.unshare(shares, COPY_CELL);
        let was_dirty = was_dirty??;
        if is_first {
            self.first = tag;
            self.frames.push_front(id);
        } else {
            self.frames.push_back(id);
        }
        Some(Captured {
            lsn,
            sum,
            was_dirty,
        })
    }

    /// Lets go of the frames. The first `written` are clean, unless they have changed since their copy.
    pub fn finish(mut self, written: usize) {
        self.end(written);
    }

    fn end(&mut self, written: usize) {
        for (place, id) in self.frames.drain(..).enumerate() {
            self.segment.frame(id).end_write(place < written);
            crash_point!("writeback.page_ended");
        }
    }
}

impl Drop for FrameWrite {
    fn drop(&mut self) {
        self.end(0);
    }
}
