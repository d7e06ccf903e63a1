//! A process's way to everything in a segment that it has mapped.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::geometry::HUGE_PAGE;
use crate::sync::{self, Shared};
use crate::table::PARTITIONS;
use crate::undo::UNDO_PAGES;
use crate::{
    Chains, ChainsHead, Frame, FrameId, Geometry, Head, KnownVersions, LockRequest, Memory,
    OldVersion, PAGE_SIZE, Page, PageTable, PoolSize, Recording, RelationTable, Shares, Slot,
    SlotId, Tenancy,
};

/// One process's view of a mapped segment.
#[derive(Clone)]
pub struct Segment {
    // These live as long as `memory`, and are only ever lent out for the life of `self`.
    head: &'static Head,
    slots: &'static [Slot],
    shares: &'static [Shares],
    table: PageTable<'static>,
    versions: KnownVersions<'static>,
    relations: RelationTable<'static>,
    old_versions: Chains<'static, OldVersion>,
    lock_requests: Chains<'static, LockRequest>,
    wal_ring: NonNull<u8>,
    pages: NonNull<u8>,
    undo: NonNull<u8>,
    geometry: Geometry,
    memory: Arc<dyn Memory>,
}

// SAFETY: the pointers lead to memory that is made for sharing, and are followed only by unsafe
// methods whose callers keep the rules.
unsafe impl Send for Segment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Segment {}

impl std::fmt::Debug for Segment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Segment").field(&self.geometry).finish()
    }
}

impl Segment {
    /// Lays a segment out, with memory for its first `slots` and a pool of `frames`.
    ///
    /// # Safety
    /// `base` is page-aligned and leads to `geometry.bytes()` of zeros, which `memory` keeps mapped
    /// and which are used only as a segment.
    pub unsafe fn format(
        base: NonNull<u8>,
        geometry: Geometry,
        memory: Arc<dyn Memory>,
        slots: usize,
        frames: usize,
    ) -> io::Result<Segment> {
        let at = geometry.offsets();
        memory.provide(0..std::mem::offset_of!(Head, recording) + Recording::IDLE_BYTES)?;
        memory.provide(at.shares..at.slots)?;
        // SAFETY: the caller's promise.
        let segment = unsafe { Self::view(base, geometry, memory) };
        segment.head.format(geometry);
        segment.provide_slots(0..slots)?;
        // The tag of no page leads here.
        segment.provide(segment.relations.entry_at(0))?;
        segment.grow_to(frames)?;
        segment.table.start_with(Geometry::buckets_for(frames));
        Ok(segment)
    }

