//! Copying relations: a bulk build from a view.

use std::collections::BTreeSet;
use std::sync::Arc;

use shmem_layout::{FORKS, RelationKey, Tag, crash_point};

use super::{BulkWriter, Operation, close_view, open_view, operate, written_blocks};
use crate::checkpoint::await_wal_room;
use crate::files::page::{self, HEADER_SIZE};
use crate::files::{merged, pieces};
use crate::io::AlignedBuffer;
use crate::pool::{Fetch, PoolHandle, count_read, is_blank, stale_handle};
use crate::run::{Run, SlotHandle};
use crate::view::Moment;
use crate::{Context, Error, ErrorKind, PAGE_SIZE, Result, wal};

const READ_PAGES: u64 = 256;

/// Copies each source under its new name, all as of one moment, and calls `open` on each copy
/// before anyone can drop it.
pub(crate) fn copy<T>(
    run: &Arc<Run>,
    pairs: &[(RelationKey, &str)],
    open: impl Fn(RelationKey) -> Result<T>,
) -> Result<Vec<T>> {
    let mut names = BTreeSet::new();
    if let Some((_, name)) = pairs.iter().find(|(_, name)| !names.insert(name)) {
        let message = format!("two copies are to be called {name:?}; choose another name for one");
        return Err(Error::new(ErrorKind::AlreadyExists, message).with_relation(name));
    }
    // The view ends before the operation, whose slot cannot give back what the view kept.
    let viewer = PoolHandle::new(SlotHandle::utility(run)?);
    operate(run, |operation| {
        await_wal_room(operation.me(), None)?;
        let copies = pairs.iter().map(|(_, name)| operation.plan_creation(name));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let moment = Moment::new(open_view(&viewer)?);
        crash_point!("copy.viewing");
        let source = Source {
            pool: &viewer,
            moment: &moment,
        };
        let copied = (pairs.iter().zip(&copies))
            .try_for_each(|(&(from, _), &to)| source.copy(from, operation, to));
        let copied = moment.confirm(&viewer.me, copied);
        close_view(&viewer.me, moment.lsn);
        copied?;
        wal::flush(operation.me(), operation.commit()?)?;
        copies.into_iter().map(open).collect()
    })
}

struct Source<'a> {
    pool: &'a PoolHandle,
    moment: &'a Moment,
}

impl Source<'_> {
    fn copy(&self, from: RelationKey, operation: Operation<'_>, to: RelationKey) -> Result<()> {
        let (me, mut writer, mut sizes) = (operation.me(), BulkWriter::new(to), [0; FORKS]);
        if !self.moment.has(me, from) {
            return Err(stale_handle());
        }
        for (fork, size) in sizes.iter_mut().enumerate() {
            let tag = Tag::new(from, fork, 0);
            *size = self.moment.size(me, tag)?;
            self.read_fork(tag, *size, |block, page| {
                writer.write(me, fork, block, &page[HEADER_SIZE..])
            })?;
        }
        writer.finish(me, sizes, false)
    }

    /// Shows `take` each page that had been written. Most come straight from the files.
    fn read_fork(
        &self,
        tag: Tag,
        size: u64,
        mut take: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (me, files, lsn) = (&self.pool.me, self.pool.me.files(), self.moment.lsn);
        let fork = files.fork_of(tag).ok_or_else(stale_handle)?;
        // Until a truncation lifts its bar, the files may still have the pages that it took.
        let is_barred = me.segment.relations().fork(tag).is_barred(u32::MAX);
        let written = written_blocks(self.pool, fork, 0..size)?;
        let (mut extents, in_pool) = (written.all, written.in_pool);
        let shadow = self.moment.shadow_of(me, tag.key());
        if let Some(shadow) = shadow.and_then(|shadow| files.fork_of(tag.in_relation(shadow))) {
            extents.extend(files.extents_of(shadow, size)?);
        }
        if me.segment.relations().fork(tag).truncated_lsn() > lsn {
            extents.push(0..size);
        }

        let is_on_disk =
            |block: &u64| !is_barred && shadow.is_none() && in_pool.binary_search(block).is_err();
        let mut buffer = AlignedBuffer::zeroed(size.min(READ_PAGES) as usize * PAGE_SIZE);
        for piece in (merged(extents).into_iter()).flat_map(|extent| pieces(extent, READ_PAGES)) {
            let pages = &mut buffer[..(piece.end - piece.start) as usize * PAGE_SIZE];
            if piece.clone().any(|block| is_on_disk(&block)) {
                let started = me.now_ns();
                files.read_raw(fork.id, piece.start, pages)?;
                count_read(me, Context::BulkRead, pages.len() / PAGE_SIZE, started);
            }
            let mut check = files.checking(fork, piece.clone());
            for (block, page) in piece.zip(pages.chunks_exact(PAGE_SIZE)) {
                // A page that is torn by a write, or has been changed or truncated since, is no use.
                let is_as_it_was = is_on_disk(&block)
                    && check.check(block, page).is_ok_and(|found| found <= lsn)
                    && (page::was_written(page)
                        || me.segment.relations().fork(tag).truncated_lsn() <= lsn);
                if !is_as_it_was {
                    self.read_from_pool(tag.with_block(block as u32), &mut take)?;
                } else if page::was_written(page) {
                    take(block as u32, page)?;
                }
            }
        }
        Ok(())
    }

    fn read_from_pool(&self, tag: Tag, take: impl FnOnce(u32, &[u8]) -> Result<()>) -> Result<()> {
        let fetch = Fetch {
            foreseen: true,
            ..Fetch::default()
        };
        let found = self.moment.share(self.pool, tag, &fetch)?;
        if is_blank(&found.frame) {
            return Ok(());
        }
        // Taking it may wait for the disk, and writers must not wait for that.
        let page = *found.frame.page();
        drop(found);
        take(tag.block(), &page)
    }
}
