//! Statistics. They are kept in the segment, so they outlive the processes that they count.

mod histogram;
mod read;
mod residency;

use std::time::Duration;

pub use histogram::Histogram;
pub(crate) use read::age_of_view;
pub use residency::Residency;
pub(crate) use residency::residency;

use crate::{Context, Cut, Lsn, Role};

/// What the group has done since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// How long ago it started.
    pub uptime: Duration,
    /// The frames in the pool.
    pub pool_pages: u64,
    /// A row for every role in every context.
    pub io: Vec<IoStats>,
    /// Changes committed.
    pub commits: u64,
    /// Changes rolled back.
    pub rollbacks: u64,
    /// Deadlocks broken.
    pub deadlocks: u64,
    /// Dead backends and roles that were cleaned up after.
    pub reaped: u64,
    /// Times that the group started afresh because a run was poisoned.
    pub restarts: u64,
    /// Nanoseconds waited for commits to become durable.
    pub commit_latency: Histogram,
    /// The write-ahead log.
    pub wal: WalStats,
    /// Checkpoints.
    pub checkpoints: CheckpointStats,
    /// The recovery with which the group started.
    pub recovery: RecoveryStats,
    /// Views, and what is kept for them.
    pub views: ViewStats,
}

/// Views, and what is kept for them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewStats {
    /// How many are open, and have not expired.
    pub open: u64,
    /// How long the oldest of those has been open.
    pub oldest_age: Duration,
    /// The pages that old versions take now, in the pool or on disk. Some may be free for reuse.
    pub version_pages: u64,
    /// `max_version_size`, in pages.
    pub version_limit: u64,
    /// Old versions of pages that have been kept.
    pub versions_kept: u64,
    /// Views that have been made to fail.
    pub expired: u64,
    /// Dropped relations whose files stay for them.
    pub dropped_relations: u64,
}

/// The use of the pool and of data files by one role in one context.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IoStats {
    /// Who did it.
    pub role: Role,
    /// Through what.
    pub context: Context,
    /// Pages found in the pool.
    pub hits: u64,
    /// Pages not found there.
    pub misses: u64,
    /// Read requests.
    pub reads: u64,
    /// Pages that they read.
    pub pages_read: u64,
    /// Write requests.
    pub writes: u64,
    /// Pages that they wrote.
    pub pages_written: u64,
    /// Requests that the kernel start writing what it has cached.
    pub writebacks: u64,
    /// Times that a file was made longer.
    pub extends: u64,
    /// Pages added by that.
    pub pages_extended: u64,
    /// Pages put out of the pool to make room.
    pub evictions: u64,
    /// Pages that were sent out of the pool together with a victim. One that is used before its
    /// frame is taken stays.
    pub run_evictions: u64,
    /// Clean pages that were written only to join two runs.
    pub gap_pages: u64,
    /// Frames that a ring used again.
    pub reuses: u64,
    /// Syncs of data files.
    pub fsyncs: u64,
    /// Writes that had to flush the WAL first.
    pub forced_wal_flushes: u64,
    /// Writes to which combining added more time than the budget.
    pub overruns: u64,
    /// Time spent on reads.
    pub read_time: Duration,
    /// Time spent on writes.
    pub write_time: Duration,
    /// Time spent on writeback requests.
    pub writeback_time: Duration,
    /// Time spent making files longer.
    pub extend_time: Duration,
    /// Time spent on syncs.
    pub fsync_time: Duration,
    /// How often each reason ended a combined write.
    pub cuts: Vec<(Cut, u64)>,
    /// Pages in each write.
    pub write_pages: Histogram,
    /// Nanoseconds for each read.
    pub read_latency: Histogram,
    /// Nanoseconds for each write.
    pub write_latency: Histogram,
    /// Nanoseconds that combining added to each write.
    pub added_latency: Histogram,
}

/// The write-ahead log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WalStats {
    /// The end of the last record.
    pub inserted: Lsn,
    /// How far the log is on disk.
    pub durable: Lsn,
    /// Where recovery would begin.
    pub redo: Lsn,
    /// Records logged.
    pub records: u64,
    /// Whole pages logged.
    pub images: u64,
    /// Write requests.
    pub writes: u64,
    /// Bytes that they wrote.
    pub bytes_written: u64,
    /// Syncs.
    pub syncs: u64,
    /// `max_wal_size`, in bytes.
    pub limit: u64,
    /// Time spent on writes.
    pub write_time: Duration,
    /// Time spent on syncs.
    pub sync_time: Duration,
}

/// Checkpoints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckpointStats {
    /// All that were completed.
    pub completed: u64,
    /// Those due to `checkpoint_interval`.
    pub timed: u64,
    /// Those that somebody asked for.
    pub requested: u64,
    /// Those due to `max_wal_size`.
    pub by_wal_size: u64,
    /// Pages that they wrote.
    pub pages_written: u64,
    /// How long the last one took.
    pub last_duration: Duration,
    /// The pages of the one under way.
    pub progress: Option<Progress>,
}

/// A replay of the write-ahead log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecoveryStats {
    /// Records replayed.
    pub records: u64,
    /// Bytes of log replayed.
    pub bytes: u64,
    /// The time that took, without start-up or the closing checkpoint.
    pub redo_time: Duration,
}

/// How far a long job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is done.
    pub done: u64,
    /// What there is in all.
    pub total: u64,
}
