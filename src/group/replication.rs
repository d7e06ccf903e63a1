//! The readers of the log that [`status`](crate::status) shows.

use std::time::Duration;

use crate::files::control::Control;
use crate::files::holds::{self, FOLLOWING_NAME, Place};
use crate::files::wal;
use crate::io::{Disk, Open};
use crate::{Lsn, sys};

/// A [hold](crate::LogHold) on the log, such as that of `millpond replicate`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HoldStatus {
    /// Its name. That of a replicator is its URL.
    pub name: String,
    /// How far its holder has got.
    pub lsn: Lsn,
    /// The durable log after that.
    pub lag_bytes: u64,
    /// If there is any, the time since the holder last had everything.
    pub lag: Duration,
    /// Whether a process has it open.
    pub is_active: bool,
    /// Whether it has fallen so far behind that its log has been given up.
    pub is_broken: bool,
}

/// Where a follower has its data from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The archive's URL.
    pub source: String,
    /// How far it has got, as an LSN of the primary. It is zero until it has a first copy.
    pub lsn: Lsn,
    /// The time since it last had all that the archive had.
    pub lag: Duration,
    /// Whether a process is keeping it up to date.
    pub is_active: bool,
}

fn time_behind(place: &Place) -> Duration {
    Duration::from_nanos(sys::unix_ns().saturating_sub(place.caught_up_ns))
}

impl HoldStatus {
    /// `durable` is the end of the log of a running group.
    pub(super) fn of_all(disk: &dyn Disk, durable: Option<u64>) -> Vec<Self> {
        let mut places = Place::of_holds(disk);
        let Some(control) = places.first().and_then(|_| Control::read(disk).ok()) else {
            return Vec::new();
        };
        places.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let describe = |place: Place| {
            let next = control.next_record_from(place.lsn);
            let lag_bytes = durable.unwrap_or(control.wal_end).saturating_sub(next);
            let (path, how) = (
                wal::path(next / control.wal_file_bytes),
                Open {
                    create: false,
                    direct: false,
                },
            );
            Self {
                lsn: Lsn(place.lsn),
                lag_bytes,
                lag: if lag_bytes == 0 {
                    Duration::ZERO
                } else {
                    time_behind(&place)
                },
                is_active: holds::is_owned(disk, &holds::path_of(&place.name)),
                is_broken: next < control.redo && disk.open(&path, how).is_err(),
                name: place.name,
            }
        };
        places.into_iter().map(describe).collect()
    }
}

impl FollowerStatus {
    pub(super) fn of(disk: &dyn Disk) -> Option<Self> {
        Place::read(disk, FOLLOWING_NAME).map(|place| Self {
            lsn: Lsn(place.lsn),
            lag: time_behind(&place),
            is_active: holds::is_owned(disk, FOLLOWING_NAME),
            source: place.name,
        })
    }
}
