//! The page table: chains of frames by tag (rule 3).
//!
//! One store links or unlinks a frame, so a death never breaks a chain. At worst it leaves a
//! frame that has a tag and is in no chain, under a partition that is still locked.
//!
//! The buckets grow with the pool, a partition at a time. The partition names the frame that is
//! changing chains, so that a reaper can finish the move.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::{AtomicU32, Shared};
use crate::{Frame, FrameId, LockGuard, OwnerLock, SlotId, Tag};

pub(crate) const PARTITIONS: usize = 256;
/// A look-up without the lock can be led astray by frames that move, so it gives up here.
const UNLOCKED_PROBES: usize = 16;

/// The lock on some of the buckets.
#[derive(Debug, Shared)]
#[repr(C, align(64))]
pub struct Partition {
    /// Held to confirm a miss, and to set or clear a tag.
    pub lock: OwnerLock,
    /// The bits of a hash that choose one of its buckets.
    mask: AtomicU32,
    /// What the mask is becoming, and the frame that is on its way to another chain.
    next_mask: AtomicU32,
    moving: AtomicU32,
}

/// A view of the table.
#[derive(Clone, Copy, Debug)]
pub struct PageTable<'a> {
    /// The frames' headers, which hold the chains' links.
    pub(crate) frames: &'a [Frame],
    /// The chains' heads.
    pub(crate) buckets: &'a [AtomicU32],
    /// The mask of every partition that is not ahead of the others, where a hit finds it quickly.
    pub(crate) mask: &'a AtomicU32,
    /// A power of two of locks.
    pub partitions: &'a [Partition],
}

impl<'a> PageTable<'a> {
    /// Every mask covers the bits that choose the partition, so no two partitions share a bucket.
    #[inline(always)]
    fn bucket_under(&self, mask: &AtomicU32, tag: Tag) -> usize {
        tag.spread() & mask.load(Acquire) as usize
    }

    fn bucket(&self, tag: Tag) -> usize {
        self.bucket_under(&self.partitions[self.partition_of(tag)].mask, tag)
    }

    /// The index of the partition that covers `tag`.
    pub fn partition_of(&self, tag: Tag) -> usize {
        tag.spread() & (PARTITIONS - 1)
    }

