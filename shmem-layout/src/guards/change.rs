//! The frames of an open change. Their bytes can be changed only once their before-images are
//! where a reaper finds them (rule 5).

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;

use super::OwnedFrame;
use crate::frame::Pending;
use crate::undo::Undo;
use crate::{Frame, FrameId, PAGE_SIZE, Page, Segment, Slot, SlotId, Tag, fork};

/// A page in a change.
#[derive(Debug)]
struct Held<N> {
    id: FrameId,
    /// The undo that the page has taken. `None` if it needs no more, being new or saved whole.
    undo_bytes: Option<u16>,
    notes: N,
}

/// A slot's one change, with notes of type `N` on each page. It keeps its buffers from one change
/// to the next.
#[derive(Debug)]
pub struct ChangeState<N> {
    segment: Segment,
    me: SlotId,
    generation: u32,
    is_open: Cell<bool>,
    /// `None` where a page has been released early.
    pages: RefCell<Vec<Option<Held<N>>>>,
    released: Cell<usize>,
    /// Frames that hold undo.
    borrowed: RefCell<Vec<FrameId>>,
}

impl<N> ChangeState<N> {
    /// Takes charge of the undo of slot `me`.
    pub fn new(segment: Segment, me: SlotId) -> Self {
        segment.slot(me).undo.adopt(segment.undo_home(me));
        Self {
            segment,
            me,
            generation: fork::generation(),
            is_open: Cell::new(false),
            pages: RefCell::default(),
            released: Cell::new(0),
            borrowed: RefCell::default(),
        }
    }

    #[inline]
    fn slot(&self) -> &Slot {
        self.segment.slot(self.me)
    }

    /// Opens a change, unless one is open or has been leaked.
    #[inline]
    pub fn begin(&self) -> Option<HeldFrames<'_, N>> {
        (!self.is_open.replace(true)).then(|| {
            self.slot().set_changing(true);
            HeldFrames(self)
        })
    }

    /// Applies the change if its record is in the log and undoes it if not, as a reaper would.
    #[inline]
    fn close(&self) {
        if fork::generation() != self.generation {
            return;
        }
        let (segment, slot) = (&self.segment, self.slot());
        let (mut pages, mut borrowed) = (self.pages.borrow_mut(), self.borrowed.borrow_mut());
        let frames = pages.iter().flatten().map(|page| page.id);
        // SAFETY: we are the slot and own these frames, and every handle on them has gone.
        unsafe { segment.conclude_change(slot, frames.chain(borrowed.iter().copied())) };
        pages.clear();
        borrowed.clear();
        slot.finish_record();
        slot.set_changing(false);
        self.released.set(0);
        self.is_open.set(false);
    }
}

impl<N> Drop for ChangeState<N> {
    /// Rolls back a change that was leaked with `mem::forget`.
    fn drop(&mut self) {
        if self.is_open.get() {
            self.close();
        }
    }
}

/// An open change. Dropping it releases its frames: with the change applied if the slot has logged
/// a record meanwhile, and undone if not.
#[derive(Debug)]
#[must_use]
pub struct HeldFrames<'c, N>(&'c ChangeState<N>);

impl<N> HeldFrames<'_, N> {
    /// How many pages it holds.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.pages.borrow().len() - self.0.released.get()
    }

    /// Adds a page. An invalid one needs no undo, since it is forgotten unless the change is logged.
    #[inline(always)]
    pub fn hold(&self, frame: OwnedFrame<'_>, notes: N) -> HeldPage<'_, N> {
        let state = self.0;
        let undo_bytes = frame.header().state().is_valid().then_some(0);
        let (id, mut pages) = (frame.0.hand_over(&state.segment), state.pages.borrow_mut());
        let vacated = (state.released.get() > 0).then(|| pages.iter().position(Option::is_none));
        let page = Some(Held {
            id,
            undo_bytes,
            notes,
        });
        let place = match vacated.flatten() {
            Some(place) => {
                state.released.update(|released| released - 1);
                pages[place] = page;
                place
            }
            None => {
                pages.push(page);
                pages.len() - 1
            }
        };
        HeldPage {
            state,
            id,
            place,
            undo_bytes,
        }
    }

    /// Whether it holds the page `tag`.
    pub fn holds(&self, tag: Tag) -> bool {
        let pages = self.0.pages.borrow();
        (pages.iter().flatten()).any(|page| self.0.segment.frame(page.id).tag() == tag)
    }

    /// Another handle on the page `tag`, if it holds that. `&mut self` proves that the first has gone.
    pub fn again(&mut self, tag: Tag) -> Option<HeldPage<'_, N>> {
        let state = self.0;
        let pages = state.pages.borrow();
        pages.iter().enumerate().find_map(|(place, page)| {
            let &Held { id, undo_bytes, .. } = page.as_ref()?;
            (state.segment.frame(id).tag() == tag).then_some(HeldPage {
                state,
                id,
                place,
                undo_bytes,
            })
        })
    }

    /// Whether `page` is one of this change's.
    #[inline]
    pub fn has(&self, page: &HeldPage<'_, N>) -> bool {
        std::ptr::eq(self.0, page.state)
    }

    /// Marks as dirty the pages whose notes say that they `changed`, and has the next record stamp
    /// them. This comes before the record, so that no checkpoint can pass them by.
    #[inline]
    pub fn mark_changed(&mut self, changed: impl Fn(&N) -> bool) -> bool {
        let mut any = false;
        for Held { id, notes, .. } in self.0.pages.borrow().iter().flatten() {
            if changed(notes) {
                self.0.segment.frame(*id).set_pending(Pending::Change);
                any = true;
            }
        }
        any
    }

    /// Shows each page to `visit`, until that fails.
    #[inline]
    pub fn try_for_each<E>(
        &mut self,
        mut visit: impl FnMut(&Frame, &Page, &N) -> Result<(), E>,
    ) -> Result<(), E> {
        let segment = &self.0.segment;
        for Held { id, notes, .. } in self.0.pages.borrow().iter().flatten() {
            // SAFETY: we own the frame, and `&mut self` proves that no handle can change it.
            let page = unsafe { segment.page_ref(id.index()) };
            visit(segment.frame(*id), page, notes)?;
        }
        Ok(())
    }

    /// Shows each page to `visit`, with a way to copy it as it was before the change.
    pub fn for_each_as_it_was(
        &mut self,
        mut visit: impl FnMut(&Frame, &Page, &N, &dyn Fn(&mut Page)),
    ) {
        let (segment, undo) = (&self.0.segment, &self.0.slot().undo);
        for Held { id, notes, .. } in self.0.pages.borrow().iter().flatten() {
            // SAFETY: we own the frame, and `&mut self` proves that no handle can change it.
            let page = unsafe { segment.page_ref(id.index()) };
            visit(segment.frame(*id), page, notes, &|copy| {
                *copy = *page;
                // SAFETY: the `ChangeState` has adopted the slot's undo.
                unsafe { undo.roll_back_copy(segment, *id, copy) };
            });
        }
    }
}

