//! What all the clones of one `Store` have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lease::Lender;
use crate::run::{Run, SlotHandle};
use crate::wal;

/// When the last handle goes, what was committed through any of them is flushed. The roles would do
/// that soon, but they may be dead, or die with this process, as they do in a container.
#[derive(Debug)]
pub(super) struct Session {
    run: Arc<Run>,
    last_commit: AtomicU64,
    pub lender: Arc<Lender>,
}

impl Session {
    pub fn new(run: Arc<Run>) -> Self {
        Self {
            run,
            last_commit: AtomicU64::new(0),
            lender: Lender::new(),
        }
    }

    pub fn note_commit(&self, lsn: u64) {
        if lsn > self.last_commit.load(Relaxed) {
            self.last_commit.fetch_max(lsn, Relaxed);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let lsn = *self.last_commit.get_mut();
        if self.run.generation.is_forked() {
            return;
        }
        self.lender.close();
        if self.run.head().wal.flushed() >= lsn {
            return;
        }
        if let Err(error) = SlotHandle::utility(&self.run).and_then(|me| wal::flush(&me, lsn)) {
            tracing::warn!("commits that nobody had flushed may be lost: {error}");
        }
    }
}
