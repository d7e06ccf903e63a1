//! Finding a page and locking it, shared or alone.

use shmem_layout::{
    ClaimedFrame, FrameId, LockGuard, OwnedFrame, SharedFrame, Tag, TooManyGuards, Waiting,
    crash_point,
};

use super::{Fetch, PoolHandle, load, stale_handle};
use crate::files::page::HEADER_SIZE;
use crate::run::{is_overdue, timed_out};
use crate::{Error, ErrorKind, MAX_READ_GUARDS, Result, Writer, sys};

/// The frame that has a tag.
#[derive(Debug)]
pub(super) enum Located<'s> {
    /// We have just given it the tag.
    Installed(OwnedFrame<'s>),
    /// It had the tag a moment ago.
    Resident(FrameId),
}

/// What a page is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It must be within its relation.
    Existing,
    /// It may be past the end, and then needs no read.
    New,
    /// All of it will be replaced, so it never needs a read.
    Overwrite,
}

impl PoolHandle {
    #[inline]
    fn check_bounds(&self, tag: Tag, purpose: Purpose) -> Result<()> {
        match self.me.segment.relations().size(tag) {
            Some(pages) if u64::from(tag.block()) < pages || purpose != Purpose::Existing => Ok(()),
            _ => Err(self.out_of_bounds(tag)),
        }
    }

    /// Starts pulling a page's header and first line into the CPU's cache.
    #[inline(always)]
    pub fn prefetch(&self, tag: Tag) -> Option<FrameId> {
        self.prefetch_start(tag, 1)
    }

    /// [`Self::prefetch`], for the first `bytes` of the payload.
    #[inline(always)]
    pub fn prefetch_start(&self, tag: Tag, bytes: usize) -> Option<FrameId> {
        const CACHE_LINE: usize = 64;
        let segment = &self.me.segment;
        segment.table().find_with(tag, |id| {
            let page = segment.page(id).as_ptr().cast::<u8>();
            for offset in (0..bytes).step_by(CACHE_LINE) {
                sys::prefetch(page.wrapping_add(HEADER_SIZE + offset));
            }
        })
    }

