//! Reading a frame (rule 2).

use std::cell::Cell;

use super::{ClaimedFrame, OwnedFrame};
use crate::shares::COPY_CELL;
use crate::{Frame, FrameId, Page, SHARE_CELLS, Segment, Shares, SlotId, Tag, fork};

const _: () = assert!(SHARE_CELLS <= u64::BITS as usize);
const ALL_CELLS: u64 = u64::MAX >> (u64::BITS as usize - SHARE_CELLS) & !(1 << COPY_CELL);

/// A slot has no cell left for another read guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyGuards;

/// The private side of a slot's [`Shares`]: which cells its read guards use.
#[derive(Debug)]
pub struct ReadGuards {
    segment: Segment,
    me: SlotId,
    generation: u32,
    /// A bit for each cell that no guard uses.
    free_cells: Cell<u64>,
    /// For each cell, how many guards use it beyond the first.
    extra_guards: [Cell<u16>; SHARE_CELLS],
}

impl ReadGuards {
    /// The guards of slot `me`, which has none yet.
    pub fn new(segment: Segment, me: SlotId) -> Self {
        Self {
            segment,
            me,
            generation: fork::generation(),
            free_cells: Cell::new(ALL_CELLS),
            extra_guards: std::array::from_fn(|_| Cell::new(0)),
        }
    }

    #[inline(always)]
    fn shares(&self) -> &Shares {
        &self.segment.shares()[self.me.index()]
    }

    #[inline(always)]
    fn is_inherited(&self) -> bool {
        fork::generation() != self.generation
    }

    /// Whether no guard lives.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free_cells.get() == ALL_CELLS
    }

    /// Whether every cell is in use.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.free_cells.get() == 0
    }

    /// Shares frame `id` and counts a use up to `usage_max`, if it holds the page `tag`, has no
    /// owner, and we have a cell for it.
    #[inline(always)]
    pub fn try_share(&self, id: FrameId, tag: Tag, usage_max: u32) -> Option<SharedFrame<'_>> {
        if self.is_full() {
            return None;
        }
        // Looked up before the share, whose barrier would make the compiler do it again.
        let (header, shares) = (self.segment.frame(id), self.shares());
        let cell = self.free_cells.get().trailing_zeros();
        let state = header.try_share(id, self.me, shares, cell as usize)?;
        if !state.is_valid() || !header.tag.is(tag) {
            header.unshare(shares, cell as usize);
            return None;
        }
        if state.usage() < usage_max {
            header.touch(usage_max);
        }
        self.take(cell);
        Some(SharedFrame {
            guards: self,
            header,
            shares,
            id,
            cell,
        })
    }

    /// Turns a claim on a valid page into a share, with no moment between. A cell must be free.
    pub fn downgrade(&self, claimed: ClaimedFrame<'_>) -> SharedFrame<'_> {
        assert!(!self.is_full() && claimed.header().state().is_valid());
        let (id, cell) = (
            claimed.hand_over(&self.segment),
            self.free_cells.get().trailing_zeros(),
        );
        self.segment
            .frame(id)
            .downgrade(id, self.me, self.shares(), cell as usize);
        self.take(cell);
        self.guard(cell, id)
    }

    #[inline(always)]
    fn take(&self, cell: u32) {
        self.free_cells.update(|free| free & !(1 << cell));
    }

    #[inline(always)]
    fn guard(&self, cell: u32, id: FrameId) -> SharedFrame<'_> {
        SharedFrame {
            guards: self,
            header: self.segment.frame(id),
            shares: self.shares(),
            id,
            cell,
        }
    }

    #[inline]
    fn find(&self, tag: Tag) -> Option<(usize, FrameId)> {
        if self.is_empty() {
            return None;
        }
        let is_it = |&(cell, id): &_| cell != COPY_CELL && self.segment.frame(id).tag.is(tag);
        self.shares().held().find(is_it)
    }

    /// Whether `shared` is one of these guards.
    pub fn has(&self, shared: &SharedFrame<'_>) -> bool {
        std::ptr::eq(shared.guards, self)
    }

    /// Turns a share into ownership, with no moment between, if it is one of ours and the only one.
    pub fn try_upgrade<'g>(
        &'g self,
        shared: SharedFrame<'g>,
    ) -> Result<OwnedFrame<'g>, SharedFrame<'g>> {
        let (segment, id) = (&self.segment, shared.id);
        let has_company = || {
            let mut others = segment.used_slots().filter(|&(slot, _)| slot != self.me);
            others.any(|(slot, _)| segment.shares()[slot.index()].cell_of(id).is_some())
        };
        let is_only_guard = self.has(&shared)
            && self.shares().held().filter(|&(_, held)| held == id).count() == 1
            && self.extra_guards[shared.cell as usize].get() == 0;
        // The first look spares the readers a claim that would fail.
        let claimed = (is_only_guard && !has_company())
            .then(|| ClaimedFrame::try_claim(segment, id, self.me, 0).ok());
        match claimed.flatten().filter(|_| !has_company()) {
            Some(claimed) => {
                drop(shared);
                Ok(OwnedFrame(claimed))
            }
            None => Err(shared),
        }
    }

    /// Whether a guard holds the page `tag`.
    #[inline]
    pub fn holds(&self, tag: Tag) -> bool {
        self.find(tag).is_some()
    }

    /// Another guard on a page that we share already. An owner who waits for the first guard does
    /// not hold this one up.
    pub fn share_again(&self, tag: Tag) -> Result<Option<SharedFrame<'_>>, TooManyGuards> {
        let Some((cell, id)) = self.find(tag) else {
            return Ok(None);
        };
        let extra = &self.extra_guards[cell];
        extra.set(extra.get().checked_add(1).ok_or(TooManyGuards)?);
        Ok(Some(self.guard(cell as u32, id)))
    }
}

impl Drop for ReadGuards {
    /// Gives up the shares of guards that were leaked with `mem::forget`.
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.shares().clear(self.segment.table().frames);
        }
    }
}

/// A page that keeps its tag and its bytes until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct SharedFrame<'g> {
    guards: &'g ReadGuards,
    header: &'g Frame,
    shares: &'g Shares,
    id: FrameId,
    cell: u32,
}

impl SharedFrame<'_> {
    /// The frame's header.
    #[inline(always)]
    pub fn header(&self) -> &Frame {
        self.header
    }

    /// The page's bytes.
    #[inline(always)]
    pub fn page(&self) -> &Page {
        // SAFETY: we have the frame's header. A share bars owners in every process (rule 2), and a
        // forked child has a private copy in the page's place.
        unsafe { self.guards.segment.frame_page_ref(self.id) }
    }
}

impl Drop for SharedFrame<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let guards = self.guards;
        let extra = &guards.extra_guards[self.cell as usize % SHARE_CELLS];
        if extra.get() > 0 {
            extra.update(|count| count - 1);
        } else if !guards.is_inherited() {
            self.header.unshare(self.shares, self.cell as usize);
            guards.free_cells.update(|free| free | 1 << self.cell);
        }
    }
}
