//! The flags of `run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use millpond::archive::Compression;
use millpond::{MAX_PAGES, PAGE_SIZE};
use serde::{Serialize, Serializer};

use crate::common::settings::Settings;
use crate::harness::arguments::{Io, positive_seconds, seconds};

const EXAMPLES: &str = "\
Examples:
  millpond-bench run --workload read --data 1G --pool 1088M --clients 2 --dist zipf
  millpond-bench run --workload tpcb --data 1G --clients 8 --io direct --sync-commit on
  millpond-bench run --workload checkpoint --data 2G --dirty 0.5 --pool 1088M --io direct";

#[derive(Debug, clap::Args, Serialize)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// What to run
    #[arg(long)]
    pub workload: Workload,
    /// Where the scratch store goes [default: $TMPDIR, or /var/tmp]
    #[arg(long)]
    #[serde(skip)]
    pub dir: Option<PathBuf>,
    /// Client processes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    pub clients: u16,
    /// Size of the pool [default: 512M, or with --defaults one that sizes itself]
    #[arg(long, value_name = "SIZE", value_parser = millpond::parse_size)]
    pub pool: Option<u64>,
    /// Size of the data
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = data_size)]
    pub data: u64,
    /// How pages are chosen
    #[arg(long, default_value = "uniform")]
    pub dist: Distribution,
    /// Seconds per measurement
    #[arg(long, value_name = "S", default_value = "5", value_parser = positive_seconds)]
    #[serde(serialize_with = "as_seconds")]
    pub duration: Duration,
    /// Seconds before the first measurement
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    #[serde(serialize_with = "as_seconds")]
    pub warmup: Duration,
    /// Measurements; the median is reported
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub repeat: u32,
    /// Flush the WAL after each operation
    #[arg(long, default_value = "off")]
    pub sync_commit: Switch,
    /// How data files are accessed
    #[arg(
        long,
        value_name = "MODE",
        ignore_case = true,
        default_value = "buffered"
    )]
    pub io: Io,
    /// Keep every default: a pool that sizes itself, direct I/O, and checkpoints as they fall due
    #[arg(long, conflicts_with_all = ["io", "combine"])]
    pub defaults: bool,
    /// With off, the pool writes one page at a time, in every role
    #[arg(long, default_value = "on")]
    pub combine: Switch,
    /// Hold the clients to N operations a second in all; latency includes time spent behind
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// read, update, tpcb: hint each page to the CPU's cache a few operations ahead
    #[arg(long)]
    pub prefetch: bool,
    /// update, tpcb: start right after a checkpoint, with a clean log
    #[arg(long)]
    pub after_checkpoint: bool,
    /// checkpoint: share of pages dirtied
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = share)]
    pub dirty: f64,
    /// kv-insert, kv-overwrite: how many keys, and how many puts
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = value_parser!(u32).range(1..))]
    pub keys: u32,
    /// drop-recovery, drop, truncate, restore-last: how many relations
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    pub tables: u32,
    /// drop-recovery: extend each relation to this many empty pages first
    #[arg(long, value_name = "PAGES", default_value_t = 0)]
    pub extend: u32,
    /// drop-recovery: leave the relations undropped
    #[arg(long)]
    pub keep: bool,
    /// redo: log this many updates, instead of updating for --duration
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub records: Option<u64>,
    /// restore-last: the archive's codec
    #[arg(long, value_name = "CODEC[:LEVEL]", default_value = "none")]
    #[serde(serialize_with = "as_text")]
    pub compress: Compression,
    /// hot-set: what passes through the pool
    #[arg(long, default_value = "scan")]
    pub pass: Pass,
    /// Move every process into this cgroup once set-up is over, and to its parent afterwards
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub cgroup: Option<PathBuf>,
    /// Accepted for symmetry; the output is always JSON
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub json: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Read 8 bytes of a page
    Read,
    /// Overwrite 64 bytes of a page
    Update,
    /// One change of four pages: data, a teller, a branch and the client's history page
    Tpcb,
    /// Add --data in new pages through the bulk-write ring, then checkpoint
    Append,
    /// Read a cold relation once, through read streams and the bulk-read ring
    Scan,
    /// Write the dirty pages in a checkpoint at full speed
    Checkpoint,
    /// tpcb during a checkpoint spread over --duration, beside the same load without its writes
    SpreadCheckpoint,
    /// How much of a hot half of the pool stays resident through a --pass over --data
    HotSet,
    /// Kill a client under tpcb, and time until it is reaped and a newcomer has committed
    Crash,
    /// Recover the WAL of the update workload
    Redo,
    /// Recover the WAL of creating and dropping empty relations
    DropRecovery,
    /// Drop small relations with dirty pages in the pool
    Drop,
    /// Truncate small relations with dirty pages in the pool
    Truncate,
    /// Copy a relation, then checkpoint
    Copy,
    /// Restore the last of --tables small relations from an archive of --data, then everything
    RestoreLast,
    /// Put --keys random keys into an empty map from one process, with checkpoints as by default
    KvInsert,
    /// Overwrite random keys of a map of --keys from one process, with checkpoints as by default
    KvOverwrite,
    /// Check a map of --keys, delete nine in ten and compact it, beside a client
    KvCompact,
    /// Read through a view beside plain reads, from one process; and open and close views
    ViewRead,
    /// update under one long view and 1,000 short ones a second, beside the same without views
    ViewUpdate,
    /// Overwrite --data in one long change beside a reader, against a bulk build of that size
    LongChange,
    /// Join a running group from a new process
    Join,
    /// The processor time and shared memory of a group with nothing to do
    Idle,
}

impl Args {
    pub fn data_pages(&self) -> u32 {
        (self.data / PAGE_SIZE as u64) as u32
    }

    pub fn pool_bytes(&self) -> u64 {
        self.pool.unwrap_or(512 << 20)
    }

    pub fn pool_pages(&self) -> u32 {
        u32::try_from(self.pool_bytes() / PAGE_SIZE as u64).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// Every page alike
    Uniform,
    /// Exact zipf with theta 0.99, over a fixed random order of the pages
    Zipf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    /// Read every page through the bulk-read ring
    Scan,
    /// Add every page through the bulk-write ring
    Load,
    /// Read and change every page through the vacuum ring
    Vacuum,
}

fn data_size(text: &str) -> Result<u64, String> {
    let bytes = millpond::parse_size(text).map_err(|error| error.to_string())?;
    let fits = (1..MAX_PAGES).contains(&(bytes / PAGE_SIZE as u64));
    fits.then_some(bytes)
        .ok_or_else(|| "must be at least 8K and under 32768G".into())
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text
        .parse()
        .ok()
        .filter(|&share| 0.0 < share && share <= 1.0);
    share.ok_or("must be more than 0 and at most 1")
}

fn as_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn as_text<S: Serializer>(compression: &Compression, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(compression)
}