    /// The whole of an uncontended hit. Left to itself, the compiler makes it three nested calls,
    /// which take as long as the work does.
    #[inline(always)]
    pub fn share_if_resident(&self, tag: Tag, fetch: &Fetch<'_>) -> Option<SharedFrame<'_>> {
        if u64::from(tag.block()) >= self.me.segment.relations().size(tag)? {
            return None;
        }
        let slot = self.me.slot();
        let shared = self
            .guards
            .try_share(self.prefetch(tag)?, tag, fetch.usage_max())?;
        fetch.count_hit(slot);
        Some(shared)
    }

    /// Shares a page, reading it and waiting for its owner if need be.
    pub fn share(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<SharedFrame<'_>> {
        let segment = &self.me.segment;
        loop {
            if let Some(shared) = self.share_if_resident(tag, fetch) {
                return Ok(shared);
            }
            self.check_bounds(tag, Purpose::Existing)?;
            if let Some(shared) = self.guards.share_again(tag).map_err(too_many_guards)? {
                fetch.count_hit(self.me.slot());
                return Ok(shared);
            }
            if self.guards.is_full() {
                return Err(too_many_guards(TooManyGuards));
            }

            let claimed = match self.find_or_install(tag, fetch)? {
                Located::Installed(frame) => Some(frame.into()),
                Located::Resident(id) => {
                    let state = segment.frame(id).state();
                    if state.is_valid()
                        && state.owner().is_none()
                        && segment.table().find(tag).is_some()
                    {
                        continue;
                    }
                    // A page that the unlocked look-up cannot reach is shared by way of a claim.
                    self.claim_frame(id, tag, 0, fetch)?
                }
            };
            let Some(claimed) = claimed else { continue };
            if claimed.header().state().is_valid() {
                fetch.count_hit(self.me.slot());
                return Ok(self.guards.downgrade(claimed));
            }
            if let Some(filled) = self.fill(
                self.await_readers(claimed, fetch)?,
                Purpose::Existing,
                fetch,
            )? {
                return Ok(self.guards.downgrade(filled.into()));
            }
        }
    }

    /// The whole of an uncontended hit, for a change.
    #[inline(always)]
    pub fn own_if_resident(&self, tag: Tag, fetch: &Fetch<'_>) -> Option<OwnedFrame<'_>> {
        let (me, segment) = (self.me.id, &self.me.segment);
        if u64::from(tag.block()) >= segment.relations().size(tag)? {
            return None;
        }
        let id = self.prefetch(tag)?;
        let claimed = ClaimedFrame::try_claim(segment, id, me, fetch.usage_max()).ok()?;
        crash_point!("pool.claimed_at_once");
        let state = claimed.header().state();
        if claimed.header().tag() != tag || !state.is_valid() || state.is_urgent() {
            return None;
        }
        let frame = claimed.try_own().ok()?;
        fetch.count_hit(self.me.slot());
        Some(frame)
    }

    /// Takes a page alone, reading it and waiting for its owner and its readers if need be. A page
    /// that `purpose` spares a read comes zeroed, and is not valid until the caller makes it so.
    pub fn own(&self, tag: Tag, purpose: Purpose, fetch: &Fetch<'_>) -> Result<OwnedFrame<'_>> {
        if self.guards.holds(tag) {
            return Err(own_page(tag));
        }
        let mut has_written = false;
        loop {
            self.check_bounds(tag, purpose)?;
            let found = match self.prefetch(tag) {
                Some(id) => Located::Resident(id),
                None => self.find_or_install(tag, fetch)?,
            };
            let claimed = match found {
                Located::Installed(frame) => Some(frame.into()),
                // A claim turns new readers away, so one that cannot wait for the old ones is not made.
                Located::Resident(id)
                    if is_overdue(fetch.deadline) && self.is_being_read(id, tag) =>
                {
                    self.me.run.look_for_dead();
                    return Err(timed_out());
                }
                Located::Resident(id) => self.claim_frame(id, tag, fetch.usage_max(), fetch)?,
            };
            let Some(claimed) = claimed else { continue };
            crash_point!("pool.claimed");
            let frame = self.await_readers(claimed, fetch)?;
            let state = frame.header().state();
            if state.is_urgent() && !has_written {
                let id = frame.id();
                drop(frame);
                // If this fails the page stays owed, and the checkpoint reports why.
                has_written =
                    !matches!(self.clean(id, Writer::Backend, fetch.context()), Ok(false));
                continue;
            }
            if state.is_valid() {
                fetch.count_hit(self.me.slot());
                return Ok(frame);
            }
            if let Some(filled) = self.fill(frame, purpose, fetch)? {
                return Ok(filled);
            }
        }
    }

    fn is_being_read(&self, id: FrameId, tag: Tag) -> bool {
        let segment = &self.me.segment;
        let mut readers = (segment.used_slots())
            .filter(|(slot, _)| segment.shares()[slot.index()].cell_of(id).is_some());
        readers.next().is_some() && segment.frame(id).tag() == tag
    }

    /// Claims frame `id` if it has `tag` and no owner. Otherwise waits for one of those to change.
    #[inline]
    pub fn claim_frame(
        &self,
        id: FrameId,
        tag: Tag,
        usage_max: u32,
        fetch: &Fetch<'_>,
    ) -> Result<Option<ClaimedFrame<'_>>> {
        let (me, header) = (&self.me, self.me.segment.frame(id));
        match ClaimedFrame::try_claim(&me.segment, id, me.id, usage_max) {
            Ok(claimed) => Ok((header.tag() == tag).then_some(claimed)),
            Err(owner) if owner == me.id && header.tag() == tag => Err(own_page(tag)),
            Err(_) => {
                let changed =
                    || (header.state().owner().is_none() || header.tag() != tag).then_some(None);
                me.wait(
                    Waiting::Page(id, tag),
                    &header.bell,
                    fetch.deadline,
                    changed,
                )
            }
        }
    }

    /// Waits until nobody reads the frame.
    #[inline]
    pub fn await_readers<'s>(
        &self,
        claimed: ClaimedFrame<'s>,
        fetch: &Fetch<'_>,
    ) -> Result<OwnedFrame<'s>> {
        claimed.try_own().or_else(|claimed| {
            let (waiting, bell) = (Waiting::Readers(claimed.id()), &claimed.header().bell);
            let mut claimed = Some(claimed);
            let gone = || {
                claimed
                    .take()?
                    .try_own()
                    .map_err(|still| claimed = Some(still))
                    .ok()
            };
            self.me.wait(waiting, bell, fetch.deadline, gone)
        })
    }

