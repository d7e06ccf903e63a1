//! A pool that sizes itself.
//!
//! Its *size* doubles when the [ghosts](shmem_layout::Ghosts) show that a larger one would have
//! spared misses. Frames get their memory only when few or none are unused, each time after a look
//! at what the machine allows. The bgwriter gives memory back when it gets scarce or is not used.

use std::time::{Duration, Instant};

use shmem_layout::{Message, Request, Resize, Segment, Tag, Waiting};

use super::{Allowance, Fetch, Loader, PoolHandle};
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::sys::coarse_ns;
use crate::writeback::Writeback;
use crate::{Context, ErrorKind, PAGE_SIZE, Result, Role};

/// The frames at the start, and the fewest that there are: 512 KiB.
pub(crate) const FIRST_FRAMES: usize = 64;
/// The size at the start, which gives scans their read-ahead and rings their room: 32 MiB.
const FIRST_SIZE: usize = 4096;
/// The frames in a huge page. A pool that has no more is not worth watching.
const STEP_FRAMES: usize = 256;
/// The size doubles once this part of it has been missed avoidably, by at least that many samples.
const AVOIDABLE_DIVISOR: u32 = 32;
const SAMPLES_MIN: u32 = 4;
/// Avoidable misses are forgotten after twice the size in misses, or this many.
const WINDOW_MIN: u32 = 16384;
/// A miss in a pool that is filling reads this many pages: 256 KiB.
const AROUND_PAGES: u16 = 32;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// The watch looks this often at a pool of that many frames or more, and less often at a smaller.
const WATCH: Duration = Duration::from_millis(100);
const WATCHED_FRAMES: usize = 8192;
/// It gives back this many frames at a time, so that memory comes free while pages are written.
const SHRINK_FRAMES: usize = 8192;
/// How long a miss waits for the frames that another is adding, before it evicts a page instead.
const GROWTH_PATIENCE: Duration = Duration::from_millis(50);
/// Racing misses can take the hand this far past the last frame before any of them waits.
const OVERRUN_FRAMES: usize = 4;
/// Misses that use up the last frames remind the bgwriter this often.
const REMINDER_FRAMES: usize = 64;
const SHRINK_PATIENCE: Duration = Duration::from_millis(10);

fn is_auto(segment: &Segment) -> bool {
    !segment.head().is_on(Key::PoolSize)
}

/// Notes and returns how many frames the machine allows now.
fn note_allowed(segment: &Segment, allowance: &Allowance) -> usize {
    let frames = allowance.frames(segment.head().get(Key::PoolShare));
    let frames = match frames.min(segment.geometry().max_frames) {
        frames if frames >= STEP_FRAMES => frames / STEP_FRAMES * STEP_FRAMES,
        frames => frames.max(FIRST_FRAMES),
    };
    segment.pool().allowed.set(frames as u64);
    frames
}

fn look(segment: &Segment) -> usize {
    note_allowed(segment, &Allowance::of(segment))
}

/// The frames that there are once `frames` have grown by one step.
fn after_step(frames: usize) -> usize {
    match frames {
        ..STEP_FRAMES => (frames + 1).next_power_of_two(),
        _ => (frames + (frames / 32).clamp(1, 4 * STEP_FRAMES)).next_multiple_of(STEP_FRAMES),
    }
}

/// Whether the bgwriter should add the next frames. The kernel has to zero them, and a miss that
/// waited for that would hold up all who want the pages of its change.
fn is_nearly_used(segment: &Segment) -> bool {
    let (frames, hand) = (segment.pool().frames(), segment.head().clock.hand());
    (FIRST_SIZE..segment.pool().size()).contains(&frames)
        && (frames as u64).saturating_sub(hand) <= (after_step(frames) - frames) as u64
}

/// Gives a new pool that sizes itself its first size.
pub(crate) fn begin_sizing(segment: &Segment, allowance: &Allowance) {
    if is_auto(segment) {
        let allowed = note_allowed(segment, allowance);
        segment.pool().set_target(FIRST_SIZE.min(allowed));
    }
}

