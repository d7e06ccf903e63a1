//! Logging a change while views are open: first it keeps what they would lose.

use std::collections::BTreeSet;
use std::ops::Range;

use shmem_layout::{Page, Subject, Tag};

use super::OpenChange;
use super::commit::Tally;
use crate::catalog::Condition;
use crate::files::page;
use crate::io::AlignedBuffer;
use crate::pool::{PoolHandle, is_unwritten, stale_handle};
use crate::view::{self, Kept};
use crate::wal::record::Draft;
use crate::{PAGE_SIZE, Result, wal};

impl OpenChange<'_> {
    /// Logs the change. Only views from before `as_of` count. A view that opens meanwhile starts a
    /// new epoch, so after one try no more are let in.
    #[cold]
    pub(super) fn log_beside_views(
        &mut self,
        draft: &mut Draft,
        as_of: Option<u64>,
        condition: Condition<'_>,
        is_retry: bool,
    ) -> Result<(u64, Tally)> {
        let (me, kept) = (&self.pool.me, &mut *self.changes.kept.borrow_mut());
        let (mut done, mut keeps_views_out) = (BTreeSet::new(), is_retry || condition.is_some());
        let before = as_of.unwrap_or(u64::MAX);
        let mut attempt = || loop {
            let mut epoch = me.head().wal.epoch();
            let grown = self.keep_pages(kept, &mut done, before);
            let mut _catalog = None;
            if keeps_views_out || grown.iter().any(|&tag| view::keeps_size(&me.segment, tag)) {
                _catalog = Some(self.lock_catalog(condition)?);
                epoch = me.head().wal.epoch();
                self.keep_pages(kept, &mut done, before);
                grown.iter().try_for_each(|&tag| view::keep_size(me, tag))?;
            }
            let tally = self.build_record(draft)?;
            if let Some(lsn) = wal::insert(me, draft, epoch)? {
                return Ok((lsn, tally));
            }
            keeps_views_out = true;
        };
        let logged = attempt();
        let until = logged.as_ref().map_or(0, |&(lsn, _)| lsn.min(before));
        kept.settle(&me.segment, until);
        logged
    }

    /// Keeps the pages that views before `before` see, but for those that are `done`. Returns the
    /// pages that make their forks grow.
    fn keep_pages(&mut self, kept: &mut Kept, done: &mut BTreeSet<Tag>, before: u64) -> Vec<Tag> {
        let (pool, segment) = (self.pool, &self.pool.me.segment);
        let mut grown = Vec::new();
        self.frames
            .for_each_as_it_was(|header, page, edits, copy_old| {
                let tag = header.tag();
                let born = segment.relations().entry(tag.key()).life().start;
                let is_seen = segment.has_view_in(header.lsn().max(born)..before);
                if edits.is_empty() || born == u64::MAX {
                    return;
                }
                if segment.relations().size(tag) <= Some(tag.block().into()) {
                    grown.push(tag);
                } else if is_seen && !done.contains(&tag) {
                    let is_kept = match edits.is_unread {
                        true => keep_unread(pool, kept, tag, born..before),
                        false if is_unwritten(header, page) => true,
                        false => kept.keep(pool, (tag, Subject::Page), header.lsn(), copy_old),
                    };
                    done.extend(is_kept.then_some(tag));
                }
            });
        grown
    }
}

/// Keeps a page that was overwritten without a read, and says whether it did. We own its frame, so
/// the disk has its last version.
fn keep_unread(pool: &PoolHandle, kept: &mut Kept, tag: Tag, views: Range<u64>) -> bool {
    let (files, mut old) = (pool.me.files(), AlignedBuffer::zeroed(PAGE_SIZE));
    let block = u64::from(tag.block());
    let read = files
        .fork_of(tag)
        .ok_or_else(stale_handle)
        .and_then(|fork| {
            files.read_raw(fork.id, block, &mut old)?;
            files
                .checking(fork, block..block + 1)
                .check_owned(block, &old)
        });
    let copy = |page: &mut Page| page.copy_from_slice(&old);
    match read {
        Ok(_) if !page::was_written(&old) => true,
        Ok(lsn) => {
            pool.me.segment.has_view_in(lsn.max(views.start)..views.end)
                && kept.keep(pool, (tag, Subject::Page), lsn, copy)
        }
        Err(_) => {
            view::expire(&pool.me.segment, views);
            false
        }
    }
}
