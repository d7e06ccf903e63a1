//! Choosing the frame for a new page: a ring's next, one that we left empty, one of a dropped relation,
//! one from the queue of victims, or the clock's.

use std::time::{Duration, Instant};

use shmem_layout::{
    ClaimedFrame, FrameId, MAX_USAGE, Message, OwnedFrame, Sweep, Tag, Waiting, crash_point,
};

use super::{Fetch, PoolHandle, RingState, victims_wanted};
use crate::settings::{Key, Values};
use crate::writeback::WriteRequest;
use crate::{Context, ErrorKind, Result, Role, Writer};

const MAX_SPARES: usize = 32;
/// How many frames one miss looks at, for a dropped relation's.
const SEARCHED_FRAMES: usize = 256;
/// How long a ring waits for the write of its next frame, before it takes another.
const RING_PATIENCE: Duration = Duration::from_millis(250);

impl PoolHandle {
    /// A frame that has no tag.
    pub fn empty_frame(&self, fetch: &Fetch<'_>) -> Result<OwnedFrame<'_>> {
        let counters = self.me.counters(fetch.context());
        if let Some(ring) = fetch.ring
            && let Some(frame) = self.next_of_ring(ring)?
        {
            counters.reuses.add(1);
            return self.evict(frame);
        }
        if let Some(frame) = self.take_spare() {
            return Ok(frame);
        }
        if let Some(frame) = self.take_dropped(fetch)? {
            return self.evict(frame);
        }
        self.fill_out(fetch)?;
        let victim = match self.sweep(fetch)? {
            Some(victim) => victim,
            None => self.await_victim(fetch, || self.sweep(fetch))?,
        };
        self.evict_counted(victim, fetch.context())
    }

    /// Gives `tag` a frame from the queue of victims, for a [`Loader`](super::Loader) to fill, and
    /// says whether it did. It does not if the queue is empty, or the page has a frame.
    pub fn reserve_from_queue(&self, tag: Tag) -> Result<bool> {
        let Some(victim) = self.take_queued() else {
            return Ok(false);
        };
        let mut frame = self.evict_counted(victim, Context::Normal)?;
        Ok(frame.set_tag(tag, &self.lock_partition(tag)?).is_ok())
    }

    pub(super) fn evict_counted<'s>(
        &self,
        victim: OwnedFrame<'s>,
        context: Context,
    ) -> Result<OwnedFrame<'s>> {
        if victim.header().state().is_valid() {
            self.me.counters(context).evictions.add(1);
        }
        self.evict(victim)
    }

    /// Remembers an empty frame that we own, to use it again once it has been released.
    pub fn keep_as_spare(&self, frame: &OwnedFrame<'_>) {
        frame.set_usage(0);
        let mut spare = self.spare.borrow_mut();
        if spare.len() < MAX_SPARES {
            spare.push(frame.id());
        }
    }

    fn take_spare(&self) -> Option<OwnedFrame<'_>> {
        let (segment, mut spare) = (&self.me.segment, self.spare.borrow_mut());
        let is_released = |&id: &FrameId| segment.frame(id).state().owner() != Some(self.me.id);
        while let Some(place) = spare.iter().rposition(is_released) {
            let id = spare.swap_remove(place);
            let is_empty = || segment.frame(id).tag() == Tag::NONE;
            if is_empty()
                && let Ok(claimed) = ClaimedFrame::try_claim(segment, id, self.me.id, 0)
                && is_empty()
                && segment.pool().admits(id)
            {
                return claimed.try_own().ok();
            }
        }
        None
    }

    /// A frame of a large relation that has been dropped, such as a long change's shadow. The hand of
    /// a pool that is still growing would not come back for it.
    #[inline]
    fn take_dropped(&self, fetch: &Fetch<'_>) -> Result<Option<OwnedFrame<'_>>> {
        let (me, segment) = (&self.me, &self.me.segment);
        let (clock, frames) = (&me.head().clock, segment.pool().frames());
        if frames >= segment.pool().size() || clock.unsearched() == 0 {
            return Ok(None);
        }
        let end = clock.unsearched().min(frames);
        let start = end.saturating_sub(SEARCHED_FRAMES);
        for id in (start..end).rev().map(FrameId::new) {
            let tag = segment.frame(id).tag();
            if tag == Tag::NONE || segment.relations().entry(tag.key()).exists(tag.key()) {
                continue;
            }
            if segment.frame(id).state().is_dirty() {
                self.clean(id, Writer::Backend, fetch.context())?;
            }
            if let Sweep::Claimed(frame) = OwnedFrame::sweep_if_cold(segment, id, me.id, MAX_USAGE)
            {
                clock.set_unsearched(id.index());
                return Ok(Some(frame));
            }
        }
        clock.set_unsearched(start);
        Ok(None)
    }

    /// Takes a clean victim's page out of the pool.
    fn evict<'s>(&self, mut victim: OwnedFrame<'s>) -> Result<OwnedFrame<'s>> {
        crash_point!("evict.claimed");
        let tag = victim.header().tag();
        if tag != Tag::NONE {
            victim.clear_tag(&self.lock_partition(tag)?);
        }
        Ok(victim)
    }

    /// Writes the page in `frame` and its neighbours, and says whether it could.
    pub fn clean(&self, frame: FrameId, writer: Writer, context: Context) -> Result<bool> {
        let request = WriteRequest {
            frame,
            tag: self.me.segment.frame(frame).tag(),
            writer,
            context,
            is_victim: false,
        };
        self.write(request)
    }

    fn write(&self, request: WriteRequest) -> Result<bool> {
        let written = self.writeback.borrow_mut().write(&self.me, request)?;
        Ok(!written.is_empty())
    }

    /// The frame at the ring's next place, if it still has the ring's page and nobody else uses it.
    fn next_of_ring(&self, ring: &RingState) -> Result<Option<OwnedFrame<'_>>> {
        let Some((id, tag)) = ring.take_next() else {
            return Ok(None);
        };
        let (me, header) = (&self.me, self.me.segment.frame(id));
        // At most: wait for a write, write what has changed since, claim.
        for _ in 0..3 {
            if header.tag() != tag {
                break;
            }
            // The ring's own use does not count.
            match OwnedFrame::sweep_if_cold(&me.segment, id, me.id, 1) {
                Sweep::Claimed(frame) => return Ok(Some(frame)),
                Sweep::Dirty if self.clean(id, ring.kind.writer(), ring.kind.context())? => {}
                Sweep::Dirty | Sweep::InUse if header.state().writer().is_some() => {
                    let written = || header.state().writer().is_none().then_some(());
                    let deadline = Some(Instant::now() + RING_PATIENCE);
                    match me.wait(Waiting::Write(id), &header.bell, deadline, written) {
                        Err(error) if error.kind() == ErrorKind::TimedOut => break,
                        other => other?,
                    }
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// The first frame in the queue of victims that nobody has used since it joined.
    fn take_queued(&self) -> Option<OwnedFrame<'_>> {
        let me = &self.me;
        while let Some((id, position)) = me.head().victims.pop() {
            crash_point!("evict.dequeued");
            if position & (victims_wanted(&me.segment) / 4 - 1) == 0 {
                self.wake_bgwriter();
            }
            if let Sweep::Claimed(victim) = OwnedFrame::sweep_if_cold(&me.segment, id, me.id, 0) {
                return Some(victim);
            }
        }
        None
    }

    fn wake_bgwriter(&self) {
        if self.me.head().is_on(Key::BackgroundWrites) {
            self.me.run.tell(Role::Bgwriter, Message::Look);
        }
    }

    /// Takes a victim from the queue, or moves the hand until there is one, or until it has had time
    /// to age every frame to zero.
    fn sweep(&self, fetch: &Fetch<'_>) -> Result<Option<OwnedFrame<'_>>> {
        let me = &self.me;
        let (frames, wanted) = (
            me.segment.pool().frames() as u64,
            victims_wanted(&me.segment),
        );
        let writer = fetch
            .ring
            .map_or(Writer::Backend, |ring| ring.kind.writer());
        let mut failure = None;
        for _ in 0..frames * u64::from(MAX_USAGE + 2) {
            if let Some(victim) = self.take_queued() {
                return Ok(Some(victim));
            }
            let (step, id) = self.hand.tick(&me.segment);
            if step & (wanted - 1) == 0 && step + wanted >= me.segment.pool().size() as u64 {
                self.wake_bgwriter();
            }
            match OwnedFrame::sweep(&me.segment, id, me.id) {
                Sweep::Claimed(victim) => return Ok(Some(victim)),
                // After a failed write, a clean victim may still be found.
                Sweep::Dirty if failure.is_none() => {
                    let run = self.hand.choose_run(me, id, writer, fetch.context());
                    failure = self.write(run.request).err();
                }
                _ => {}
            }
        }
        failure.map_or(Ok(None), Err)
    }
}