    #[inline]
    fn chain(&self, bucket: usize) -> impl Iterator<Item = FrameId> + use<'a> {
        let frames = self.frames;
        let mut link = &self.buckets[bucket];
        std::iter::from_fn(move || {
            let frame = FrameId::from_link(link.load(Acquire))?;
            link = &frames[frame.index()].next;
            Some(frame)
        })
    }

    /// The frame that had `tag` a moment ago. Takes no lock, and may miss.
    #[inline]
    pub fn find(&self, tag: Tag) -> Option<FrameId> {
        self.find_with(tag, |_| ())
    }

    /// [`Self::find`], which shows each candidate to `glimpse` before it waits for its header.
    #[inline(always)]
    pub fn find_with(&self, tag: Tag, glimpse: impl Fn(FrameId)) -> Option<FrameId> {
        let bucket = self.bucket_under(self.mask, tag);
        match self.probe(bucket, tag, glimpse) {
            None => self.find_elsewhere(bucket, tag),
            found => found,
        }
    }

    /// While the table grows, the tag's partition may have more buckets than the rest.
    #[cold]
    #[inline(never)]
    fn find_elsewhere(&self, tried: usize, tag: Tag) -> Option<FrameId> {
        let bucket = Some(self.bucket(tag)).filter(|&bucket| bucket != tried)?;
        self.probe(bucket, tag, |_| ())
    }

    /// It is a plain loop, since the compiler will not inline an iterator's into a hit.
    #[inline(always)]
    fn probe(&self, bucket: usize, tag: Tag, glimpse: impl Fn(FrameId)) -> Option<FrameId> {
        let mut link = &self.buckets[bucket];
        for _ in 0..UNLOCKED_PROBES {
            let id = FrameId::from_link(link.load(Acquire))?;
            glimpse(id);
            let frame = &self.frames[id.index()];
            if frame.tag.is(tag) {
                return Some(id);
            }
            link = &frame.next;
        }
        None
    }

    /// The frame that has `tag`. The caller holds its partition.
    pub fn find_locked(&self, tag: Tag) -> Option<FrameId> {
        self.chain(self.bucket(tag))
            .find(|id| self.frames[id.index()].tag() == tag)
    }

    /// Gives `tag` to the frame `id`, or names the frame that has it already. The caller owns
    /// `id`, which has no tag, and holds the partition.
    pub(crate) fn insert(&self, id: FrameId, tag: Tag) -> Result<(), FrameId> {
        if let Some(resident) = self.find_locked(tag) {
            return Err(resident);
        }
        self.frames[id.index()].tag.store(tag);
        crash_point!("table.insert.tagged");
        self.link(id, self.bucket(tag));
        Ok(())
    }

    /// Takes away the frame's page and tag. The caller owns it, and holds the tag's partition.
    pub(crate) fn remove(&self, id: FrameId) {
        let frame = &self.frames[id.index()];
        frame.invalidate();
        self.unlink(id, self.bucket(frame.tag()));
        crash_point!("table.remove.unlinked");
        frame.tag.clear();
    }

    #[inline]
    fn link(&self, id: FrameId, bucket: usize) {
        let (frame, head) = (&self.frames[id.index()], &self.buckets[bucket]);
        frame.next.store(head.load(Acquire), Release);
        head.store(id.link(), Release);
    }

    /// Takes the frame out of a chain, if it is there.
    #[inline]
    fn unlink(&self, id: FrameId, bucket: usize) {
        let mut link = &self.buckets[bucket];
        while let Some(current) = FrameId::from_link(link.load(Acquire)) {
            let next = &self.frames[current.index()].next;
            if current == id {
                return link.store(next.load(Acquire), Release);
            }
            link = next;
        }
    }

    /// Gives an empty table its buckets, before anyone else uses it.
    pub(crate) fn start_with(&self, buckets: usize) {
        let masks = self.partitions.iter().map(|partition| &partition.mask);
        for mask in masks.chain([self.mask]) {
            mask.store(buckets as u32 - 1, Release);
        }
    }

    /// Gives the table `buckets`, if it has fewer, with `lock` to take each partition by its index.
    /// They are a power of two, and have memory.
    pub(crate) fn widen<'l, E>(
        &self,
        buckets: usize,
        lock: impl Fn(usize) -> Result<LockGuard<'l>, E>,
    ) -> Result<(), E> {
        let mask = buckets as u32 - 1;
        if mask <= self.mask.load(Acquire) {
            return Ok(());
        }
        for (index, partition) in self.partitions.iter().enumerate() {
            let guard = lock(index)?;
            guard.assert_is(&partition.lock);
            partition.next_mask.store(mask, Release);
            self.finish_split(index);
        }
        self.mask.store(mask, Release);
        Ok(())
    }

    /// Moves a partition's frames to the chains of its next mask. The caller holds the partition, or
    /// is its holder's reaper. It can be killed and run again.
    pub(crate) fn finish_split(&self, index: usize) {
        let partition = &self.partitions[index];
        let (mask, next_mask) = (&partition.mask, &partition.next_mask);
        if next_mask.load(Acquire) <= mask.load(Acquire) {
            return;
        }
        let home = |mask, id: FrameId| self.bucket_under(mask, self.frames[id.index()].tag());
        let relink = |id: FrameId| {
            partition.moving.store(id.link(), Release);
            self.unlink(id, home(mask, id));
            crash_point!("table.split.unlinked");
            let bucket = home(next_mask, id);
            if !self.chain(bucket).any(|linked| linked == id) {
                self.link(id, bucket);
            }
        };
        if let Some(id) = FrameId::from_link(partition.moving.load(Acquire)) {
            relink(id);
        }
        for bucket in (index..=mask.load(Acquire) as usize).step_by(PARTITIONS) {
            while let Some(id) = self.chain(bucket).find(|&id| home(next_mask, id) != bucket) {
                relink(id);
            }
        }
        partition.moving.store(0, Release);
        mask.store(next_mask.load(Acquire), Release);
    }

    /// Clears the tag of a frame that `dead` was half way through inserting or removing.
    pub(crate) fn mend(&self, id: FrameId, dead: SlotId) {
        let tag = self.frames[id.index()].tag();
        if tag != Tag::NONE
            && self.partitions[self.partition_of(tag)].lock.owner() == Some(dead)
            && self.find_locked(tag) != Some(id)
        {
            self.remove(id);
        }
    }
}
