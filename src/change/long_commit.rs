//! Committing a long change: its shadows and new relations are made durable, and one record publishes
//! them with all that it does to the catalog. A small one is simply made again as a short change.

use std::io;

use shmem_layout::{FORKS, Fate, RelationKey, Tag, crash_point};

use super::install::{hand_over_installs, install};
use super::long::{LongState, Taken};
use super::readers::bar_readers;
use super::{Changes, OpenChange};
use crate::catalog::{Condition, Operation, Shown};
use crate::checkpoint::await_wal_room;
use crate::files::page::HEADER_SIZE;
use crate::pool::{Fetch, is_blank};
use crate::settings::{Key, Values};
use crate::{Error, ErrorKind, PAGE_SIZE, Result, wal};

/// The images of this many pages fit in the smallest ring of the WAL.
const SMALL_PAGES: u64 = 96;
/// How often a small change is made again, after giving way to a reader in a deadlock.
const SMALL_TRIES: usize = 4;

impl Taken {
    fn pages_touched(&self) -> u64 {
        self.touched.iter().map(|blocks| blocks.len()).sum()
    }

    /// The pages of the shadow that may have been written, in order.
    fn tags(&self) -> impl Iterator<Item = Tag> {
        let forks = self.touched.iter().enumerate();
        forks.flat_map(move |(fork, blocks)| {
            blocks
                .iter()
                .map(move |block| Tag::new(self.place, fork, block))
        })
    }
}

impl LongState {
    /// Commits durably, and ends the operation.
    pub fn commit(
        &self,
        operation: Operation<'_>,
        changes: &Changes,
        condition: Condition<'_>,
    ) -> Result<u64> {
        let (pool, me) = (operation.pool, operation.me());
        match self.commit_if_small(operation, changes, condition) {
            Ok(None) => {}
            Ok(Some(lsn)) => {
                let durable = operation.end(Ok(())).and_then(|()| wal::commit(me, lsn));
                return durable.map(|()| lsn).map_err(Error::unknown);
            }
            Err(error) => return operation.end(Err(error)),
        }
        let lsn = operation.end(self.publish(operation, condition))?;
        crash_point!("long.committed");
        for &key in self.taken.borrow().keys() {
            // The change stands either way. The next writer tries too, and is told what is wrong.
            if operation.entry(key).shadow().is_some() && install(pool, changes, key).is_err() {
                hand_over_installs(&me.run);
                break;
            }
        }
        Ok(lsn)
    }

    /// Gives nothing unless one short change can do all of it.
    fn commit_if_small(
        &self,
        operation: Operation<'_>,
        changes: &Changes,
        condition: Condition<'_>,
    ) -> Result<Option<u64>> {
        // A short change that was leaked would hold its pages for ever.
        drop(changes.begin(operation.pool)?);
        let (taken, segment) = (self.taken.borrow(), &operation.me().segment);
        let pages: u64 = taken.values().map(Taken::pages_touched).sum();
        let has_plan = |&key: &RelationKey| !operation.entry(key).plan.is_empty();
        // Each page takes a frame, and perhaps one more for its undo.
        if pages > SMALL_PAGES.min(segment.pool().size() as u64 / 8)
            || operation.keys().iter().any(has_plan)
        {
            return Ok(None);
        }
        let mut written = Vec::new();
        for (&key, taken) in taken.iter() {
            let sizes_of = |key| std::array::from_fn(|fork| operation.entry(key).size(key, fork));
            let mut sizes = taken.base;
            for tag in taken.tags() {
                let is_within = Some(tag.block().into()) < segment.relations().size(tag);
                if is_within && !is_blank(&operation.pool.share(tag, &Fetch::default())?) {
                    sizes[tag.fork()] = sizes[tag.fork()].max(u64::from(tag.block()) + 1);
                    written.push((tag, key));
                }
            }
            if sizes_of(key) != taken.base.map(Some) || sizes_of(taken.place) != sizes.map(Some) {
                return Ok(None);
            }
        }
        let attempt = || make_again(changes.begin(operation.pool)?, &written, condition);
        let is_final = |outcome: &Result<_>| {
            !outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Deadlock)
        };
        let tried = std::iter::repeat_with(attempt)
            .take(SMALL_TRIES - 1)
            .find(is_final);
        tried.unwrap_or_else(attempt).map(Some)
    }

    fn publish(&self, operation: Operation<'_>, condition: Condition<'_>) -> Result<u64> {
        let (me, taken) = (operation.me(), self.taken.borrow());
        let (mut built, mut targets) = (Vec::new(), Vec::new());
        for (&key, taken) in taken.iter() {
            if taken.place != key {
                plan_sizes(operation, key, taken);
                targets.push(key);
            }
            if taken.place == key || taken.pages_touched() > 0 {
                operation.entry(taken.place).plan.set_fate(Fate::Publish);
                built.push(taken.place);
            }
        }
        operation.make_durable(&built)?;
        self.check_room_to_install(operation)?;
        await_wal_room(me, None)?;
        // Readers wait for the next flush, so it should be short.
        wal::flush(me, me.head().wal.tail())?;
        let is_replaced = |tag: Tag| {
            let taken = taken
                .get(&tag.key())
                .filter(|taken| taken.place != tag.key());
            taken.is_some_and(|taken| taken.touched[tag.fork()].contains(tag.block()))
        };
        let logged = operation.commit_if(Shown::WhenDurable, condition, || {
            bar_readers(me, &targets, is_replaced).map(|()| true)
        })?;
        Ok(logged.expect("it is always ready"))
    }

    /// Once the change has committed, a full disk would keep its relations from all writers.
    fn check_room_to_install(&self, operation: Operation<'_>) -> Result<()> {
        let (me, taken) = (operation.me(), self.taken.borrow());
        let (mut logged, mut added) = (0, 0);
        for (_, taken) in taken.iter().filter(|&(&key, taken)| taken.place != key) {
            logged += taken.pages_touched();
            let is_added = |tag: &Tag| u64::from(tag.block()) >= taken.base[tag.fork()];
            added += taken.tags().filter(is_added).count() as u64;
        }
        let page = PAGE_SIZE as u64;
        let wanted = added * page + (logged * page).min(me.head().get(Key::MaxWalSize));
        match me.files().disk.free_bytes() {
            Some(free) if free < wanted => Err(Error::io(
                format_args!("commit a long change that needs {wanted} more bytes of the disk"),
                io::Error::from_raw_os_error(libc::ENOSPC),
            )),
            _ => Ok(()),
        }
    }
}

/// Plans to give a relation the sizes of its shadow.
fn plan_sizes(operation: Operation<'_>, key: RelationKey, taken: &Taken) {
    let entry = operation.entry(key);
    for (fork, base) in (0..FORKS).zip(taken.base) {
        if Some(base) < entry.size(key, fork) {
            entry.plan.set_cut(fork, base);
        }
        let size = operation.entry(taken.place).size(taken.place, fork);
        if let Some(pages) = size.filter(|&pages| pages > base) {
            entry.plan.set_growth(fork, pages);
        }
    }
}

/// Commits each of these pages of shadows to its relation.
fn make_again(
    change: OpenChange<'_>,
    pages: &[(Tag, RelationKey)],
    condition: Condition<'_>,
) -> Result<u64> {
    for &(tag, key) in pages {
        let new = change.pool.share(tag, &Fetch::default())?;
        let mut page = change.add_overwritten(tag.in_relation(key), &Fetch::default())?;
        page.write(0, &new.page()[HEADER_SIZE..])?;
    }
    change.commit_with(None, condition)
}
