//! The bgwriter: it keeps the queue of victims filled while dirty pages are being evicted, writes
//! behind rings, and gives the pool's memory back.

use shmem_layout::{FrameId, Request, Segment};

use super::actor::{Actor, Round};
use crate::pool::{Loader, PoolHandle, Sizer, victims_wanted};
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::writeback::{Plan, WriteRequest, Writeback, overlapping_pipeline};
use crate::{Context, Result, Writer};

#[derive(Debug)]
pub(super) struct Bgwriter {
    writeback: Writeback,
    /// For gaps. It is made when the first is filled.
    loader: Option<Loader>,
    /// A step of the clock before which there was no dirty victim.
    clean_until: u64,
    sizer: Sizer,
}

impl Bgwriter {
    pub fn new(me: &SlotHandle) -> Self {
        Self {
            writeback: Writeback::overlapping(me),
            loader: None,
            clean_until: 0,
            sizer: Sizer::new(&me.segment),
        }
    }

    /// Goes on for as long as the queue and the rings give it work. Says whether they gave any.
    fn clean(&mut self, pool: &PoolHandle) -> Result<bool> {
        let (me, segment) = (&pool.me, &pool.me.segment);
        let mut worked = false;
        // That many writes are enough for one round, however busy.
        for _ in 0..victims_wanted(segment) {
            let mut had_work = false;
            for (_, slot) in segment.used_slots() {
                while let Some(request) = slot.write_behind.pop() {
                    had_work = true;
                    self.write_behind(me, request)?;
                }
            }
            if let Some(victim) = self.next_dirty_victim(pool) {
                had_work |= self.evict_run(pool, victim)?;
            }
            worked |= had_work;
            if !had_work || self.writeback.has_failed() {
                break;
            }
        }
        Ok(worked)
    }

    /// Moves the hand to the next dirty victim and queues the clean ones on the way, unless the queue
    /// is long enough. Where all are clean, the backends are quicker by themselves.
    fn next_dirty_victim(&mut self, pool: &PoolHandle) -> Option<FrameId> {
        let (segment, queue) = (&pool.me.segment, &pool.me.head().victims);
        let coming = self.writeback.pages_in_flight() as u64;
        let is_short = || queue.waiting() + coming < victims_wanted(segment);
        while is_short() && self.sees_dirty_victim(segment) {
            let (_, id) = pool.hand.tick(segment);
            match segment.frame(id).age() {
                Some(state) if state.awaits_write() => return Some(id),
                Some(state) if !state.is_dirty() => queue.push(id),
                _ => {}
            }
        }
        None
    }

    /// Whether the hand will soon meet a frame that is cold and dirty.
    fn sees_dirty_victim(&mut self, segment: &Segment) -> bool {
        let pool = segment.pool();
        let (frames, hand) = (pool.frames() as u64, segment.head().clock.hand());
        if frames < pool.size() as u64 {
            return false;
        }
        let is_dirty_victim = |step: &u64| {
            let id = FrameId::new((step % frames) as usize);
            segment.frame(id).state().is_dirty_victim()
        };
        let end = hand + frames.min(2 * victims_wanted(segment));
        // The hand goes back when the pool grows.
        let start = Some(self.clean_until).filter(|step| (hand..=end).contains(step));
        let found = (start.unwrap_or(hand)..end).find(is_dirty_victim);
        self.clean_until = found.unwrap_or(end);
        found.is_some()
    }

    /// Starts writing the best run that `victim` leads to, and says whether it could.
    fn evict_run(&mut self, pool: &PoolHandle, victim: FrameId) -> Result<bool> {
        let me = &pool.me;
        let run = pool
            .hand
            .choose_run(me, victim, Writer::Bgwriter, Context::Normal);
        self.read_gaps(pool, &run)?;
        Ok(!self.writeback.start(me, run.request)?.is_empty())
    }

    /// A gap comes into the pool like any page, so it is checked, and nobody else writes it meanwhile.
    fn read_gaps(&mut self, pool: &PoolHandle, run: &Plan) -> Result<()> {
        let (me, mut gaps) = (&pool.me, Vec::new());
        for tag in run.absent() {
            gaps.extend(pool.reserve_from_queue(tag)?.then_some(tag));
        }
        if gaps.is_empty() {
            return Ok(());
        }
        let loader = self
            .loader
            .get_or_insert_with(|| Loader::new(overlapping_pipeline(me)));
        let context = Context::Normal as u16;
        for first in gaps {
            loader.start(
                me,
                Request {
                    first,
                    pages: 1,
                    context,
                },
            );
        }
        loader.finish(me);
        Ok(())
    }

    fn write_behind(&mut self, me: &SlotHandle, request: Request) -> Result<()> {
        let context = Context::ALL[usize::from(request.context) % Context::ALL.len()];
        let writer = context.ring_writer().unwrap_or(Writer::Bgwriter);
        let mut block = u64::from(request.first.block());
        let end = block + u64::from(request.pages);
        while block < end {
            let tag = request.first.with_block(block as u32);
            block += 1;
            if let Some(frame) = me
                .segment
                .table()
                .find(tag)
                .filter(|&id| me.segment.frame(id).state().awaits_write())
            {
                block = block.max(
                    self.writeback
                        .start(
                            me,
                            WriteRequest {
                                frame,
                                tag,
                                writer,
                                context,
                                is_victim: false,
                            },
                        )?
                        .end,
                );
            }
        }
        Ok(())
    }
}

impl Actor for Bgwriter {
    fn round(&mut self, pool: &PoolHandle) -> Result<Round> {
        let me = &pool.me;
        let pause = self.sizer.tend(pool, &mut self.writeback)?;
        if !me.head().is_on(Key::BackgroundWrites) {
            return Ok(Round::Idle(pause));
        }
        let worked = self.clean(pool);
        self.writeback.finish(me)?;
        Ok(if worked? {
            Round::Worked
        } else {
            Round::Idle(pause)
        })
    }
}
