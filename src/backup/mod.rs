//! Copying a running store or following its log, and making a store of such a copy.

mod events;
mod hold;
mod restore;
mod snapshot;

pub use self::events::{LogEvent, LogRecord, PageEdit};
pub use self::hold::LogHold;
pub use self::restore::Restore;
pub use self::snapshot::{Snapshot, SnapshotLog};
