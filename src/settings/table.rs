//! Every setting: its name, its default, and the values that it takes.
//!
//! A value is a `u64`: times in nanoseconds, switches as 0 or 1, choices by their index.

use shmem_layout::{MAX_USAGE, SettingValues};

use super::kind::Kind::{self, Choice, Count, Size, Switch, Time};
use super::policy::{Knob, Policy};
use super::units::{bad_setting, quoted};
use crate::{Result, RingKind, Writer};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const US: u64 = 1000;
const MS: u64 = 1000 * US;
const SECOND: u64 = 1000 * MS;
const YEAR: u64 = 365 * 24 * 3600 * SECOND;
/// The value of `io` that the start of a run replaces by one of the modes.
pub(crate) const IO_AUTO: u64 = 2;

/// One row of the table.
pub(super) struct Row {
    name: &'static str,
    kind: Kind,
    pub default: u64,
    pub about: &'static str,
}

macro_rules! table {
    ($($key:ident = $name:literal, $kind:expr, $default:expr, $about:literal;)*) => {
        /// Names a setting.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Key {
            $(#[doc = $about] $key,)*
            Policy(Writer, Knob),
            RingSize(RingKind),
        }

        const PLAIN_KEYS: &[Key] = &[$(Key::$key,)*];

        impl Key {
            /// The setting's place in the segment.
            #[inline]
            pub(super) const fn index(self) -> usize {
                enum Plain {
                    $($key,)*
                }
                match self {
                    $(Key::$key => Plain::$key as usize,)*
                    Key::Policy(writer, knob) => {
                        PLAIN_KEYS.len() + writer as usize * Knob::ALL.len() + knob as usize
                    }
                    Key::RingSize(ring) => KEYS - RingKind::ALL.len() + ring as usize,
                }
            }

            pub(super) fn row(self) -> Row {
                match self {
                    $(Key::$key => Row { name: $name, kind: $kind, default: $default, about: $about },)*
                    Key::Policy(writer, knob) => policy_row(writer, knob),
                    Key::RingSize(_) => RING_SIZE,
                }
            }
        }
    };
}

// Those from `pool_size` on are live. A default of 0 that is out of range stands for a value
// that is fitted to the machine when the group starts.
table! {
    MaxPoolSize = "max_pool_size", Size(512 * KIB, 8192 * GIB), 0,
        "The most that the pool can be made in this run; auto is the machine's memory";
    Io = "io", Choice(&["direct", "buffered", "auto"]), IO_AUTO,
        "How data files are read and written; auto is buffered only where /dev/shm is small";
    WalIo = "wal_io", Choice(&["direct", "buffered"]), 0,
        "How the WAL is written";
    IoEngine = "io_engine", Choice(&["auto", "io_uring", "threads", "sync"]), 0,
        "What keeps many reads or writes in flight";
    MaxBackends = "max_backends", Count(1, 4000), 128,
        "The most backends at once";
    MaxRelations = "max_relations", Count(1, 1 << 20), 16384,
        "The most relations at once";
    MaxLocks = "max_locks", Count(1, 1 << 22), 16384,
        "The most locks on users' keys that are held or waited for at once";
    MaxVersionSize = "max_version_size", Size(64 * KIB, 1024 * GIB), 4 * GIB,
        "The most old versions of pages that are kept for views";
    MaxOpenFiles = "max_open_files", Count(1, 1 << 20), 0,
        "The most data files that one process keeps open";
    WalBufferSize = "wal_buffer_size", Size(MIB, GIB), 8 * MIB,
        "The most shared memory for WAL that is not yet written";
    WalSegmentSize = "wal_segment_size", Size(64 * KIB, GIB), 16 * MIB,
        "The size of each WAL file, fixed when the store is created";
    HugePages = "huge_pages", Switch, 1,
        "Whether to ask for huge pages for the pool";
    WarmStart = "warm_start", Switch, 1,
        "Whether a start reloads the pages that were resident";
    Access = "access", Choice(&["private", "group"]), 0,
        "Who may use the store: its owner, or the directory's group too";
    RecoveryWorkers = "recovery_workers", Count(0, 256), 0,
        "Threads that replay the WAL; 0 is one for each core";
    LazyRoles = "lazy_roles", Switch, 1,
        "Whether a role starts only once there is work for it; serve starts them all";
    PoolSize = "pool_size", Size(512 * KIB, 8192 * GIB), 0,
        "The size of the buffer pool; auto follows use and the memory that there is";
    PoolShare = "pool_share", Count(1, 90), 50,
        "The percentage of the memory that is free or its own, up to which an auto pool grows";
    PoolIdle = "pool_idle", Time(0, YEAR), 15 * SECOND,
        "How long an auto pool goes unused before each halving; 0 is never";
    MaxWalSize = "max_wal_size", Size(64 * KIB, 8192 * GIB), GIB,
        "The size within which checkpoints keep the WAL";
    WalFlushDelay = "wal_flush_delay", Time(MS, YEAR), 100 * MS,
        "How soon a commit becomes durable if nobody flushes it";
    CommitDelay = "commit_delay", Time(0, SECOND), 500 * US,
        "The longest that a flush waits for others to join it";
    CheckpointInterval = "checkpoint_interval", Time(MS, YEAR), 300 * SECOND,
        "The time between checkpoints";
    CheckpointSpread = "checkpoint_spread", Count(0, 100), 90,
        "The percentage of the interval over which a checkpoint writes";
    ExtendMethod = "extend_method", Choice(&["auto", "fallocate", "write_zeros", "sparse"]), 0,
        "How files are made longer";
    BackgroundWrites = "background_writes", Switch, 1,
        "Whether the bgwriter cleans pages ahead of the clock hand";
    ReadAhead = "read_ahead", Size(0, GIB), 4 * MIB,
        "How far to read ahead of a scan; 0 is off";
    PoolWait = "pool_wait", Time(0, YEAR), 2 * SECOND,
        "How long to wait for a frame when all are in use";
    Linger = "linger", Time(0, YEAR), 250 * MS,
        "How long a group that started on demand outlasts its last user";
    LogSize = "log_size", Size(KIB, 1024 * GIB), MIB,
        "The size at which millpond.log starts afresh";
}

