//! The walwriter: it flushes what nobody else does, vouches for the last flush, and has the next
//! file ready where that pays. Once the log has come to rest, it sleeps until the next record.

use std::time::Duration;

use shmem_layout::Message;

use super::actor::{Actor, Round};
use crate::checkpoint::is_due_by_size;
use crate::pool::PoolHandle;
use crate::run::SlotHandle;
use crate::settings::{Key, Values};
use crate::wal::record::{Record, WITNESS_BYTES};
use crate::wal::{self, BACKLOG_BYTES};
use crate::{ErrorKind, Result, Role, sys};

/// While there are commits, the log tells the time at least once a second.
const BETWEEN_WITNESSES_NS: u64 = 500_000_000;

/// The log is at rest once it has not moved for this many times `wal_flush_delay`.
const DELAYS_TO_REST: u32 = 10;

/// Filling a file first doubles the bytes written, and spares each sync a journal commit. It
/// pays once half a file has taken this many syncs.
const SYNCS_WORTH_FILLING: u64 = 64;

#[derive(Debug)]
pub(super) struct Walwriter {
    /// By the disk's clock, so that a simulation is repeatable.
    last_flushed_ns: Option<u64>,
    /// The file that the tail was last seen in, and the count of syncs at the time.
    file_entered: (u64, u64),
    /// The last file that is known to exist.
    file_ready: u64,
    /// The end of our last witness.
    witnessed: u64,
    witnessed_ns: u64,
}

impl Walwriter {
    pub fn new(me: &SlotHandle) -> Self {
        let file = me.head().wal.tail() / me.files().wal_file_bytes();
        Self {
            last_flushed_ns: None,
            file_entered: (file, me.head().counters.wal_syncs.get()),
            file_ready: file,
            witnessed: 0,
            witnessed_ns: me.now_ns(),
        }
    }

    fn since_last_flush(&self, me: &SlotHandle) -> Duration {
        let now = me.now_ns();
        // Nothing was owed before the log stirred. A later time is another namespace's.
        let stirred = Some(me.head().wal.stirred_ns.get()).filter(|&ns| ns != 0 && ns <= now);
        (self.last_flushed_ns.max(stirred))
            .map_or(Duration::MAX, |last| Duration::from_nanos(now - last))
    }

    /// Gives back the ring's memory if the log has stood still, and says whether it is at rest.
    fn rest(&self, me: &SlotHandle) -> Result<bool> {
        let head = me.head();
        let last_work = self.witnessed_ns.max(head.wal.stirred_ns.get());
        let quiet = Duration::from_nanos(me.now_ns().saturating_sub(last_work));
        if !self.has_vouched(me) || quiet < DELAYS_TO_REST * head.duration(Key::WalFlushDelay) {
            return Ok(false);
        }
        wal::under_insert_lock(me, |wal| {
            if !head.wal.is_at_rest() && self.has_vouched(me) {
                wal.trim();
            }
            head.wal.is_at_rest()
        })
    }

    fn has_vouched(&self, me: &SlotHandle) -> bool {
        let head = me.head();
        head.wal.tail() <= self.witnessed.max(head.checkpoints.durable_redo())
    }

    /// Damage is told from a torn write only by a later record. So a log that has come to rest
    /// gets one, or its last flush could be lost unnoticed.
    fn vouch_for_last_flush(&mut self, me: &SlotHandle) -> Result<()> {
        let head = me.head();
        if self.has_vouched(me) {
            return Ok(());
        }
        let flushed = head.wal.flushed();
        let lsn = match wal::log(
            me,
            &Record::Witness {
                time_ns: sys::unix_ns(),
            },
        ) {
            Err(error) if error.kind() == ErrorKind::Stopped => return Ok(()),
            logged => logged?,
        };
        me.slot().finish_record();
        // If a commit got in before it, that one has no witness yet.
        self.witnessed = flushed + WITNESS_BYTES;
        self.witnessed_ns = me.now_ns();
        wal::flush(me, lsn)?;
        let _writing = me.writing()?;
        me.files().write_witness(&*me.files().control()?);
        Ok(())
    }

    fn prepare_next_file(&mut self, me: &SlotHandle) -> Result<()> {
        let (tail, size) = (me.head().wal.tail(), me.files().wal_file_bytes());
        let (file, syncs) = (tail / size, me.head().counters.wal_syncs.get());
        if self.file_entered.0 != file {
            self.file_entered = (file, syncs);
        }
        if self.file_ready <= file
            && tail % size >= size / 2
            && syncs - self.file_entered.1 >= SYNCS_WORTH_FILLING
        {
            self.file_ready = file + 1;
            wal::prepare_files(me, size / 2)?;
        }
        Ok(())
    }
}

impl Actor for Walwriter {
    fn round(&mut self, PoolHandle { me, .. }: &PoolHandle) -> Result<Round> {
        let head = me.head();
        if head.checkpoints.under_way().is_none() && is_due_by_size(&me.segment) {
            me.run.tell(Role::Checkpointer, Message::Look);
        }
        // Half the delay is for waiting, and half for the flush itself.
        let period = head.duration(Key::WalFlushDelay) / 2;
        let is_due = self.since_last_flush(me) >= period;
        let (flushed, tail) = (head.wal.flushed(), head.wal.tail());
        if is_due {
            self.last_flushed_ns = Some(me.now_ns());
        }
        if flushed < tail && (is_due || flushed / BACKLOG_BYTES != tail / BACKLOG_BYTES) {
            wal::flush(me, tail)?;
            if me.now_ns() - self.witnessed_ns >= BETWEEN_WITNESSES_NS {
                self.vouch_for_last_flush(me)?;
            }
            return Ok(Round::Worked);
        }
        if is_due {
            self.vouch_for_last_flush(me)?;
        }
        self.prepare_next_file(me)?;
        if self.rest(me)? {
            return Ok(Round::Idle(Duration::MAX));
        }
        Ok(Round::Idle(
            period.saturating_sub(self.since_last_flush(me)),
        ))
    }
}
