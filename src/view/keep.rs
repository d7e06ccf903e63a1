//! Keeping old versions. It comes before the record that outdates them, so a reaper never has to.

use std::io;
use std::time::{Duration, Instant};

use shmem_layout::{Page, Segment, Subject, Tag, crash_point};

use super::{OpenViews, expire, expire_oldest, hash, lock_index};
use crate::files::space::Zeroing;
use crate::pool::{Fetch, PoolHandle, Purpose};
use crate::run::SlotHandle;
use crate::{Context, Error, ErrorKind, PAGE_SIZE, Result, wal};

/// The index grows by as much again as it has, within these bounds.
const GROWTH: std::ops::RangeInclusive<usize> = 64..=4096;
/// Versions leave this much of the disk to the WAL and to the relations.
const DISK_MARGIN: u64 = 32 << 20;
/// How long a writer waits for a reader whose view has expired to let go of a version's page.
const PATIENCE: Duration = Duration::from_millis(20);
const TRIES: usize = 64;

/// The old versions that one slot has pending for its next record.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    indices: Vec<usize>,
}

impl Kept {
    /// Keeps what `fill` writes as the `subject` of `tag` since `from`, and says whether it could.
    /// If not, the views that would have needed it fail.
    pub fn keep(
        &mut self,
        pool: &PoolHandle,
        (tag, subject): (Tag, Subject),
        from: u64,
        fill: impl Fn(&mut Page),
    ) -> bool {
        let mut attempt = || self.try_to_keep(pool, tag, subject, from, &fill);
        let is_final = |outcome: &Result<_>| {
            let kind = outcome.as_ref().err().map(Error::kind);
            !matches!(kind, Some(ErrorKind::TimedOut | ErrorKind::PoolExhausted))
        };
        match std::iter::repeat_with(&mut attempt)
            .take(TRIES)
            .find(is_final)
        {
            Some(Ok(is_kept)) => is_kept,
            _ => {
                expire(&pool.me.segment, from..u64::MAX);
                false
            }
        }
    }

    fn try_to_keep(
        &mut self,
        pool: &PoolHandle,
        tag: Tag,
        subject: Subject,
        from: u64,
        fill: impl Fn(&mut Page),
    ) -> Result<bool> {
        let me = &pool.me;
        let Some((index, page)) = place(me, tag, subject, from)? else {
            return Ok(false);
        };
        self.indices.push(index);
        crash_point!("version.placed");
        let at_once = pool.own_if_resident(page, &Fetch::default());
        let fetch = || Fetch {
            deadline: Some(Instant::now() + PATIENCE),
            ..Fetch::default()
        };
        let mut frame = at_once
            .map_or_else(|| pool.own(page, Purpose::Overwrite, &fetch()), Ok)
            .inspect_err(|_| me.segment.old_versions().item(index).spoil())?;
        fill(frame.page_mut());
        frame.mark_dirty();
        frame.validate(from);
        crash_point!("version.filled");
        me.head().views.saved.add(1);
        Ok(true)
    }

    /// Offers all of them to the views before `until`. Zero gives them up. The caller still holds
    /// what they are versions of.
    #[inline]
    pub fn settle(&mut self, segment: &Segment, until: u64) {
        for index in self.indices.drain(..) {
            segment.old_versions().item(index).settle(until);
            crash_point!("version.settled");
        }
    }
}

/// Whether the size of the fork that `tag` is in must be kept before it changes.
pub(crate) fn keeps_size(segment: &Segment, tag: Tag) -> bool {
    segment.has_view_in(segment.relations().fork(tag).size_kept_until()..u64::MAX)
}

/// Keeps the size of the fork that `tag` is in, for the views that were opened since it was last kept.
/// The caller holds the catalog's lock until it has logged its record, so that there are no more.
pub(crate) fn keep_size(me: &SlotHandle, tag: Tag) -> Result<()> {
    let (segment, fork) = (&me.segment, me.segment.relations().fork(tag));
    let from = fork.size_kept_until();
    let newest = segment.open_views().map(|(_, lsn)| lsn).max();
    let Some(newest) = newest.filter(|&newest| newest >= from) else {
        return Ok(());
    };
    // Any later record that changed the size would have kept it.
    wal::await_changes(me, newest)?;
    let Some(pages) = segment.relations().size(tag) else {
        return Ok(());
    };
    if let Some((index, _)) = place(me, tag.with_block(0), Subject::Size(pages), from)? {
        segment.old_versions().item(index).settle(newest + 1);
        crash_point!("version.size_kept");
        fork.set_size_kept_until(newest + 1);
    }
    Ok(())
}

/// Enters a pending version, and returns its index and its page. The oldest views fail until there
/// is room. Gives nothing once none is left.
fn place(me: &SlotHandle, tag: Tag, subject: Subject, from: u64) -> Result<Option<(usize, Tag)>> {
    let (segment, index) = (&me.segment, lock_index(me)?);
    let Some(relation) = me.head().views.relation() else {
        return Ok(None);
    };
    let first_page = Tag::new(relation, 0, 1);
    loop {
        let views = OpenViews::of(segment);
        let more = (segment.old_versions().room()).clamp(*GROWTH.start(), *GROWTH.end());
        match index.place(hash(tag), |version| !views.need(version)) {
            Some(nth) if reserve_disk(me, first_page, nth).is_ok() => {
                (segment.old_versions().item(nth)).begin(me.id, tag, subject, from);
                return Ok(Some((nth, first_page.with_block(nth as u32 + 1))));
            }
            None if index.grow(segment, more).unwrap_or(false) => {}
            _ if expire_oldest(segment) => {
                let views = OpenViews::of(segment);
                index.sweep(|version| !views.need(version));
            }
            _ => return Ok(None),
        }
    }
}

/// Takes the space for the next versions on disk. Otherwise a full disk would leave the pool to pages
/// that cannot be written, and writers would fail for the sake of a view.
fn reserve_disk(me: &SlotHandle, first_page: Tag, nth: usize) -> Result<()> {
    let (files, state) = (me.files(), me.segment.relations().fork(first_page));
    let more = nth.min(*GROWTH.end()) as u64;
    let blocks = nth as u64 + 1..nth as u64 + 1 + more;
    // A few are not worth a file.
    let few = (me.segment.pool().size() / 16).clamp(1, *GROWTH.start());
    let fork = files.fork_of(first_page).filter(|_| nth >= few);
    let Some(fork) = fork.filter(|_| state.begin_reserving(blocks.start, blocks.end)) else {
        return Ok(());
    };
    let wanted = more * PAGE_SIZE as u64 + DISK_MARGIN;
    let reserved = match files.disk.free_bytes() {
        Some(free) if free < wanted => Err(Error::io(
            "keep old versions",
            io::ErrorKind::StorageFull.into(),
        )),
        _ => me.writing().and_then(|_writing| {
            let counters = me.counters(Context::Normal);
            files.zero(fork, blocks.clone(), Zeroing::AheadOfWrites, counters)
        }),
    };
    reserved.inspect_err(|_| state.cancel_reserving(blocks.start))
}