const RING_SIZE: Row = Row {
    name: "ring_size",
    kind: Size(8 * KIB, 64 * GIB),
    default: 16 * MIB,
    about: "How much of the pool one ring reuses",
};

fn policy_row(writer: Writer, knob: Knob) -> Row {
    let in_flight_max = if writer == Writer::Backend { 1 } else { 256 };
    let (name, kind, about) = match knob {
        Knob::MaxPages => ("max_pages", Count(1, 256), "The most pages in one write"),
        Knob::MaxPins => (
            "max_pins",
            Count(1, 1 << 16),
            "The most frames held for writes at once",
        ),
        Knob::Reach => (
            "reach",
            Count(0, 1 << 17),
            "How many blocks away to look for pages to combine",
        ),
        Knob::InFlight => (
            "in_flight",
            Count(1, in_flight_max),
            "The most writes under way at once",
        ),
        Knob::FlushAfter => (
            "flush_after",
            Size(0, 1024 * GIB),
            "Buffered bytes after which the kernel is asked to write; 0 is never",
        ),
        Knob::Budget => (
            "budget",
            Time(0, 3600 * SECOND),
            "The most time that combining may add to a write; 0 is off",
        ),
        Knob::RunSamples => (
            "run_samples",
            Count(0, 64),
            "How many runs are compared for an eviction; 0 evicts page by page",
        ),
        Knob::RunUsage => (
            "run_usage",
            Count(0, u64::from(MAX_USAGE) - 1),
            "The highest usage count with which a page leaves with its run",
        ),
        Knob::MaxGap => (
            "max_gap",
            Count(0, 8),
            "The most pages in a row that are written only to join two runs",
        ),
    };
    let default = Policy::default_for(writer).get(knob);
    Row {
        name,
        kind,
        default,
        about,
    }
}

/// How many settings there are.
pub(super) const KEYS: usize =
    PLAIN_KEYS.len() + Writer::ALL.len() * Knob::ALL.len() + RingKind::ALL.len();
const _: () = assert!(KEYS <= SettingValues::CAPACITY);

impl Key {
    /// Every key, by index.
    pub(super) fn all() -> impl Iterator<Item = Key> {
        let policies = Writer::ALL
            .iter()
            .copied()
            .flat_map(|writer| Knob::ALL.map(|knob| Key::Policy(writer, knob)));
        let rings = RingKind::ALL.iter().copied().map(Key::RingSize);
        PLAIN_KEYS.iter().copied().chain(policies).chain(rings)
    }

    pub(super) fn named(name: &str) -> Result<Key> {
        Key::all()
            .find(|key| key.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let nearest = super::kind::nearest(name, Key::all().map(Key::name));
                bad_setting(format!(
                    "there is no setting {}; the nearest is {nearest}",
                    quoted(name)
                ))
            })
    }

    pub(super) fn name(self) -> String {
        let name = self.row().name;
        match self {
            Key::Policy(writer, _) => format!("{writer}.{name}"),
            Key::RingSize(ring) => format!("{ring}.{name}"),
            _ => name.to_owned(),
        }
    }

    /// Whether the setting can change while the group runs.
    pub(super) fn is_live(self) -> bool {
        self.index() >= Key::PoolSize.index()
    }

    pub(super) fn parse(self, text: &str) -> Result<u64> {
        // What `show` gives for a default that is fitted to the machine.
        let default = self.row().default;
        if text.trim().eq_ignore_ascii_case(&self.show(default)) {
            return Ok(default);
        }
        let value = self.row().kind.parse(text);
        self.check(value.map_err(|error| bad_setting(format!("{}: {error}", self.name())))?)
    }

    pub(super) fn check(self, value: u64) -> Result<u64> {
        let kind = self.row().kind;
        let (min, max) = kind.range();
        let rule = match self {
            _ if min == max && value != min => kind.show(min),
            _ if value < min || value > max => {
                format!("from {} to {}", kind.show(min), kind.show(max))
            }
            Key::WalBufferSize if !value.is_power_of_two() => "a power of two".to_owned(),
            Key::WalSegmentSize if !value.is_multiple_of(4 * KIB) => "a multiple of 4K".to_owned(),
            _ => return Ok(value),
        };
        Err(bad_setting(format!(
            "{} cannot be {}; it must be {rule}",
            self.name(),
            kind.show(value)
        )))
    }

    pub(super) fn show(self, value: u64) -> String {
        let kind = self.row().kind;
        match value < kind.range().0 {
            true => "auto".to_owned(),
            false => kind.show(value),
        }
    }
}
