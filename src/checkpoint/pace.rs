//! When a checkpoint is due, and spreading it evenly over the time and the log that it has.

use std::time::{Duration, Instant};

use shmem_layout::Segment;

use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::{PAGE_SIZE, Result};

/// How long it can take to notice that somebody is in a hurry.
const NAP: Duration = Duration::from_millis(10);
/// The fraction of the schedule that is for writing. The rest is for the syncs.
const WRITING_FRACTION: f64 = 0.9;
/// Syncs are only kept apart, not stretched over all that is left.
const LONGEST_PAUSE_BETWEEN_SYNCS: Duration = Duration::from_millis(100);

fn first_changes(segment: &Segment) -> u64 {
    segment
        .used_slots()
        .map(|(_, slot)| slot.first_changes.get())
        .sum()
}

pub(super) fn restart_count_of_pages(segment: &Segment) {
    segment
        .head()
        .checkpoints
        .first_changes_before
        .set(first_changes(segment));
}

/// How near the pages changed since the redo point are to making the next checkpoint due, at 1.
///
/// Recovery reads and writes each of them, so they may take as much as the WAL may. It is never
/// less than twice the pool, or a store that fits in the pool would be written without pause.
fn load_of_pages(segment: &Segment) -> f64 {
    let head = segment.head();
    let changed =
        first_changes(segment).saturating_sub(head.checkpoints.first_changes_before.get());
    let limit = (head.size(Key::MaxWalSize) / PAGE_SIZE).max(2 * segment.pool().size());
    changed as f64 / limit as f64
}

/// Whether recovery would have enough to do to call for a checkpoint. One that starts at half the
/// WAL's limit has the other half to end in.
pub(crate) fn is_due_by_size(segment: &Segment) -> bool {
    let head = segment.head();
    let logged = head
        .wal
        .tail()
        .saturating_sub(head.checkpoints.durable_redo());
    logged >= head.get(Key::MaxWalSize) / 2 || load_of_pages(segment) >= 1.0
}

/// A checkpoint's schedule.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    FullSpeed,
    Spread { since: Instant, from_lsn: u64 },
}

impl Pace {
    pub fn spread(me: &SlotHandle) -> Self {
        Self::Spread {
            since: Instant::now(),
            from_lsn: me.head().wal.tail(),
        }
    }

    /// Whether having done this fraction of the work is more than the schedule asks.
    fn is_ahead(&self, me: &SlotHandle, done: f64) -> bool {
        let head = me.head();
        let Self::Spread { since, from_lsn } = *self else {
            return false;
        };
        let by_time =
            since.elapsed().as_secs_f64() / head.duration(Key::CheckpointInterval).as_secs_f64();
        // The next checkpoint falls due at half the limit.
        let by_wal = (head.wal.tail() - from_lsn) as f64 / (head.get(Key::MaxWalSize) / 2) as f64;
        !head.checkpoints.is_hurried()
            && done * head.get(Key::CheckpointSpread) as f64 / 100.0
                > by_time.max(by_wal).max(load_of_pages(&me.segment))
    }

    pub(super) fn is_ahead_in_writing(&self, me: &SlotHandle, done: usize, total: usize) -> bool {
        self.is_ahead(me, WRITING_FRACTION * done as f64 / total as f64)
    }

    pub(super) fn pause_in_writing(
        &self,
        me: &SlotHandle,
        done: usize,
        total: usize,
    ) -> Result<()> {
        while self.is_ahead_in_writing(me, done, total) {
            me.run.check()?;
            std::thread::sleep(NAP);
        }
        Ok(())
    }

    pub(super) fn pause_in_syncing(&self, me: &SlotHandle, done: usize, total: usize) {
        let (done, paused) = (
            WRITING_FRACTION + (1.0 - WRITING_FRACTION) * done as f64 / total as f64,
            Instant::now(),
        );
        while self.is_ahead(me, done) && paused.elapsed() < LONGEST_PAUSE_BETWEEN_SYNCS {
            std::thread::sleep(NAP);
        }
    }
}
