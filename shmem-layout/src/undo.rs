//! Before-images, kept where a reaper can find them (rule 5).
//!
//! The undo is a stack of bytes over the slot's own pages and then over frames that it borrows.
//! Each entry is the old bytes followed by a trailer, and one store of `top` pushes or pops it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, Row, Shared, in_program_order};
use crate::{FrameId, PAGE_SIZE, Page, Segment};

/// How many pages of undo each slot has of its own.
pub(crate) const UNDO_PAGES: usize = 2;
/// The most frames that one change can borrow.
const MAX_BORROWED: usize = 1024;

/// The most pages in one change. Each takes less than twice its size in undo.
pub const MAX_CHANGE_PAGES: usize = 448;

const _: () = assert!(2 * MAX_CHANGE_PAGES <= UNDO_PAGES + MAX_BORROWED);

/// The frame (4 bytes), the offset (2) and the length (2).
const TRAILER: usize = 8;

/// One slot's undo.
#[derive(Debug, Shared)]
#[repr(C)]
pub(crate) struct Undo {
    top: AtomicU32,
    borrowed_count: AtomicU32,
    /// The first of the slot's own pages, or zero until the tenant has adopted them.
    home: AtomicU32,
    borrowed: Row<AtomicU32, MAX_BORROWED>,
}

impl Undo {
    /// The room that an entry takes beyond its bytes.
    pub const OVERHEAD: usize = TRAILER;

    /// Takes charge of the undo, and says where the slot's own [`UNDO_PAGES`] are.
    pub fn adopt(&self, home: usize) {
        let before = self.home.swap(home as u32, Relaxed);
        assert!(before == 0, "a slot has one change at a time");
    }

    /// Leaves the undo to the slot's next tenant.
    pub fn disown(&self) {
        self.home.store(0, Release);
    }

    /// Whether `len` more bytes can be saved without another frame.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        let pages = UNDO_PAGES + self.borrowed_count.load(Relaxed) as usize;
        self.top.load(Relaxed) as usize + len + TRAILER <= pages * PAGE_SIZE
    }

    /// Adds room. The slot owns `frame`, which has no tag, until after [`Undo::clear`].
    pub fn borrow(&self, frame: FrameId) {
        let count = self.borrowed_count.load(Relaxed);
        self.borrowed[count as usize].store(frame.index() as u32, Relaxed);
        self.borrowed_count.store(count + 1, Release);
    }

    /// Calls `piece(page, offset, part of 0..len)` for the stack's bytes at `at..at + len`.
    #[inline]
    fn pieces(&self, at: usize, len: usize, mut piece: impl FnMut(usize, usize, Range<usize>)) {
        let mut done = 0;
        while done < len {
            let (nth, offset) = ((at + done) / PAGE_SIZE, (at + done) % PAGE_SIZE);
            let page = match nth.checked_sub(UNDO_PAGES) {
                None => self.home.load(Relaxed) as usize + nth,
                Some(nth) => self.borrowed[nth].load(Relaxed) as usize,
            };
            let end = len.min(done + PAGE_SIZE - offset);
            piece(page, offset, done..end);
            done = end;
        }
    }

    /// Saves `before`, the bytes at `offset` of `frame`, which the caller may then change.
    ///
    /// # Safety
    /// The caller has adopted the undo.
    #[inline]
    pub unsafe fn save(&self, segment: &Segment, frame: FrameId, offset: usize, before: &[u8]) {
        assert!(self.has_room(before.len()));
        let trailer = frame.index() as u64 | (offset as u64) << 32 | (before.len() as u64) << 48;
        let mut top = self.top.load(Relaxed) as usize;
        for bytes in [before, &trailer.to_le_bytes()] {
            // SAFETY: the undo's pages are the caller's (rule 5).
            self.pieces(top, bytes.len(), |page, at, part| unsafe {
                segment.page_mut(page)[at..][..part.len()].copy_from_slice(&bytes[part])
            });
            top += bytes.len();
        }
        crash_point!("undo.copied");
        self.top.store(top as u32, Release);
        in_program_order();
    }

    /// Fills `into` with the stack's bytes from `from` on.
    ///
    /// # Safety
    /// The caller is the slot or its reaper.
    unsafe fn fetch(&self, segment: &Segment, from: usize, into: &mut [u8]) {
        // SAFETY: the undo's pages are the caller's (rule 5).
        self.pieces(from, into.len(), |page, at, part| unsafe {
            into[part.clone()].copy_from_slice(&segment.page_ref(page)[at..][..part.len()])
        });
    }

    /// The entries, newest first: each one's frame, its bytes in that page, and its start in the stack.
    ///
    /// # Safety
    /// The caller is the slot or its reaper.
    unsafe fn entries(
        &self,
        segment: &Segment,
    ) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        let mut top = self.top.load(Acquire) as usize;
        std::iter::from_fn(move || {
            let mut trailer = [0; TRAILER];
            // SAFETY: the caller's promise.
            unsafe { self.fetch(segment, top.checked_sub(TRAILER)?, &mut trailer) };
            let trailer = u64::from_le_bytes(trailer);
            let (offset, len) = ((trailer >> 32) as u16 as usize, (trailer >> 48) as usize);
            top -= TRAILER + len;
            Some((trailer as u32 as usize, offset..offset + len, top))
        })
    }

    /// Puts every before-image back, newest first. Can be killed and run again.
    ///
    /// # Safety
    /// The caller is the slot or its reaper, and the slot still owns the frames.
    pub unsafe fn roll_back(&self, segment: &Segment) {
        // SAFETY: the caller's promise.
        for (frame, bytes, start) in unsafe { self.entries(segment) } {
            // SAFETY: the slot owns the frame, and had waited out its readers (rule 1).
            unsafe { self.fetch(segment, start, &mut segment.page_mut(frame)[bytes]) };
            crash_point!("undo.restored");
            self.top.store(start as u32, Release);
            in_program_order();
        }
    }

    /// Puts the before-images of `frame` into a `copy` of its page.
    ///
    /// # Safety
    /// The caller is the slot.
    pub unsafe fn roll_back_copy(&self, segment: &Segment, frame: FrameId, copy: &mut Page) {
        // SAFETY: the caller's promise.
        unsafe {
            for (_, bytes, start) in self
                .entries(segment)
                .filter(|entry| entry.0 == frame.index())
            {
                self.fetch(segment, start, &mut copy[bytes]);
            }
        }
    }

    /// Forgets the before-images and the borrowed frames.
    #[inline]
    pub fn clear(&self) {
        self.top.store(0, Release);
        self.borrowed_count.store(0, Release);
    }
}