/// Raises the size of a pool that sizes itself, for pages that are known to be wanted.
pub(crate) fn expect_pages(segment: &Segment, pages: usize) {
    let pool = segment.pool();
    if is_auto(segment) && pages > pool.size() {
        pool.set_target(pages.next_multiple_of(STEP_FRAMES).min(look(segment)));
    }
}

impl PoolHandle {
    /// Doubles the size, if this is one of many misses that a larger pool would have spared.
    #[inline]
    pub(super) fn note_miss(&self, tag: Tag, fetch: &Fetch<'_>) {
        let segment = &self.me.segment;
        if fetch.ring.is_some() || !is_auto(segment) {
            return;
        }
        let (pool, ghosts) = (segment.pool(), &segment.head().ghosts);
        let horizon = pool.allowed.get().max(WINDOW_MIN.into()) as usize;
        let Some(misses) = ghosts.note_miss(tag, horizon) else {
            return;
        };
        let size = pool.size();
        let enough = (size as u32 / AVOIDABLE_DIVISOR).max(SAMPLES_MIN);
        let window = (size as u32).saturating_mul(2).max(WINDOW_MIN);
        // A pool that still has frames to come misses only because it is cold.
        if ghosts.count_avoidable(misses.min(enough / SAMPLES_MIN), enough, window)
            && segment.unused_frames() <= size / 8
        {
            if pool.looks.take_turn(coarse_ns(), BETWEEN_LOOKS) {
                look(segment);
            }
            pool.set_target((2 * size).min(pool.allowed.get() as usize));
            pool.doubled_to.set(pool.size() as u64);
        }
    }

    /// Reads the neighbours of a page that has missed, while misses have made the pool larger than it
    /// has pages for. One at a time, a large pool would take minutes to fill.
    pub(super) fn read_around(&self, tag: Tag, fetch: &Fetch<'_>) {
        let (me, segment) = (&self.me, &self.me.segment);
        if fetch.ring.is_some()
            || fetch.deadline.is_some()
            || fetch.foreseen
            || segment.pool().doubled_to.get() != segment.pool().size() as u64
            || segment.unused_frames() < 2 * usize::from(AROUND_PAGES)
            || !me.head().is_on(Key::ReadAhead)
        {
            return;
        }
        let first = tag.with_block(tag.block() - tag.block() % u32::from(AROUND_PAGES));
        let size = segment.relations().size(tag).unwrap_or(0);
        let end = size.min(u64::from(first.block()) + u64::from(AROUND_PAGES));
        let neighbours = (first.block().into()..end).map(|block| tag.with_block(block as u32));
        let reserved =
            neighbours.filter(|&neighbour| self.reserve_cold(neighbour).unwrap_or(false));
        if reserved.count() > 0 {
            let request = Request {
                first,
                pages: AROUND_PAGES,
                context: Context::Normal as u16,
            };
            Loader::read_now(me, request);
        }
    }

    /// Gives `tag` a frame that is the first to go unless it is used, and says whether it did.
    fn reserve_cold(&self, tag: Tag) -> Result<bool> {
        if self.me.segment.table().find(tag).is_some() {
            return Ok(false);
        }
        // It waits for frames that are on their way, but not for a victim.
        self.fill_out(&Fetch::default())?;
        let mut frame = self.empty_frame(&Fetch {
            deadline: Some(Instant::now()),
            ..Fetch::default()
        })?;
        frame.set_usage(0);
        Ok(frame.set_tag(tag, &self.lock_partition(tag)?).is_ok())
    }

