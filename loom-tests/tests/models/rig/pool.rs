//! Fetching and evicting, as in `src/pool`.

use shmem_layout_loom::{FrameId, Sweep, Tag};

use super::world::{Block, tag_of};
use super::{Flaw, Process};

/// The cell through which pages are read. The other one is for write-back.
const READ_CELL: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Existing,
    /// The page may be past the end.
    New,
}

impl Process<'_> {
    /// Reads a page and checks it, unless it is past the end or no frame can be had.
    pub fn read(self, block: Block) {
        let Some(id) = self.share(block) else { return };
        self.world
            .assert_committed(block, Some(self.world.page_in(id)));
        self.world.frame(id).unshare(self.shares, READ_CELL);
    }

    fn share(self, block: Block) -> Option<FrameId> {
        self.share_if_resident(block).or_else(|| {
            let id = self.own(block, Purpose::Existing)?;
            self.world
                .frame(id)
                .downgrade(id, self.id, self.shares, READ_CELL);
            Some(id)
        })
    }

    fn share_if_resident(self, block: Block) -> Option<FrameId> {
        let (world, tag) = (self.world, tag_of(block));
        let id = world.is_within(block).then(|| world.table().find(tag))??;
        let frame = world.frame(id);
        let state = frame.try_share(id, self.id, self.shares, READ_CELL)?;
        if !state.is_valid() || !(world.has(Flaw::ReaderTrustsTheTable) || frame.tag() == tag) {
            frame.unshare(self.shares, READ_CELL);
            return None;
        }
        frame.touch(1);
        Some(id)
    }

    /// Owns a page's frame, with the page in it. Readers may still be there.
    pub(super) fn own(self, block: Block, purpose: Purpose) -> Option<FrameId> {
        let (world, tag) = (self.world, tag_of(block));
        while purpose == Purpose::New || world.is_within(block) {
            let id = match world
                .table()
                .find(tag)
                .map_or_else(|| self.install(tag), |id| Some(Err(id)))?
            {
                Ok(installed) => installed,
                Err(resident) if self.claim(resident, tag) => resident,
                Err(_) => continue,
            };
            if world.frame(id).state().is_valid() || self.fill(id, block, purpose) {
                return Some(id);
            }
        }
        None
    }

    /// Owns the frame if it has `tag` and no owner. Otherwise waits for a change, and says no.
    pub(super) fn claim(self, id: FrameId, tag: Tag) -> bool {
        let frame = self.world.frame(id);
        match frame.try_claim(self.id, 0) {
            Ok(_) if frame.tag() == tag => return true,
            Ok(_) => frame.release(),
            Err(_) => self.wait(&frame.bell, || {
                frame.state().owner().is_none() || frame.tag() != tag
            }),
        }
        false
    }

    fn has_readers(self, id: FrameId) -> bool {
        let mut shares = &self.world.shares[..];
        if self.world.has(Flaw::OwnerTakesEachBitForOneSlot) {
            shares = &shares[..64];
        }
        self.world.frame(id).has_readers(id, shares)
    }

    pub(super) fn await_readers(self, id: FrameId) {
        self.wait(&self.world.frame(id).bell, || !self.has_readers(id));
    }

    /// Gives `tag` an empty frame, or names the frame that has it already.
    fn install(self, tag: Tag) -> Option<Result<FrameId, FrameId>> {
        let id = self.empty_frame()?;
        let inserted = self.under_partition(|| self.world.table().insert(id, tag));
        Some(
            inserted
                .map(|()| id)
                .inspect_err(|_| self.world.frame(id).release()),
        )
    }

    pub(super) fn under_partition<T>(self, step: impl FnOnce() -> T) -> T {
        match self.world.has(Flaw::LoaderSkipsThePartition) {
            true => step(),
            false => self.under(&self.world.partition.lock, step),
        }
    }

    /// Sweeps twice, which is enough to age or to clean a frame, and then to take it.
    pub(super) fn empty_frame(self) -> Option<FrameId> {
        let frames = self.world.frame_ids();
        let id = frames
            .clone()
            .chain(frames)
            .find(|&id| self.try_evict(id))?;
        if self.world.frame(id).tag() != Tag::NONE {
            self.under_partition(|| self.world.table().remove(id));
        }
        Some(id)
    }

    fn try_evict(self, id: FrameId) -> bool {
        let frame = self.world.frame(id);
        match frame.sweep(self.id) {
            Sweep::Claimed
                if self.world.has(Flaw::EvictorIgnoresReaders) || !self.has_readers(id) =>
            {
                return true;
            }
            Sweep::Claimed => frame.release(),
            Sweep::Dirty => self.write_back(id),
            Sweep::Aged | Sweep::InUse => {}
        }
        false
    }

    /// Brings the page into an invalid frame, or releases the frame and says no.
    fn fill(self, id: FrameId, block: Block, purpose: Purpose) -> bool {
        let (world, frame) = (self.world, self.world.frame(id));
        if !world.fork.admits(block) {
            frame.release();
            self.wait(&world.relation_lock.bell, || !world.fork.is_barred(block));
            return false;
        }
        if world.is_within(block) {
            let page = world.cached.read(block);
            world.memory.set(id.index(), 0, &[page.value; 2]);
            frame.validate(page.lsn);
        } else if purpose == Purpose::New {
            world.memory.set(id.index(), 0, &[0; 2]);
        } else {
            frame.release();
            return false;
        }
        true
    }
}