    /// A view of a segment that has been laid out.
    ///
    /// # Safety
    /// `base` is page-aligned and leads to `geometry.bytes()`, which `memory` keeps mapped and which
    /// are used only as a segment of that geometry.
    pub unsafe fn view(base: NonNull<u8>, geometry: Geometry, memory: Arc<dyn Memory>) -> Segment {
        unsafe fn row<T: Shared>(base: NonNull<u8>, offset: usize, len: usize) -> &'static [T] {
            // SAFETY: `offsets` gave this row its own aligned room, and `T` is all atomics.
            unsafe { std::slice::from_raw_parts(base.add(offset).cast().as_ptr(), len) }
        }
        unsafe fn table<T: Shared>(
            base: NonNull<u8>,
            head: &'static ChainsHead,
            [buckets, links]: [usize; 2],
            capacity: usize,
        ) -> Chains<'static, T> {
            // SAFETY: as for any row.
            let (buckets, links) = unsafe {
                (
                    row(base, buckets, Chains::<T>::buckets_for(capacity)),
                    row(base, links, capacity),
                )
            };
            Chains {
                head,
                buckets,
                links,
            }
        }
        let frames = geometry.max_frames;
        let at = geometry.offsets();
        // SAFETY: all of it lies within `geometry.bytes()`.
        unsafe {
            let head = &row::<Head>(base, 0, 1)[0];
            let words = geometry.entries().div_ceil(64);
            let (marks, strays) = row(base, at.marks, 2 * words).split_at(words);
            Segment {
                head,
                slots: row(base, at.slots, geometry.slots),
                shares: row(base, at.shares, geometry.slots),
                table: PageTable {
                    frames: row(base, at.frames, frames),
                    buckets: row(base, at.buckets, Geometry::buckets_for(frames)),
                    mask: &head.pool.extents.bucket_mask,
                    partitions: row(base, at.partitions, PARTITIONS),
                },
                versions: KnownVersions {
                    cells: row(base, at.versions, Geometry::versions_for(frames)),
                    mask: &head.pool.extents.version_mask,
                },
                relations: RelationTable {
                    catalog: &head.catalog,
                    entries: row(base, at.entries, geometry.entries()),
                    marks,
                    strays,
                },
                old_versions: table(
                    base,
                    &head.views.old_versions,
                    at.old_versions,
                    geometry.old_versions,
                ),
                lock_requests: table(base, &head.locks.requests, at.locks, geometry.locks),
                wal_ring: base.add(at.wal_ring),
                pages: base.add(at.pages),
                undo: base.add(at.undo),
                geometry,
                memory,
            }
        }
    }

    /// The sizes.
    #[inline]
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Everything of fixed size.
    #[inline]
    pub fn head(&self) -> &Head {
        self.head
    }

    /// What lies behind its addresses.
    pub fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    /// The pool's size.
    #[inline]
    pub fn pool(&self) -> &PoolSize {
        &self.head.pool
    }

    /// How many frames have never had a page, or are yet to be had.
    pub fn unused_frames(&self) -> usize {
        let (frames, hand) = (self.pool().frames(), self.head.clock.hand() as usize);
        self.pool().size().saturating_sub(hand.min(frames))
    }

    /// Gives memory to the rows that grow with the frames. The caller holds the pool's lock.
    pub(crate) fn provide_rows_for(&self, frames: usize) -> io::Result<()> {
        let at = self.geometry.offsets();
        let had = match self.pool().headers() {
            0 => [0; 3],
            headers => Geometry::rows_for(headers),
        };
        let rows = had.into_iter().zip(Geometry::rows_for(frames));
        for (start, (had, needed)) in [at.buckets, at.versions, at.frames].into_iter().zip(rows) {
            if needed > had {
                let from = had / HUGE_PAGE * HUGE_PAGE;
                self.memory.provide_huge(start + from..start + needed)?;
            }
        }
        let mask = Geometry::versions_for(frames) as u32 - 1;
        self.versions.mask.fetch_max(mask, Release);
        Ok(())
    }

    /// Gives memory to slot `id` and those before it, if they may have none.
    pub fn provide_slot(&self, id: SlotId) -> io::Result<()> {
        match self.head.run.slots_used.load(Acquire) as usize {
            used if used > id.index() => Ok(()),
            used => self.provide_slots(used..id.index() + 1),
        }
    }

    fn provide_slots(&self, slots: Range<usize>) -> io::Result<()> {
        let undo = |slot| self.offset_of(self.undo.as_ptr()) + slot * UNDO_PAGES * PAGE_SIZE;
        self.memory.provide(undo(slots.start)..undo(slots.end))?;
        self.provide(&self.slots[slots])
    }

    /// One slot, which has memory.
    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        &self.slots[id.index()]
    }

    /// Whether slot `id` is vacant. It need not have memory.
    pub fn is_vacant(&self, id: SlotId) -> bool {
        id.index() >= self.head.run.slots_used.load(Acquire) as usize
            || self.slot(id).tenancy() == Tenancy::Vacant
    }

    /// Every slot that has ever been taken.
    pub fn used_slots(&self) -> impl Iterator<Item = (SlotId, &Slot)> {
        let used = self.head.run.slots_used.load(Acquire) as usize;
        self.slots[..used]
            .iter()
            .enumerate()
            .map(|(index, slot)| (SlotId::new(index), slot))
    }

    /// How far every committed record is in the WAL's ring.
    pub fn wal_filled(&self) -> u64 {
        let tail = self.head.wal.tail();
        let staged = self
            .used_slots()
            .filter_map(|(_, slot)| slot.staging.start());
        staged.fold(tail, u64::min)
    }

    /// Moves into slot `id`, if it is vacant. The caller holds its byte.
    #[must_use]
    pub fn try_take_slot(&self, id: SlotId) -> bool {
        self.head
            .run
            .slots_used
            .fetch_max(id.index() as u32 + 1, Release);
        self.slot(id).try_take()
    }

    /// Every slot's shares.
    #[inline]
    pub fn shares(&self) -> &[Shares] {
        self.shares
    }

    /// The page table and the frames' headers.
    #[inline]
    pub fn table(&self) -> &PageTable<'_> {
        &self.table
    }

    /// One frame's header.
    #[inline]
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.table.frames[id.index()]
    }

    /// The header of every frame that there has been.
    pub fn frames(&self) -> impl Iterator<Item = (FrameId, &Frame)> {
        self.table.frames[..self.pool().headers()]
            .iter()
            .enumerate()
            .map(|(index, frame)| (FrameId::new(index), frame))
    }

    /// The cache of which versions of pages are on disk.
    #[inline]
    pub fn versions(&self) -> KnownVersions<'_> {
        self.versions
    }

    /// The index of what has been kept for views.
    #[inline]
    pub fn old_versions(&self) -> Chains<'_, OldVersion> {
        self.old_versions
    }

    /// The requests for users' locks.
    pub fn lock_requests(&self) -> Chains<'_, LockRequest> {
        self.lock_requests
    }

    /// The relation table.
    #[inline]
    pub fn relations(&self) -> &RelationTable<'_> {
        &self.relations
    }

    /// The address of a frame's bytes. Only a guard gives the right to use them.
    #[inline]
    pub fn page(&self, id: FrameId) -> NonNull<Page> {
        assert!(id.index() < self.table.frames.len());
        // SAFETY: just checked to be within the frames' pages.
        unsafe { self.pages.cast().add(id.index()) }
    }

    /// Pages are numbered through the frames', and then those of the slots' own undo.
    #[inline]
    fn page_at(&self, index: usize) -> NonNull<Page> {
        match index.checked_sub(self.geometry.max_frames) {
            // SAFETY: just checked to be within the frames' pages.
            None => unsafe { self.pages.cast().add(index) },
            Some(index) => {
                assert!(index < self.geometry.slots * UNDO_PAGES);
                // SAFETY: just checked to be within the undo pages.
                unsafe { self.undo.cast().add(index) }
            }
        }
    }

    /// The first of the undo pages that are slot `id`'s own.
    pub(crate) fn undo_home(&self, id: SlotId) -> usize {
        self.geometry.max_frames + id.index() * UNDO_PAGES
    }

    /// # Safety
    /// Nobody changes the page while the result lives.
    #[inline]
    pub(crate) unsafe fn page_ref(&self, index: usize) -> &Page {
        let page = self.page_at(index);
        sync::note_read(page.as_ptr());
        // SAFETY: the caller's promise.
        unsafe { page.as_ref() }
    }

    /// [`Self::page_ref`] with no check that could panic, which would keep a guard out of registers.
    ///
    /// # Safety
    /// The frame exists, and nobody changes its page while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn frame_page_ref(&self, id: FrameId) -> &Page {
        // SAFETY: the caller's promise.
        unsafe {
            let page = self.pages.cast::<Page>().add(id.index());
            sync::note_read(page.as_ptr());
            page.as_ref()
        }
    }

    /// # Safety
    /// Nobody else uses the page while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the guards hand out one at a time")]
    pub(crate) unsafe fn page_mut(&self, index: usize) -> &mut Page {
        let mut page = self.page_at(index);
        sync::note_write(page.as_ptr());
        // SAFETY: the caller's promise.
        unsafe { page.as_mut() }
    }

    /// Copies `bytes` into the WAL's ring, at the LSN `position`.
    ///
    /// # Safety
    /// Those bytes are the caller's (rule 6).
    #[inline]
    pub(crate) unsafe fn write_wal(&self, position: u64, bytes: &[u8]) {
        let size = self.geometry.wal_ring;
        let offset = position as usize & (size - 1);
        assert!(bytes.len() <= size);
        let (first, wrapped) = bytes.split_at(bytes.len().min(size - offset));
        let copy = |offset, part: &[u8]| {
            let room = self.in_wal_ring(offset, part.len());
            sync::note_write(room);
            // SAFETY: this part lies within the ring, and is the caller's.
            unsafe { &mut *room }.copy_from_slice(part);
        };
        copy(offset, first);
        if !wrapped.is_empty() {
            copy(0, wrapped);
        }
    }

    #[inline]
    fn in_wal_ring(&self, offset: usize, len: usize) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.wal_ring.as_ptr().wrapping_add(offset), len)
    }

    /// Where these LSNs are in the WAL's ring, in two parts where it wraps.
    fn wal_parts(&self, lsns: Range<u64>) -> [*mut [u8]; 2] {
        let size = self.geometry.wal_ring;
        let (offset, len) = (
            lsns.start as usize & (size - 1),
            (lsns.end - lsns.start) as usize,
        );
        assert!(len <= size);
        let first = len.min(size - offset);
        [(offset, first), (0, len - first)].map(|(offset, len)| self.in_wal_ring(offset, len))
    }

    /// The same parts, as offsets in the segment.
    pub(crate) fn wal_ranges(&self, lsns: Range<u64>) -> [Range<usize>; 2] {
        self.wal_parts(lsns).map(|part| {
            let start = self.offset_of(part.cast());
            start..start + part.len()
        })
    }

    /// How many bytes of the WAL's ring have memory.
    pub fn wal_memory(&self) -> u64 {
        let Range { start, end } = self.head.wal.provided();
        end.saturating_sub(start).min(self.geometry.wal_ring as u64)
    }

    /// The WAL's bytes at these LSNs, in two parts where the ring wraps.
    ///
    /// # Safety
    /// The caller holds the flush lock while it uses them, and they are committed and still in
    /// the ring (rule 6).
    pub(crate) unsafe fn wal_bytes(&self, lsns: Range<u64>) -> [&[u8]; 2] {
        self.wal_parts(lsns).map(|part| {
            sync::note_read(part);
            // SAFETY: this part lies within the ring, and does not change.
            unsafe { &*part }
        })
    }
}
