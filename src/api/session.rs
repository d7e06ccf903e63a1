//! What all the clones of one `Store` have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lease::Lender;
use crate::run::{Run, SlotHandle};
use crate::{Result, group, wal};

/// When the last handle goes, what was committed through any of them is flushed. The roles would do
/// that soon, but they may be dead, or die with this process, as they do in a container.
#[derive(Debug)]
pub(super) struct Session {
    run: Arc<Run>,
    last_commit: AtomicU64,
    /// The store goes with the last handle.
    is_temporary: bool,
    pub lender: Arc<Lender>,
}

impl Session {
    pub fn new(run: Arc<Run>, is_temporary: bool) -> Self {
        Self {
            run,
            last_commit: AtomicU64::new(0),
            is_temporary,
            lender: Lender::new(),
        }
    }

    pub fn note_commit(&self, lsn: u64) {
        if lsn > self.last_commit.load(Relaxed) {
            self.last_commit.fetch_max(lsn, Relaxed);
        }
    }

    /// Does what is left for the last handle to do. Afterwards nothing is.
    pub fn end(&mut self) -> Result<()> {
        let (lsn, run) = (std::mem::take(self.last_commit.get_mut()), &self.run);
        if run.generation.is_forked() {
            return Ok(());
        }
        self.lender.close();
        if std::mem::take(&mut self.is_temporary) {
            run.files.disk.directory().map_or(Ok(()), group::discard)
        } else if run.head().wal.flushed() < lsn {
            let flushed = SlotHandle::utility(run).and_then(|me| wal::flush(&me, lsn));
            flushed.map_err(|error| error.explaining("commits that nobody had flushed may be lost"))
        } else {
            Ok(())
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            tracing::warn!("{error}");
        }
    }
}
