//! What happens when every frame is in use.
//!
//! Backends that each hold some pages and want more can jam the pool. The highest slot among them
//! gives way at once, as in a cycle of waits, and stays out until the others have their frames.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use shmem_layout::{Segment, SlotId, Waiting};

use super::{Fetch, PoolHandle};
use crate::run::{is_overdue, waiters_behind};
use crate::settings::{Key, Values};
use crate::sys::interrupt;
use crate::{Error, ErrorKind, Result};

const BETWEEN_SWEEPS: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(16);

impl PoolHandle {
    /// Sweeps again and again, until there is a victim or no hope of one.
    #[cold]
    pub(super) fn await_victim<T>(
        &self,
        fetch: &Fetch<'_>,
        sweep: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        let (me, deadline) = (&self.me, self.end_of_patience(fetch));
        let started = Instant::now();
        if self.relieve()
            && let Some(victim) = sweep()?
        {
            return Ok(victim);
        }
        while !is_overdue(deadline) {
            me.name_thread();
            me.slot().set_waiting(Some(Waiting::FreeFrame));
            me.run.look_for_dead();
            std::thread::sleep((started.elapsed() / 4).clamp(BETWEEN_SWEEPS, LONGEST_SLEEP));
            let must_give_way = who_must_give_way(&me.segment) == Some(me.id);
            me.slot().set_waiting(None);
            me.run.check().and_then(|()| interrupt::check())?;
            let may_grow = self.relieve();
            if let Some(victim) = sweep()? {
                return Ok(victim);
            }
            if must_give_way && !may_grow {
                self.gave_way.set(true);
                break;
            }
        }
        let frames = me.segment.pool().frames();
        let message = format!(
            "all {frames} frames of the pool are in use; hold fewer pages and try again, or raise pool_size"
        );
        Err(Error::new(ErrorKind::PoolExhausted, message))
    }

    /// After giving way, waits until nobody wants a frame. The caller's change holds no page.
    #[inline]
    pub fn back_off(&self, fetch: &Fetch<'_>) {
        if self.gave_way.get() {
            self.wait_for_free_frames(fetch);
        }
    }

    #[cold]
    fn wait_for_free_frames(&self, fetch: &Fetch<'_>) {
        self.gave_way.set(false);
        let (me, deadline) = (&self.me, self.end_of_patience(fetch));
        // The others may be waiting for our read guards.
        let mut is_calm = !self.guards.is_empty();
        while !is_calm && !is_overdue(deadline) {
            // By chance, so that those who gave way do not all come back together.
            std::thread::sleep(LONGEST_SLEEP.mul_f32(fastrand::f32()));
            let mut slots = me.segment.used_slots();
            is_calm = !slots.any(|(id, _)| wait_of(&me.segment, id) == Some(Waiting::FreeFrame));
        }
    }

    fn end_of_patience(&self, fetch: &Fetch<'_>) -> Option<Instant> {
        let patience = Instant::now() + self.me.head().duration(Key::PoolWait);
        fetch.deadline.into_iter().chain([patience]).min()
    }
}

fn wait_of(segment: &Segment, slot: SlotId) -> Option<Waiting> {
    segment.slot(slot).waiting().map(|(waiting, _)| waiting)
}

/// The highest slot that wants another frame, if every frame is held by a thread that waits.
fn who_must_give_way(segment: &Segment) -> Option<SlotId> {
    let (mut holders, mut shared) = (BTreeSet::new(), HashSet::new());
    for (id, _) in segment.used_slots() {
        for (_, frame) in segment.shares()[id.index()].held() {
            holders.insert(id);
            shared.insert(frame.index());
        }
    }
    for (id, frame) in segment.frames().take(segment.pool().frames()) {
        match frame.state().owner() {
            Some(owner) => _ = holders.insert(owner),
            None if shared.contains(&id.index()) => {}
            None => return None,
        }
    }
    let mut highest = None;
    for holder in holders {
        let waiter = waiters_behind(segment, holder).next()?;
        match wait_of(segment, waiter)? {
            Waiting::FreeFrame => highest = highest.max(Some(waiter)),
            Waiting::Page(..) | Waiting::Readers(_) => {}
            _ => return None,
        }
    }
    highest
}
