//! Before-images, kept where a reaper can find them (rule 5).
//!
//! The undo is a stack of bytes over the slot's own pages and then over frames that it borrows.
//! Each entry is the old bytes followed by a trailer, and one store of `top` pushes or pops it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, Row, Shared, in_program_order, row_length};
use crate::{FrameId, PAGE_SIZE};

/// How many pages of undo each slot has of its own.
pub const UNDO_PAGES: usize = 2;
const MAX_BORROWED: usize = row_length(1024, 1);
/// The frame (4 bytes), the offset (2) and the length (2).
const TRAILER: usize = 8;

/// The bytes of the frames, followed by those of the slots' own undo pages.
pub trait PageMemory {
    /// Copies out of a page.
    ///
    /// # Safety
    /// Nobody may be changing those bytes.
    unsafe fn read(&self, page: usize, offset: usize, into: &mut [u8]);

    /// Copies into a page.
    ///
    /// # Safety
    /// Nobody else may be using those bytes.
    unsafe fn write(&self, page: usize, offset: usize, bytes: &[u8]);
}

/// One slot's undo.
#[derive(Debug, Shared)]
#[repr(C)]
pub struct Undo {
    top: AtomicU32,
    borrowed_count: AtomicU32,
    /// The first of the slot's own pages.
    home: AtomicU32,
    borrowed: Row<AtomicU32, MAX_BORROWED>,
}

impl Undo {
    /// The room that an entry takes beyond its bytes.
    pub const OVERHEAD: usize = TRAILER;

    /// Says where the slot's own [`UNDO_PAGES`] are.
    pub fn set_home(&self, page: usize) {
        self.home.store(page as u32, Relaxed);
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
    fn pieces(
        &self,
        at: usize,
        len: usize,
        mut piece: impl FnMut(usize, usize, std::ops::Range<usize>),
    ) {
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
    /// The caller is the slot, and has checked [`Undo::has_room`].
    #[inline]
    pub unsafe fn save(
        &self,
        memory: &impl PageMemory,
        frame: FrameId,
        offset: usize,
        before: &[u8],
    ) {
        let trailer = frame.index() as u64 | (offset as u64) << 32 | (before.len() as u64) << 48;
        let mut top = self.top.load(Relaxed) as usize;
        for bytes in [before, &trailer.to_le_bytes()] {
            // SAFETY: the undo's pages are the caller's (rule 5).
            self.pieces(top, bytes.len(), |page, at, part| unsafe {
                memory.write(page, at, &bytes[part])
            });
            top += bytes.len();
        }
        crash_point!("undo.copied");
        self.top.store(top as u32, Release);
        in_program_order();
    }

    /// Puts every before-image back, newest first. Can be killed and run again.
    ///
    /// # Safety
    /// The caller is the slot or its reaper, and the slot still owns the frames.
    pub unsafe fn roll_back(&self, memory: &impl PageMemory) {
        let fetch = |from: usize, into: &mut [u8]| {
            // SAFETY: the undo's pages are the caller's (rule 5).
            self.pieces(from, into.len(), |page, at, part| unsafe {
                memory.read(page, at, &mut into[part])
            });
        };
        let mut top = self.top.load(Acquire) as usize;
        let mut before = Vec::new();
        while top > 0 {
            let mut trailer = [0; TRAILER];
            fetch(top - TRAILER, &mut trailer);
            let trailer = u64::from_le_bytes(trailer);
            let (frame, offset) = (trailer as u32 as usize, (trailer >> 32) as u16 as usize);
            before.resize((trailer >> 48) as usize, 0);
            top -= TRAILER + before.len();
            fetch(top, &mut before);
            // SAFETY: the slot owns the frame, and had waited out its readers (rule 1).
            unsafe { memory.write(frame, offset, &before) };
            crash_point!("undo.restored");
            self.top.store(top as u32, Release);
            in_program_order();
        }
    }

    /// Forgets the before-images and the borrowed frames.
    #[inline]
    pub fn clear(&self) {
        self.top.store(0, Release);
        self.borrowed_count.store(0, Release);
    }
}
