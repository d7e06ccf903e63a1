//! One slot's use of the clock hand, and its choice among runs of dirty pages.
//!
//! When a victim's cold neighbours leave with it, what stays in the pool grows together into long
//! runs. So for each dirty victim a few other runs are sampled, and the best one is evicted. Sampling
//! ages nothing: a faster hand would blur the usage counts, and add misses.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use shmem_layout::{FrameId, Segment, VictimQueue};

use crate::run::SlotHandle;
use crate::settings::Values;
use crate::writeback::{Bounds, Plan, WriteRequest, reads_within};
use crate::{Context, Writer};

/// The most steps that are taken from the shared hand at once.
const MAX_STRIDE: u64 = 16;
/// How many frames may be looked at for each run that is sampled.
const LOOKS_PER_SAMPLE: usize = 16;
/// A prime, so that samples spread over the pool and seldom come from one run.
const SAMPLING_STEP: usize = 61;

/// How many frames the bgwriter keeps in the queue of victims. A power of two.
pub(crate) fn victims_wanted(segment: &Segment) -> u64 {
    let frames = segment.pool().frames() as u64;
    1 << (frames / 32).clamp(4, VictimQueue::CAPACITY / 2).ilog2()
}

#[derive(Debug, Default)]
pub(crate) struct Hand {
    /// The steps that we have taken and not yet examined.
    steps: RefCell<Range<u64>>,
    /// The frame that was sampled last.
    sampled: Cell<Option<usize>>,
}

impl Hand {
    /// The next step of the clock, and its frame.
    #[inline]
    pub fn tick(&self, segment: &Segment) -> (u64, FrameId) {
        let (frames, mut steps) = (segment.pool().frames() as u64, self.steps.borrow_mut());
        if steps.is_empty() {
            // On the first turn every frame is empty, and steps that we never used would waste them.
            let stride = if steps.end < frames { 1 } else { frames / 512 };
            *steps = segment.head().clock.advance(stride.clamp(1, MAX_STRIDE));
        }
        let step = steps.start;
        steps.start += 1;
        (step, FrameId::new((step % frames) as usize))
    }

    /// What to write, now that the hand has met the cold and dirty frame `victim`.
    pub fn choose_run(
        &self,
        me: &SlotHandle,
        victim: FrameId,
        writer: Writer,
        context: Context,
    ) -> Plan {
        let (segment, policy) = (&me.segment, me.head().policy(writer));
        let request = |frame| WriteRequest {
            frame,
            tag: segment.frame(frame).tag(),
            writer,
            context,
            is_victim: true,
        };
        let mut bounds = Bounds::new(me, request(victim), &policy);
        // Anyone else would keep a user waiting, and has no frames to read into.
        if writer == Writer::Bgwriter {
            bounds.reads = reads_within(me, writer, &policy, bounds.pages);
        }
        let others = match bounds.pages {
            1 => 0,
            _ => policy.run_samples.saturating_sub(1) as usize,
        };
        let plan = |frame| Plan::around(segment, request(frame), bounds);
        let better = |best: Plan, other: Plan| {
            if other.worth > best.worth {
                other
            } else {
                best
            }
        };
        self.samples(segment, victim, others)
            .map(plan)
            .filter(|plan| plan.starts_its_run)
            .fold(plan(victim), better)
    }

    /// Up to `count` cold and dirty frames whose log is durable. Each call goes on from the last.
    fn samples(
        &self,
        segment: &Segment,
        first: FrameId,
        count: usize,
    ) -> impl Iterator<Item = FrameId> {
        let (frames, flushed) = (segment.pool().frames(), segment.head().wal.flushed());
        let next = move || {
            let index = (self.sampled.get().unwrap_or(first.index()) + SAMPLING_STEP) % frames;
            self.sampled.set(Some(index));
            FrameId::new(index)
        };
        let is_victim = move |&id: &FrameId| {
            let frame = segment.frame(id);
            frame.state().is_dirty_victim() && frame.lsn() <= flushed
        };
        let looks = (count * LOOKS_PER_SAMPLE).min(frames - 1);
        std::iter::repeat_with(next)
            .take(looks)
            .filter(is_victim)
            .take(count)
    }
}
