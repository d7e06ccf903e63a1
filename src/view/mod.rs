//! Views: every relation as of one LSN.
//!
//! A page that has not changed since then is read as it is. Whoever is about to change something
//! that an open view sees first keeps an old version of it: a page, a fork's size or a name.
//! If that cannot be done, the view fails and the writer does not.

mod keep;
mod moment;

use std::ops::Range;

use shmem_layout::{Chains, LockedChains, OldVersion, Segment, Tag, Waiting};

pub(crate) use self::keep::{Kept, keep_size, keeps_size};
pub(crate) use self::moment::Moment;
use crate::run::SlotHandle;
use crate::{Error, ErrorKind, Result};

fn lock_index(me: &SlotHandle) -> Result<LockedChains<'_, OldVersion>> {
    let index: Chains<'_, _> = me.segment.old_versions();
    Ok(index.locked(me.lock(index.lock(), Waiting::OldVersions)?))
}

fn hash(tag: Tag) -> u32 {
    tag.spread() as u32
}

/// The views that were open at one time, to tell which old versions are still needed.
#[derive(Debug)]
pub(crate) struct OpenViews {
    /// Any view that is not listed is as of this LSN, or a later one.
    tail: u64,
    /// In order.
    lsns: Vec<u64>,
}

impl OpenViews {
    pub fn of(segment: &Segment) -> Self {
        let tail = segment.head().wal.tail();
        let mut lsns: Vec<_> = segment.open_views().map(|(_, lsn)| lsn).collect();
        lsns.sort_unstable();
        Self { tail, lsns }
    }

    pub fn need(&self, version: &OldVersion) -> bool {
        version.lsns().is_none_or(|Range { start, end }| {
            let first = self.lsns.partition_point(|&lsn| lsn < start);
            end > self.tail || self.lsns.get(first).is_some_and(|&lsn| lsn < end)
        })
    }
}

/// Lets go of the relation that holds old versions, unless one is pending. The caller holds the
/// catalog's lock, and no view is open.
pub(crate) fn forget_versions(me: &SlotHandle) -> Result<()> {
    let (index, views) = (lock_index(me)?, OpenViews::of(&me.segment));
    index.sweep(|version| !views.need(version));
    let is_pending = |version: &OldVersion| version.lsns().is_none();
    if !me.segment.old_versions().items().any(is_pending) {
        me.head().views.set_relation(None);
    }
    Ok(())
}

/// Makes the views as of these LSNs fail.
pub(crate) fn expire(segment: &Segment, lsns: Range<u64>) {
    for (slot, lsn) in segment.open_views().filter(|(_, lsn)| lsns.contains(lsn)) {
        segment.expire_view(slot, lsn);
    }
}

/// Makes the oldest view fail, and says whether there was one.
pub(crate) fn expire_oldest(segment: &Segment) -> bool {
    let oldest = segment.open_views().map(|(_, lsn)| lsn).min();
    oldest.inspect(|&lsn| expire(segment, 0..lsn + 1)).is_some()
}

#[cold]
fn too_old() -> Error {
    let message = "the view is too old: what has changed since it was opened no longer fits in \
                   max_version_size, or on the disk; open a new view, or raise that setting";
    Error::new(ErrorKind::ViewTooOld, message)
}
