//! The name and meaning of every figure, so that JSON and Prometheus cannot drift apart.

use std::fmt::{self, Display};
use std::time::Duration;

use millpond::{FollowerStatus, Histogram, HoldStatus, IoStats, PAGE_SIZE, Residency, Stats};

use super::derived::wal_since_checkpoint;

/// One figure that can be read from a `T`.
pub struct Figure<T> {
    /// The JSON key, and the end of the metric's name.
    pub key: &'static str,
    pub about: &'static str,
    /// Whether it only ever rises during a run.
    pub is_counter: bool,
    pub read: fn(&T) -> Reading,
}

#[derive(Clone, Copy)]
pub enum Reading {
    Count(u64),
    Time(Duration),
}

use Reading::{Count, Time};

impl Display for Reading {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Count(count) => count.fmt(out),
            Time(time) => time.as_secs_f64().fmt(out),
        }
    }
}

const fn counter<T>(key: &'static str, about: &'static str, read: fn(&T) -> Reading) -> Figure<T> {
    Figure {
        key,
        about,
        is_counter: true,
        read,
    }
}

const fn gauge<T>(key: &'static str, about: &'static str, read: fn(&T) -> Reading) -> Figure<T> {
    Figure {
        is_counter: false,
        ..counter(key, about, read)
    }
}

fn bytes(pages: u64) -> Reading {
    Count(pages * PAGE_SIZE as u64)
}

#[rustfmt::skip]
pub const GROUP: &[Figure<Stats>] = &[
    gauge("uptime_seconds", "Time since this run began.", |s| Time(s.uptime)),
    gauge("pool_pages", "Frames in the pool.", |s| Count(s.pool_pages)),
    counter("commits", "Changes committed.", |s| Count(s.commits)),
    counter("rollbacks", "Changes rolled back.", |s| Count(s.rollbacks)),
    counter("deadlocks", "Waits ended to break a cycle.", |s| Count(s.deadlocks)),
    counter("reaped", "Slots of dead processes cleaned up.", |s| Count(s.reaped)),
    counter("restarts", "Runs that were abandoned for a new one.", |s| Count(s.restarts)),
];

/// Figures of the whole group that stand under a heading.
pub const SECTIONS: [(&str, &[Figure<Stats>]); 4] = [
    ("wal", WAL),
    ("checkpoints", CHECKPOINTS),
    ("recovery", RECOVERY),
    ("views", VIEWS),
];

#[rustfmt::skip]
const WAL: &[Figure<Stats>] = &[
    gauge("inserted_lsn", "The end of the last record.", |s| Count(s.wal.inserted.get())),
    gauge("durable_lsn", "How far the WAL is synced.", |s| Count(s.wal.durable.get())),
    gauge("redo_lsn", "Where recovery would begin.", |s| Count(s.wal.redo.get())),
    gauge("used_bytes", "WAL since the redo point.", |s| Count(wal_since_checkpoint(s))),
    gauge("limit_bytes", "The setting max_wal_size.", |s| Count(s.wal.limit)),
    counter("records", "Records inserted.", |s| Count(s.wal.records)),
    counter("images", "New pages, which are logged whole.", |s| Count(s.wal.images)),
    counter("writes", "Writes to WAL files.", |s| Count(s.wal.writes)),
    counter("bytes_written", "Bytes in those writes.", |s| Count(s.wal.bytes_written)),
    counter("write_seconds", "Time in those writes.", |s| Time(s.wal.write_time)),
    counter("syncs", "Syncs of WAL files.", |s| Count(s.wal.syncs)),
    counter("sync_seconds", "Time in those syncs.", |s| Time(s.wal.sync_time)),
];

#[rustfmt::skip]
const CHECKPOINTS: &[Figure<Stats>] = &[
    counter("completed", "Checkpoints finished.", |s| Count(s.checkpoints.completed)),
    counter("timed", "Checkpoints begun by the clock.", |s| Count(s.checkpoints.timed)),
    counter("requested", "Checkpoints asked for.", |s| Count(s.checkpoints.requested)),
    counter("by_wal_size", "Checkpoints begun by the WAL's size.", |s| Count(s.checkpoints.by_wal_size)),
    counter("pages_written", "Pages written by checkpoints.", |s| Count(s.checkpoints.pages_written)),
    gauge("last_seconds", "How long the last checkpoint took.", |s| Time(s.checkpoints.last_duration)),
    gauge("running", "1 during a checkpoint.", |s| Count(s.checkpoints.progress.is_some().into())),
    gauge("pages_done", "Pages that the running checkpoint has dealt with.",
        |s| Count(s.checkpoints.progress.as_ref().map_or(0, |pages| pages.done))),
    gauge("pages_due", "Pages that it set out to write.",
        |s| Count(s.checkpoints.progress.as_ref().map_or(0, |pages| pages.total))),
];

#[rustfmt::skip]
const RECOVERY: &[Figure<Stats>] = &[
    gauge("records", "Records replayed when this run began.", |s| Count(s.recovery.records)),
    gauge("bytes", "WAL replayed when this run began.", |s| Count(s.recovery.bytes)),
    gauge("redo_seconds", "How long the replay took.", |s| Time(s.recovery.redo_time)),
];

