//! Growing and shrinking the pool while it is in use. The holder of the pool's lock keeps others
//! waiting only as an eviction would, for one page or one partition at a time.

use std::time::{Duration, Instant};

use shmem_layout::{Barred, ClaimedFrame, FrameId, OwnedFrame, Resize, Tag, Waiting, crash_point};

use super::{Allowance, Fetch, PoolHandle};
use crate::run::is_overdue;
use crate::settings::{Key, Values, put_in_force, show_size};
use crate::sys::shm::no_memory;
use crate::writeback::{WriteRequest, Writeback};
use crate::{Context, Error, ErrorKind, PAGE_SIZE, Result, Role, Writer};

/// How long one frame is waited for at a time. New readers wait behind us meanwhile.
const FRAME_PATIENCE: Duration = Duration::from_millis(2);

fn size_of_frames(frames: usize) -> String {
    show_size((frames * PAGE_SIZE) as u64)
}

impl PoolHandle {
    /// The pool's lock, unless somebody has it.
    pub(super) fn try_resize(&self) -> Option<Resize<'_>> {
        let segment = &self.me.segment;
        let lock = segment.pool().lock.try_hold(self.me.id)?;
        Some(Resize::new(segment, lock))
    }

    /// Puts a new `pool_size` in force, where zero is `auto`. On an error nothing has changed.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        let (me, pool) = (&self.me, self.me.segment.pool());
        let patience = me.head().duration(Key::PoolWait);
        let (lock, free) = (&pool.lock, || self.try_resize());
        let mut resize = me.wait(Waiting::Resize, &lock.bell, None, free)?;
        if bytes == 0 {
            me.run.need(Role::Bgwriter);
        } else {
            let mut writeback = self.writeback.borrow_mut();
            self.resize_to(
                &mut resize,
                bytes as usize / PAGE_SIZE,
                &mut writeback,
                patience,
            )?;
        }
        crash_point!("resize.done");
        put_in_force(me.head(), Key::PoolSize, bytes);
        Ok(())
    }

    /// Gives the pool just `frames`, or else leaves it as it was.
    pub(super) fn resize_to(
        &self,
        resize: &mut Resize<'_>,
        frames: usize,
        writeback: &mut Writeback,
        patience: Duration,
    ) -> Result<()> {
        let (segment, before) = (&self.me.segment, self.me.segment.pool().frames());
        if frames > before {
            Allowance::of(segment).check(frames)?;
            self.grow(resize, frames)?;
        }
        let mut barred = resize.bar_from(frames);
        match self.drain(&mut barred, writeback, patience) {
            // Frames past the old size are left from an earlier shrink, and can wait.
            Err(error) if barred.left().first().is_some_and(|id| id.index() < before) => {
                drop(barred);
                // Those frames still have their memory.
                let _ = resize.grow_to(before);
                let (from, to) = (size_of_frames(before), size_of_frames(frames));
                return Err(error.explaining(&format!("the pool stays at {from}, and not {to}")));
            }
            _ => barred.release(),
        }
        segment.pool().set_target(frames);
        Ok(())
    }

    /// Adds frames, for which the caller has found memory.
    pub(super) fn grow(&self, resize: &mut Resize<'_>, frames: usize) -> Result<()> {
        let (me, segment) = (&self.me, &self.me.segment);
        let most = segment.geometry().max_frames;
        if frames > most {
            let message = format!(
                "the pool cannot grow past {} in this run; start the group again with that \
                 pool_size, or with a higher max_pool_size",
                size_of_frames(most)
            );
            return Err(Error::new(ErrorKind::BadSetting, message));
        }
        if let Err(cause) = resize.grow_to(frames) {
            let mut barred = resize.bar_from(segment.pool().frames());
            self.retire_clean(&mut barred)?;
            barred.release();
            let doing = format!("grow the pool to {}", size_of_frames(frames));
            return Err(no_memory(&doing, cause));
        }
        let lock = |index: usize| {
            let lock = &segment.table().partitions[index].lock;
            me.lock(lock, Waiting::Partition(index))
        };
        resize.widen_table(lock)
    }

    /// Evicts the pages past the bar. It gives up on those that are held for longer than `patience`.
    pub(super) fn drain(
        &self,
        barred: &mut Barred<'_>,
        writeback: &mut Writeback,
        patience: Duration,
    ) -> Result<()> {
        self.write_dirty(barred.left(), writeback)?;
        self.retire_clean(barred)?;
        let mut deadline = Instant::now() + patience;
        loop {
            let left = barred.left();
            if left.is_empty() {
                return Ok(());
            }
            for (nth, &id) in left.iter().enumerate() {
                match self.seize(id, writeback) {
                    Ok(Some(frame)) => {
                        barred.retire(frame);
                        deadline = Instant::now() + patience;
                    }
                    Err(error) if !error.is_retryable() => return Err(error),
                    _ if is_overdue(Some(deadline)) => return Err(held(left.len() - nth)),
                    _ => {}
                }
            }
        }
    }

    /// Writes what is dirty in the order of the files, while others go on using it.
    fn write_dirty(&self, frames: Vec<FrameId>, writeback: &mut Writeback) -> Result<()> {
        let awaits_write = |&id: &FrameId| self.me.segment.frame(id).state().awaits_write();
        let dirty = frames.into_iter().filter(awaits_write);
        let mut requests: Vec<_> = dirty.map(|id| self.request_for(id)).collect();
        requests.sort_unstable_by_key(|request| request.tag);
        let started = (requests.into_iter())
            .filter(|request| awaits_write(&request.frame))
            .try_for_each(|request| writeback.start(&self.me, request).map(drop));
        writeback.finish(&self.me).and(started)
    }

    fn request_for(&self, frame: FrameId) -> WriteRequest {
        WriteRequest {
            frame,
            tag: self.me.segment.frame(frame).tag(),
            writer: Writer::Bgwriter,
            context: Context::Normal,
            is_victim: false,
        }
    }

    /// Retires the frames that need neither a write nor a wait.
    pub(super) fn retire_clean(&self, barred: &mut Barred<'_>) -> Result<()> {
        for id in barred.left() {
            let claimed = ClaimedFrame::try_claim(&self.me.segment, id, self.me.id, 0);
            if let Some(frame) = claimed.ok().and_then(|claimed| claimed.try_own().ok())
                && let Some(frame) = self.evict_if_clean(frame)?
            {
                barred.retire(frame);
            }
        }
        Ok(())
    }

    fn evict_if_clean<'s>(&self, frame: OwnedFrame<'s>) -> Result<Option<OwnedFrame<'s>>> {
        let state = frame.header().state();
        if state.is_dirty() || state.writer().is_some() {
            return Ok(None);
        }
        self.evict_counted(frame, Context::Normal).map(Some)
    }

    /// Tries to empty a frame that is in use. It is written while we own it, so it stays clean.
    fn seize(&self, id: FrameId, writeback: &mut Writeback) -> Result<Option<OwnedFrame<'_>>> {
        let (me, header) = (&self.me, self.me.segment.frame(id));
        let fetch = Fetch {
            deadline: Some(Instant::now() + FRAME_PATIENCE),
            ..Fetch::default()
        };
        let claim = || ClaimedFrame::try_claim(&me.segment, id, me.id, 0).ok();
        let waiting = Waiting::Page(id, header.tag());
        let claimed = me.wait(waiting, &header.bell, fetch.deadline, claim)?;
        let frame = self.await_readers(claimed, &fetch).inspect_err(|_| {
            // Those who have waited behind us get their turn.
            std::thread::sleep(FRAME_PATIENCE);
        })?;
        let written = || header.state().writer().is_none().then_some(());
        me.wait(Waiting::Write(id), &header.bell, fetch.deadline, written)?;
        crash_point!("resize.seized");
        if header.tag() != Tag::NONE && header.state().is_dirty() {
            writeback.write(me, self.request_for(id))?;
        }
        self.evict_if_clean(frame)
    }
}

fn held(frames: usize) -> Error {
    let message = format!(
        "{frames} of the pages that would have to leave are held for longer than pool_wait; \
         let go of read guards and changes, and try again"
    );
    Error::new(ErrorKind::Busy, message)
}
