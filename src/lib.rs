//! A buffer manager that many processes share.

mod error;
mod io;
mod names;
mod settings;
mod stats;
mod sys;

pub use error::{Error, ErrorKind, Outcome, Result};
pub use names::{Context, Cut, Fork, IoMode, Lsn, RingKind, Role, Writer};
pub use settings::{Policy, Setting, parse_duration, parse_size};
pub use stats::{
    CheckpointStats, Histogram, IoStats, Progress, RecoveryStats, Residency, Stats, WalStats,
};