#[rustfmt::skip]
const VIEWS: &[Figure<Stats>] = &[
    gauge("open", "Views that are open.", |s| Count(s.views.open)),
    gauge("oldest_age_seconds", "How long the oldest has been open.", |s| Time(s.views.oldest_age)),
    gauge("version_bytes", "What old versions of pages take.", |s| bytes(s.views.version_pages)),
    gauge("limit_bytes", "The setting max_version_size.", |s| bytes(s.views.version_limit)),
    counter("versions_kept", "Old versions of pages that were kept for views.", |s| Count(s.views.versions_kept)),
    counter("expired", "Views that were made to fail.", |s| Count(s.views.expired)),
    gauge("dropped_relations", "Dropped relations whose files stay for views.", |s| Count(s.views.dropped_relations)),
];

#[rustfmt::skip]
pub const IO: &[Figure<IoStats>] = &[
    counter("hits", "Pages found in the pool.", |io| Count(io.hits)),
    counter("misses", "Pages not found in the pool.", |io| Count(io.misses)),
    counter("reads", "Reads of data files.", |io| Count(io.reads)),
    counter("pages_read", "Pages in those reads.", |io| Count(io.pages_read)),
    counter("bytes_read", "Bytes in those reads.", |io| bytes(io.pages_read)),
    counter("read_seconds", "Time in those reads.", |io| Time(io.read_time)),
    counter("writes", "Writes to data files.", |io| Count(io.writes)),
    counter("pages_written", "Pages in those writes.", |io| Count(io.pages_written)),
    counter("bytes_written", "Bytes in those writes.", |io| bytes(io.pages_written)),
    counter("write_seconds", "Time in those writes.", |io| Time(io.write_time)),
    counter("writebacks", "Requests that the kernel write its cache out.", |io| Count(io.writebacks)),
    counter("writeback_seconds", "Time in those requests.", |io| Time(io.writeback_time)),
    counter("extends", "Extensions of data files.", |io| Count(io.extends)),
    counter("pages_extended", "Pages in those extensions.", |io| Count(io.pages_extended)),
    counter("bytes_extended", "Bytes in those extensions.", |io| bytes(io.pages_extended)),
    counter("extend_seconds", "Time in those extensions.", |io| Time(io.extend_time)),
    counter("fsyncs", "Syncs of data files.", |io| Count(io.fsyncs)),
    counter("fsync_seconds", "Time in those syncs.", |io| Time(io.fsync_time)),
    counter("evictions", "Pages pushed out of the pool.", |io| Count(io.evictions)),
    counter("run_evictions", "Pages sent out of the pool together with a victim.", |io| Count(io.run_evictions)),
    counter("gap_pages", "Clean pages written only to join two runs.", |io| Count(io.gap_pages)),
    counter("reuses", "Frames that a ring used again.", |io| Count(io.reuses)),
    counter("forced_wal_flushes", "WAL flushes that writing a page had to wait for.", |io| Count(io.forced_wal_flushes)),
    counter("overruns", "Batches that added more time than their budget.", |io| Count(io.overruns)),
];

#[rustfmt::skip]
pub const RESIDENCY: &[Figure<Residency>] = &[
    gauge("pages", "The relation's pages in the pool.", |relation| Count(relation.pages)),
    gauge("dirty", "Those changed since they were last written.", |relation| Count(relation.dirty)),
    gauge("pinned", "Those in use at this moment.", |relation| Count(relation.pinned)),
];

/// A histogram of nanoseconds that each role and context has.
pub struct Latency {
    pub key: &'static str,
    pub about: &'static str,
    pub read: fn(&IoStats) -> &Histogram,
}

#[rustfmt::skip]
pub const LATENCIES: [Latency; 3] = [
    Latency { key: "read_latency", about: "The time of each read.", read: |io| &io.read_latency },
    Latency { key: "write_latency", about: "The time of each write.", read: |io| &io.write_latency },
    Latency { key: "added_latency", about: "The time that combining added to each batch.", read: |io| &io.added_latency },
];

#[rustfmt::skip]
pub const HOLD: &[Figure<HoldStatus>] = &[
    gauge("lsn", "How far its holder has got.", |h| Count(h.lsn.get())),
    gauge("lag_bytes", "Durable log that its holder has yet to take.", |h| Count(h.lag_bytes)),
    gauge("lag_seconds", "Time since its holder last had all of the log.", |h| Time(h.lag)),
    gauge("active", "Whether its holder is running.", |h| Count(h.is_active.into())),
    gauge("broken", "Whether the log that it needs has been given up.", |h| Count(h.is_broken.into())),
];

#[rustfmt::skip]
pub const FOLLOWER: &[Figure<FollowerStatus>] = &[
    gauge("lsn", "How far it has got in the primary's log.", |f| Count(f.lsn.get())),
    gauge("lag_seconds", "Time since it last had all that the archive had.", |f| Time(f.lag)),
    gauge("active", "Whether it is being kept up to date.", |f| Count(f.is_active.into())),
];