    /// Adds frames, if all have been used and the pool's size calls for more.
    #[inline]
    pub(super) fn fill_out(&self, fetch: &Fetch<'_>) -> Result<()> {
        let (me, pool) = (&self.me, self.me.segment.pool());
        let size = match fetch.ring {
            Some(_) => pool.size().min(FIRST_SIZE),
            None => pool.size(),
        };
        let hand = || me.head().clock.hand() as usize;
        let is_short = || pool.frames() < size && hand() >= pool.frames();
        if !is_short() {
            if pool.frames() < size
                && hand().is_multiple_of(REMINDER_FRAMES)
                && is_nearly_used(&me.segment)
            {
                me.run.tell(Role::Bgwriter, Message::Look);
            }
            return Ok(());
        }
        let mut resize = self.try_resize();
        // Once the hand has gone on, the holder of the lock has already been too slow for somebody.
        if resize.is_none() && is_auto(&me.segment) && hand() < pool.frames() + OVERRUN_FRAMES {
            let latest = Instant::now() + GROWTH_PATIENCE;
            let deadline = fetch.deadline.map_or(latest, |own| own.min(latest));
            let ready = || match is_short() {
                true => self.try_resize().map(Some),
                false => Some(None),
            };
            resize = match me.wait(Waiting::Resize, &pool.lock.bell, Some(deadline), ready) {
                Err(error) if error.kind() == ErrorKind::TimedOut => None,
                other => other?,
            };
        }
        if let Some(resize) = resize.as_mut().filter(|_| is_short()) {
            self.add_frames(resize, size);
        }
        Ok(())
    }

    /// Takes one step towards `size`, and settles for the frames that there are if the machine allows no more.
    fn add_frames(&self, resize: &mut Resize<'_>, size: usize) {
        let (segment, pool) = (&self.me.segment, self.me.segment.pool());
        if is_auto(segment) {
            let most = size.min(look(segment));
            if self.step_towards(resize, most).is_err() || pool.frames() >= most && most < size {
                pool.set_target(0);
            }
        }
    }

    /// Adds frames to a pool all of whose frames are held, past its share if need be. Says whether
    /// it did, or somebody else may be doing so.
    #[cold]
    pub(super) fn relieve(&self) -> bool {
        let segment = &self.me.segment;
        is_auto(segment)
            && self.try_resize().is_none_or(|mut resize| {
                let most = segment.pool().frames() + STEP_FRAMES;
                is_auto(segment)
                    && most <= segment.geometry().max_frames
                    && Allowance::of(segment).check(most).is_ok()
                    && self.step_towards(&mut resize, most).is_ok()
            })
    }

    /// Adds the next few frames: few enough that the miss which waits for them is not kept long.
    fn step_towards(&self, resize: &mut Resize<'_>, most: usize) -> Result<()> {
        let frames = self.me.segment.pool().frames();
        let next = after_step(frames);
        if next.min(most) > frames {
            self.grow(resize, next.min(most))?;
            if next > STEP_FRAMES && frames <= STEP_FRAMES {
                self.me.run.need(Role::Bgwriter);
            }
        }
        Ok(())
    }
}

/// The bgwriter's watch over the pool's memory. It also finishes a resize whose process died.
#[derive(Debug)]
pub(crate) struct Sizer {
    next_look: Instant,
    /// The count of accesses to the pool, and since when it has not moved.
    accesses: u64,
    idle_since: Instant,
}

fn accesses(segment: &Segment) -> u64 {
    let hits = segment.used_slots().flat_map(|(_, slot)| &slot.hits);
    let rows = segment.head().counters.io.iter().flatten();
    (hits
        .map(|hits| hits.get())
        .chain(rows.map(|io| io.misses.get())))
    .sum()
}

impl Sizer {
    pub fn new(segment: &Segment) -> Self {
        Self {
            next_look: Instant::now(),
            accesses: accesses(segment),
            idle_since: Instant::now(),
        }
    }

