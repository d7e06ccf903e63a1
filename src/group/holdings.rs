//! The views and locks that [`status`](crate::status) shows.

use std::time::Duration;

use shmem_layout::{Grip, Horizon, Segment, Subject};

use crate::stats::age_of_view;
use crate::{LockMode, Lsn};

/// An open view.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewStatus {
    /// Its slot.
    pub slot: usize,
    /// Its process id.
    pub pid: u32,
    /// Its moment, unless it has expired.
    pub lsn: Option<Lsn>,
    /// How long it has been open.
    pub age: Duration,
    /// The old versions of pages that it needs. Other views may need some of them too.
    pub version_pages: u64,
}

impl ViewStatus {
    pub(super) fn of_all(segment: &Segment) -> Vec<Self> {
        let pages =
            (segment.old_versions().items()).filter(|version| version.subject() == Subject::Page);
        let (mut starts, mut ends): (Vec<_>, Vec<_>) = pages
            .filter_map(|version| version.lsns().filter(|lsns| !lsns.is_empty()))
            .map(|lsns| (lsns.start, lsns.end))
            .unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        let up_to = |lsns: &[u64], lsn| lsns.partition_point(|&other| other <= lsn) as u64;
        let describe = |id| {
            let (slot, lsn) = (segment.slot(id), segment.slot(id).horizon.get());
            (lsn != Horizon::NOW).then(|| Self {
                slot: id.index(),
                pid: slot.pid().unwrap_or(0),
                lsn: (lsn != Horizon::NEVER).then(|| Lsn::of_view(lsn)),
                age: age_of_view(slot),
                version_pages: if lsn == Horizon::NEVER {
                    0
                } else {
                    up_to(&starts, lsn) - up_to(&ends, lsn)
                },
            })
        };
        let mut views: Vec<_> = segment.viewers().filter_map(describe).collect();
        views.sort_by_key(|view| std::cmp::Reverse(view.age));
        views
    }
}

/// One slot's hold on a key, or its wait for one. An upgrade is both.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockStatus {
    /// The key.
    pub key: Vec<u8>,
    /// The slot.
    pub slot: usize,
    /// Its process id.
    pub pid: u32,
    /// How it holds the key.
    pub held: Option<LockMode>,
    /// What it waits for.
    pub wanted: Option<LockMode>,
}

impl LockStatus {
    pub(super) fn of_all(segment: &Segment) -> Vec<Self> {
        let mode = |grip| match grip {
            Grip::None => None,
            Grip::Shared => Some(LockMode::Shared),
            Grip::Exclusive => Some(LockMode::Exclusive),
        };
        let requests = segment.lock_requests().items();
        let mut locks: Vec<_> = requests
            .filter_map(|request| Some((request.standing()?, request.key())))
            .map(|(standing, key)| Self {
                key,
                slot: standing.slot.index(),
                pid: segment.slot(standing.slot).pid().unwrap_or(0),
                held: mode(standing.held),
                wanted: mode(standing.wanted).filter(|_| standing.wanted > standing.held),
            })
            .collect();
        locks.sort_by(|a, b| (&a.key, a.held.is_none()).cmp(&(&b.key, b.held.is_none())));
        locks
    }
}
