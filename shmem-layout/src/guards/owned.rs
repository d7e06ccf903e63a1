//! Having a frame alone (rule 1).

use std::ops::Deref;

use crate::frame::Pending;
use crate::{Frame, FrameId, LockGuard, Page, Segment, SlotId, Sweep, Tag};

/// A frame that names us as its owner. No new reader gets in, but earlier ones may still be there.
#[derive(Debug)]
#[must_use]
pub struct ClaimedFrame<'s> {
    pub(super) segment: &'s Segment,
    pub(super) id: FrameId,
}

impl<'s> ClaimedFrame<'s> {
    /// Claims the frame and counts a use up to `usage_max`, or names its owner. The caller then
    /// confirms the tag.
    #[inline]
    pub fn try_claim(
        segment: &'s Segment,
        id: FrameId,
        me: SlotId,
        usage_max: u32,
    ) -> Result<Self, SlotId> {
        segment.frame(id).try_claim(me, usage_max)?;
        Ok(Self { segment, id })
    }

    /// Which frame it is.
    #[inline]
    pub fn id(&self) -> FrameId {
        self.id
    }

    /// The frame's header.
    #[inline]
    pub fn header(&self) -> &'s Frame {
        self.segment.frame(self.id)
    }

    /// Whether any slot still reads the page.
    #[inline]
    pub fn has_readers(&self) -> bool {
        let header = self.header();
        // Whoever shares an invalid frame lets go without looking at its bytes.
        header.state().is_valid() && header.has_readers(self.id, self.segment.shares())
    }

    /// The frame with its bytes, unless somebody still reads it.
    #[inline(always)]
    pub fn try_own(self) -> Result<OwnedFrame<'s>, Self> {
        if self.has_readers() {
            Err(self)
        } else {
            Ok(OwnedFrame(self))
        }
    }

    /// Stays the owner, on behalf of another guard.
    #[inline]
    pub(super) fn hand_over(self, to: &Segment) -> FrameId {
        assert!(std::ptr::eq(self.segment.head(), to.head()));
        std::mem::ManuallyDrop::new(self).id
    }
}

impl Drop for ClaimedFrame<'_> {
    #[inline]
    fn drop(&mut self) {
        self.header().release();
    }
}

/// A frame that we own and that nobody reads.
#[derive(Debug)]
#[must_use]
pub struct OwnedFrame<'s>(pub(super) ClaimedFrame<'s>);

impl<'s> Deref for OwnedFrame<'s> {
    type Target = ClaimedFrame<'s>;

    #[inline]
    fn deref(&self) -> &ClaimedFrame<'s> {
        &self.0
    }
}

impl<'s> From<OwnedFrame<'s>> for ClaimedFrame<'s> {
    #[inline]
    fn from(owned: OwnedFrame<'s>) -> Self {
        owned.0
    }
}

impl<'s> OwnedFrame<'s> {
    /// Passes the clock hand over a frame. One that a shrink has barred counts as in use.
    pub fn sweep(segment: &'s Segment, id: FrameId, me: SlotId) -> Sweep<Self> {
        Self::after(segment.frame(id).sweep(me), segment, id)
    }

    /// Examines a frame without ageing it. A usage count up to `cold` is as good as none.
    pub fn sweep_if_cold(segment: &'s Segment, id: FrameId, me: SlotId, cold: u32) -> Sweep<Self> {
        Self::after(segment.frame(id).sweep_if_cold(me, cold), segment, id)
    }

    fn after(sweep: Sweep, segment: &'s Segment, id: FrameId) -> Sweep<Self> {
        match sweep {
            Sweep::Claimed(()) => ClaimedFrame { segment, id }
                .try_own()
                .ok()
                .filter(|_| segment.pool().admits(id))
                .map_or(Sweep::InUse, Sweep::Claimed),
            Sweep::Dirty => Sweep::Dirty,
            Sweep::Aged => Sweep::Aged,
            Sweep::InUse => Sweep::InUse,
        }
    }

    /// The frame's bytes.
    #[inline]
    pub fn page(&self) -> &Page {
        // SAFETY: only the owner changes them (rule 1), and it would need `&mut self`.
        unsafe { self.segment.page_ref(self.id.index()) }
    }

    /// The frame's bytes, to fill. A page that is valid changes only through a [`crate::HeldPage`],
    /// or in recovery, where a death ends the run.
    #[inline]
    pub fn page_mut(&mut self) -> &mut Page {
        // SAFETY: we own the frame, and its readers have gone (rule 1).
        unsafe { self.0.segment.page_mut(self.id.index()) }
    }

    /// Sets the usage count.
    pub fn set_usage(&self, usage: u32) {
        self.header().set_usage(usage);
    }

    /// Declares that the frame holds its page, as of `lsn`.
    pub fn validate(&mut self, lsn: u64) {
        assert_ne!(self.header().tag(), Tag::NONE);
        self.header().validate(lsn, 0);
    }

    /// Has the page written back, although no change holds it.
    pub fn mark_dirty(&mut self) {
        self.header().set_pending(Pending::Change);
    }

    /// Has the reaper forget the page if we die with a record logged.
    pub fn mark_for_removal(&mut self) {
        self.header().set_pending(Pending::Removal);
    }

    /// Forgets the page but keeps the tag. Nobody may be writing it.
    pub fn invalidate(&mut self) {
        self.header().invalidate();
    }

    /// Gives this empty frame `tag`, or names the frame that has it already (rule 3).
    pub fn set_tag(&mut self, tag: Tag, partition: &LockGuard<'_>) -> Result<(), FrameId> {
        let table = self.segment.table();
        partition.assert_is(&table.partitions[table.partition_of(tag)].lock);
        assert_eq!(self.header().tag(), Tag::NONE);
        table.insert(self.id, tag)
    }

    /// Takes away the frame's tag and its page (rule 3).
    pub fn clear_tag(&mut self, partition: &LockGuard<'_>) {
        let table = self.segment.table();
        partition.assert_is(&table.partitions[table.partition_of(self.header().tag())].lock);
        table.remove(self.id);
    }
}