impl<N> Drop for HeldFrames<'_, N> {
    #[inline]
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The one handle on a page of a change. The change holds the frame, so dropping this does nothing.
#[derive(Debug)]
pub struct HeldPage<'h, N> {
    state: &'h ChangeState<N>,
    id: FrameId,
    place: usize,
    /// A copy of the change's count, where an edit finds it.
    undo_bytes: Option<u16>,
}

impl<N> HeldPage<'_, N> {
    /// The frame's header.
    #[inline]
    pub fn header(&self) -> &Frame {
        self.state.segment.frame(self.id)
    }

    /// The page's bytes.
    #[inline]
    pub fn page(&self) -> &Page {
        // SAFETY: the change owns the frame (rule 1), and only this handle can change it.
        unsafe { self.state.segment.page_ref(self.id.index()) }
    }

    /// The notes on this page.
    #[inline]
    pub fn notes(&self) -> RefMut<'_, N> {
        RefMut::map(self.held(), |held| &mut held.notes)
    }

    #[inline]
    fn held(&self) -> RefMut<'_, Held<N>> {
        RefMut::map(self.state.pages.borrow_mut(), |pages| {
            pages[self.place].as_mut().expect("a handle's page is held")
        })
    }

    /// What must be saved before `len` more bytes change. Once a page has taken as much undo as
    /// its own size it is saved whole and never again, which bounds the undo of a change.
    #[inline]
    fn undo_for(&self, range: Range<usize>) -> Option<(Range<usize>, Option<u16>)> {
        let total = usize::from(self.undo_bytes?) + range.len() + Undo::OVERHEAD;
        Some(match total + 2 * Undo::OVERHEAD < PAGE_SIZE {
            true => (range, Some(total as u16)),
            false => (0..PAGE_SIZE, None),
        })
    }

    /// Whether the undo needs [more room](Self::add_undo_room) before `range` can change.
    #[inline]
    pub fn needs_undo_room(&self, range: Range<usize>) -> bool {
        self.undo_for(range)
            .is_some_and(|(saved, _)| !self.state.slot().undo.has_room(saved.len()))
    }

    /// Lends an empty frame to the undo until the change ends.
    pub fn add_undo_room(&self, frame: OwnedFrame<'_>) {
        assert_eq!(frame.header().tag(), Tag::NONE);
        frame.set_usage(0);
        let id = frame.0.hand_over(&self.state.segment);
        self.state.borrowed.borrow_mut().push(id);
        self.state.slot().undo.borrow(id);
        crash_point!("change.undo_borrowed");
    }

    #[inline(always)]
    fn save(&mut self, range: Range<usize>) -> &mut Page {
        let segment = &self.state.segment;
        if let Some((saved, total)) = self.undo_for(range) {
            // SAFETY: the `ChangeState` has adopted the slot's undo.
            unsafe {
                self.state
                    .slot()
                    .undo
                    .save(segment, self.id, saved.start, &self.page()[saved])
            };
            self.undo_bytes = total;
            self.held().undo_bytes = total;
        }
        // SAFETY: the change owns the frame, its readers have gone (rule 1), and this is the one
        // handle on it.
        unsafe { segment.page_mut(self.id.index()) }
    }

    /// Saves the before-image of `range`, and lends it out to be changed.
    #[inline(always)]
    pub fn edit(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.save(range.clone())[range]
    }

    /// Saves the before-image of the bytes at `to`, and copies `from` over them.
    #[inline]
    pub fn copy_within(&mut self, from: Range<usize>, to: usize) {
        self.save(to..to + from.len()).copy_within(from, to);
    }

    /// Lets go of a page that has not been edited.
    pub fn release(self) {
        assert_eq!(self.undo_bytes, Some(0), "an edited page is released early");
        self.state.pages.borrow_mut()[self.place] = None;
        self.state.released.update(|released| released + 1);
        self.header().release();
    }
}
