//! Continuous backup, restore to a moment, and read replicas.
//!
//! A [`Remote`] is the archive of one store in a [`Bucket`]. The library has no network code: the
//! command line brings buckets for S3 and its kin, and a program can bring its own.
//!
//! ```no_run
//! use millpond::replica::{Bucket, Remote, Until};
//! use millpond::{Options, Store};
//!
//! # fn run(bucket: impl Bucket) -> millpond::Result<()> {
//! let remote = Remote::new(bucket);
//! remote.replicate_once(&Store::open("data")?)?;
//! remote.restore("copy", Until::Latest)?;
//! remote.follow(&Options::new(), "replica")?; // until it is promoted
//! # Ok(())
//! # }
//! ```

// The objects, which docs/replication.md describes, and the ways to them.
mod bucket;
mod format;
mod in_flight;
mod objects;

// Writing: `replicate` is the loop, which `ship`s the log and keeps the `bases`. Both `copy` pages.
mod bases;
mod copy;
mod lineage;
mod replicate;
mod retention;
mod ship;

// Reading: `follow` and `restore` both `apply` the log.
mod apply;
mod era;
mod follow;
mod inspect;
mod moment;
mod position;
mod restore;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

pub use self::bucket::Bucket;
pub use self::follow::promote;
pub use self::inspect::Span;
pub use self::moment::Until;
pub use self::replicate::Shipped;
pub use self::restore::Restored;
use crate::Lsn;
use crate::archive::{Compression, MAX_JOBS};

/// A state of the primary that can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moment {
    /// It has the commits up to this LSN of the primary.
    pub lsn: Lsn,
    /// The last time that the log tells up to there, by the primary's clock.
    pub time: SystemTime,
}

/// The archive of one store in a bucket, and how to work on it.
#[derive(Clone)]
#[must_use]
pub struct Remote {
    bucket: Arc<dyn Bucket>,
    interval: Duration,
    retain: Duration,
    compression: Compression,
    jobs: usize,
    takes_over: bool,
    cancelled: Arc<AtomicBool>,
    watcher: Arc<dyn Fn(u64, Option<u64>) + Send + Sync>,
}

impl Remote {
    /// The archive in `bucket`, which may be empty so far.
    pub fn new(bucket: impl Bucket) -> Self {
        Self {
            bucket: Arc::new(bucket),
            interval: Duration::from_secs(1),
            retain: Duration::from_secs(7 * 24 * 3600),
            compression: Compression::default(),
            jobs: 4,
            takes_over: false,
            cancelled: Arc::default(),
            watcher: Arc::new(|_, _| ()),
        }
    }

    /// How often the log is shipped, or looked for. The default is a second.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// How far back a restore must be possible. The default is a week.
    pub fn retain(self, retain: Duration) -> Self {
        Self { retain, ..self }
    }

    /// How new objects are compressed.
    pub fn compression(self, compression: Compression) -> Self {
        Self {
            compression,
            ..self
        }
    }

    /// How many objects are moved at once. The default is 4.
    pub fn jobs(self, jobs: usize) -> Self {
        let jobs = jobs.clamp(1, MAX_JOBS);
        Self { jobs, ..self }
    }

    /// Whether a copy of the archive's store may become its writer, although it lacks some of what
    /// the archive has. The store that wrote it before is refused from then on.
    pub fn take_over(self, takes_over: bool) -> Self {
        Self { takes_over, ..self }
    }

    /// Ends the work once `flag` is raised. [`Remote::replicate`] and [`Remote::follow`] then
    /// succeed, and the others fail with [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel_on(self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled, ..self }
    }

    /// Has a restore or a check tell `watcher` how many bytes it has read, and of how many.
    pub fn progress(self, watcher: impl Fn(u64, Option<u64>) + Send + Sync + 'static) -> Self {
        let watcher = Arc::new(watcher);
        Self { watcher, ..self }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.bucket.url()).finish()
    }
}
