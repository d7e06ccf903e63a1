//! The checkpointer: it takes a checkpoint when asked, by time, and by the size of the WAL.

use std::time::Duration;

use shmem_layout::Milestone;

use super::actor::{Actor, Round};
use crate::checkpoint::{Pace, checkpoint, is_due_by_size, resident};
use crate::pool::PoolHandle;
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::writeback::Writeback;
use crate::{Error, Result, wal};

#[derive(Debug)]
pub(super) struct Checkpointer {
    writeback: Writeback,
    /// By the disk's clock, so that a simulation is repeatable.
    last_started_ns: u64,
}

impl Checkpointer {
    pub fn new(me: &SlotHandle) -> Self {
        Self {
            writeback: Writeback::overlapping(me),
            last_started_ns: me.now_ns(),
        }
    }

    fn since_last_start(&self, me: &SlotHandle) -> Duration {
        Duration::from_nanos(me.now_ns() - self.last_started_ns)
    }
}

impl Actor for Checkpointer {
    fn round(&mut self, PoolHandle { me, .. }: &PoolHandle) -> Result<Round> {
        let head = me.head();
        let (checkpoints, counters) = (&head.checkpoints, &head.counters);
        let until_due = head
            .duration(Key::CheckpointInterval)
            .saturating_sub(self.since_last_start(me));
        let (cause, count) = if is_due_by_size(&me.segment) {
            ("WAL size", &counters.checkpoints_by_wal_size)
        } else if checkpoints.is_owed() {
            ("request", &counters.checkpoints_requested)
        } else if !until_due.is_zero() {
            return Ok(Round::Idle(until_due));
        } else if head.wal.tail() > checkpoints.durable_redo() {
            ("time", &counters.checkpoints_timed)
        } else {
            self.last_started_ns = me.now_ns();
            return Ok(Round::Idle(Duration::MAX));
        };

        self.last_started_ns = me.now_ns();
        crate::checkpoint::tell_holds_the_time(me);
        let (number, pages_before) = (checkpoints.begin(), counters.checkpoint_pages.get());
        let outcome = me
            .files()
            .control()
            .and_then(|previous| checkpoint(me, &previous, &mut self.writeback, Pace::spread(me)));
        if outcome.is_ok() {
            let (pages, elapsed) = (
                counters.checkpoint_pages.get() - pages_before,
                self.since_last_start(me),
            );
            count.add(1);
            me.files().hold_reserve();
            counters.last_checkpoint_ns.set(elapsed.as_nanos() as u64);
            tracing::info!("checkpoint by {cause}: wrote {pages} pages in {elapsed:.1?}");
            if head.is_on(Key::WarmStart) && head.run.has_reached(Milestone::Warmed) {
                // Without it the next start is cold, and no worse.
                let _ = resident::save(me);
            }
        }
        // Freeing files is slow, so only a stop waits for it.
        let outcome = outcome.and_then(|spare| match head.wal.is_closed() {
            true => wal::remove_spare_files(me, &spare).map(|()| Vec::new()),
            false => Ok(spare),
        });
        checkpoints.end(number, outcome.as_ref().err().map(Error::encode).as_deref());
        wal::remove_spare_files(me, &outcome?).map(|()| Round::Worked)
    }
}
