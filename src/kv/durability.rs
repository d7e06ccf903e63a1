//! When a write reaches the disk, and keeping readers from it until then.
//!
//! A durable write *marks* its leaves, lets go of them, and only then flushes, so that writers of
//! one leaf share their syncs. Whoever finds a marked leaf whose LSN is not yet durable flushes
//! that far before it shows what it read. A deferred write does the same, and takes the mark off.

use crate::{Backend, Lsn, Result};

/// When a write reaches the disk. It is atomic, and visible on return, either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Before the call returns, and before anyone outside a transaction sees it. Concurrent
    /// writers share their syncs.
    #[default]
    Immediate,
    /// Within `wal_flush_delay`, or at [`Store::flush`](crate::Store::flush) or the backend's
    /// next durable write, even one that changes nothing. It survives its process's death, but a
    /// crash of the machine or of the whole group may undo the newest writes.
    Deferred,
}

/// The latest durable write among the leaves that somebody has read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Promised(Lsn);

impl Default for Promised {
    fn default() -> Self {
        Promised(Lsn::ZERO)
    }
}

impl Promised {
    #[inline]
    pub fn note(&mut self, page: &[u8], lsn: Lsn) {
        if super::node::is_marked(page) {
            self.0 = self.0.max(lsn);
        }
    }

    pub fn include(&mut self, other: Promised) {
        self.0 = self.0.max(other.0);
    }

    /// Whether a flush up to `lsn` covers it.
    pub fn is_within(self, lsn: Lsn) -> bool {
        self.0 <= lsn
    }

    #[inline]
    pub fn is_durable(self, backend: &Backend) -> bool {
        self.0 == Lsn::ZERO || self.0 <= backend.durable_lsn()
    }

    #[inline]
    pub fn make_durable(self, backend: &Backend) -> Result<()> {
        if self.is_durable(backend) {
            return Ok(());
        }
        backend.flush(self.0)
    }
}