    pub(super) fn find_or_install(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<Located<'_>> {
        if let Some(resident) = self.me.segment.table().find(tag) {
            return Ok(Located::Resident(resident));
        }
        let mut frame = self.empty_frame(fetch)?;
        crash_point!("pool.frame_emptied");
        let tagged = frame.set_tag(tag, &self.lock_partition(tag)?);
        if let Err(resident) = tagged {
            self.keep_as_spare(&frame);
            return Ok(Located::Resident(resident));
        }
        frame.set_usage(1);
        self.me.counters(fetch.context()).misses.add(1);
        self.note_miss(tag, fetch);
        if let Some(ring) = fetch.ring {
            ring.adopt(&self.me, frame.id(), tag);
        }
        Ok(Located::Installed(frame))
    }

    /// Locks the part of the page table that `tag` belongs in.
    pub fn lock_partition(&self, tag: Tag) -> Result<LockGuard<'_>> {
        let table = self.me.segment.table();
        let index = table.partition_of(tag);
        let partition = self
            .me
            .lock(&table.partitions[index].lock, Waiting::Partition(index))?;
        crash_point!("pool.partition_locked");
        Ok(partition)
    }

    /// Brings its page into an invalid frame. `None` means that the page was barred, and is worth
    /// asking for again.
    fn fill<'s>(
        &self,
        mut frame: OwnedFrame<'s>,
        purpose: Purpose,
        fetch: &Fetch<'_>,
    ) -> Result<Option<OwnedFrame<'s>>> {
        let (relations, tag) = (self.me.segment.relations(), frame.header().tag());
        let fork = relations.fork(tag);
        if !fork.admits(tag.block()) {
            drop(frame);
            let lifted = || (!fork.is_barred(tag.block())).then_some(None);
            let (waiting, lock) = (
                Waiting::Relation(tag.key().index()),
                &relations.entry(tag.key()).lock,
            );
            return self.me.wait(waiting, &lock.bell, fetch.deadline, lifted);
        }

        let is_within = u64::from(tag.block()) < relations.size(tag).ok_or_else(stale_handle)?;
        match (is_within, purpose) {
            (false, Purpose::Existing) => return Err(self.out_of_bounds(tag)),
            (false, _) | (_, Purpose::Overwrite) => frame.page_mut().fill(0),
            (true, _) => {
                load::read_one(&self.me, &mut frame, fetch.context())?;
                self.read_around(tag, fetch);
            }
        }
        Ok(Some(frame))
    }
}

#[cold]
fn own_page(tag: Tag) -> Error {
    let message = format!(
        "this backend already holds block {}; use that handle, or let go of it first",
        tag.block()
    );
    Error::new(ErrorKind::OwnPage, message).with_block(tag.block())
}

#[cold]
fn too_many_guards(_: TooManyGuards) -> Error {
    let message =
        format!("a backend can hold {MAX_READ_GUARDS} read guards at once; drop some first");
    Error::new(ErrorKind::TooLarge, message)
}