    /// Resizes the pool if that is due, and returns how long the next look can wait.
    pub fn tend(&mut self, handle: &PoolHandle, writeback: &mut Writeback) -> Result<Duration> {
        let (me, pool) = (&handle.me, handle.me.segment.pool());
        if let Some(bytes) = pool.take_request()
            && let Err(error) = handle.set_size(bytes)
        {
            tracing::warn!("pool_size not reloaded: {error}");
        }
        let is_settled = || match me.head().size(Key::PoolSize) / PAGE_SIZE {
            0 => pool.reach() <= STEP_FRAMES,
            // A miss may have doubled the size just as the pool was given one.
            frames => [pool.frames(), pool.reach(), pool.size()] == [frames; 3],
        };
        if is_settled() {
            return Ok(Duration::MAX);
        }
        if is_nearly_used(&me.segment)
            && let Some(mut resize) = handle.try_resize()
        {
            handle.add_frames(&mut resize, pool.size());
        }
        if Instant::now() >= self.next_look {
            // The lock may be that of a dead resizer, which is about to be reaped.
            self.next_look = Instant::now() + WATCH;
            if let Some(mut resize) = handle.try_resize() {
                let pause = WATCH * (WATCHED_FRAMES / pool.reach()).max(1) as u32;
                self.next_look = Instant::now() + pause;
                match me.head().size(Key::PoolSize) / PAGE_SIZE {
                    0 => self.give_back(handle, &mut resize, writeback)?,
                    frames => handle.resize_to(&mut resize, frames, writeback, SHRINK_PATIENCE)?,
                }
            }
        }
        Ok(self.next_look.saturating_duration_since(Instant::now()))
    }

    /// How many frames the pool is to keep.
    fn frames_to_keep(&mut self, me: &SlotHandle) -> usize {
        let (pool, idle) = (me.segment.pool(), me.head().duration(Key::PoolIdle));
        let (frames, allowed) = (pool.frames(), look(&me.segment));
        // Some slack keeps it from following every small change in what is free.
        if frames > allowed + allowed / 16 {
            pool.set_target(0);
            return allowed;
        }
        if idle.is_zero() || self.idle_since.elapsed() < idle {
            return frames;
        }
        self.idle_since = Instant::now();
        if std::mem::replace(&mut self.accesses, accesses(&me.segment)) != self.accesses {
            return frames;
        }
        pool.set_target(FIRST_SIZE.min(allowed));
        (frames / 2).next_multiple_of(STEP_FRAMES).min(frames)
    }

    /// A page that is held stays where it is, and the rest go all the same.
    fn give_back(
        &mut self,
        handle: &PoolHandle,
        resize: &mut Resize<'_>,
        writeback: &mut Writeback,
    ) -> Result<()> {
        let (pool, keep) = (handle.me.segment.pool(), self.frames_to_keep(&handle.me));
        while pool.reach() > keep {
            let first = pool.frames().saturating_sub(SHRINK_FRAMES).max(keep);
            let mut barred = resize.bar_from(first);
            let drained = handle.drain(&mut barred, writeback, SHRINK_PATIENCE);
            // Even if the disk takes no writes.
            let retired = handle.retire_clean(&mut barred);
            barred.release();
            if first == keep {
                return drained.or_else(|error| {
                    if error.is_retryable() {
                        retired
                    } else {
                        Err(error)
                    }
                });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{FIRST_SIZE, STEP_FRAMES};
    use crate::lab::Solo;
    use crate::{Options, Role};

    #[test]
    fn a_doubling_that_comes_after_a_fixed_size_is_taken_back() {
        let dir = tempfile::tempdir().unwrap();
        let solo = Solo::open(dir.path(), &Options::new().pool_size(1 << 20)).unwrap();
        solo.store().run.segment.pool().set_target(8192);
        solo.step(Role::Bgwriter).unwrap();
        assert_eq!(solo.store().stats().pool_pages, 128);
    }

    #[test]
    fn the_bgwriter_stays_one_step_ahead_of_the_misses() {
        let dir = tempfile::tempdir().unwrap();
        let solo = Solo::open(dir.path(), &Options::new()).unwrap();
        let (store, pool) = (solo.store(), solo.store().run.segment.pool());
        let (relation, backend) = (store.relation("r").unwrap(), store.backend().unwrap());
        store.set("extend_method", "sparse").unwrap();
        store.extend(&relation, 4000).unwrap();
        (relation.blocks(0..4000)).for_each(|block| drop(backend.read(block).unwrap()));
        pool.set_target(2 * FIRST_SIZE);
        assert_eq!(pool.frames(), FIRST_SIZE);
        for _ in 0..2 {
            solo.step(Role::Bgwriter).unwrap();
            assert_eq!(pool.frames(), FIRST_SIZE + STEP_FRAMES);
        }
    }
}
