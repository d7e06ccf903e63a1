//! The pages that a truncation takes: seizing their frames, and keeping them for views.

use std::ops::Range;
use std::time::{Duration, Instant};

use shmem_layout::{FORKS, Fate, OwnedFrame, Subject, Tag, Waiting, crash_point};

use super::{Operation, resident, written_blocks};
use crate::pool::{Fetch, RingState, is_blank, stale_handle};
use crate::view::Kept;
use crate::{Error, ErrorKind, Result, RingKind};

/// Keeping more pages than this takes longer than most views last.
const WORTH_A_WAIT: u64 = 64;
const WAIT_FOR_VIEWS: Duration = Duration::from_millis(5);

impl<'p> Operation<'p> {
    /// Each fork that is to be truncated, and the size that it is to have.
    fn cuts(self) -> Vec<(Tag, u64)> {
        let kept =
            (self.keys().into_iter()).filter(|&key| self.entry(key).plan.fate() == Fate::Keep);
        let forks = kept.flat_map(|key| (0..FORKS).map(move |fork| Tag::new(key, fork, 0)));
        forks
            .filter_map(|tag| Some((tag, self.entry(tag.key()).plan.cut(tag.fork())?)))
            .collect()
    }

    fn size(self, fork: Tag) -> u64 {
        self.me().segment.relations().size(fork).unwrap_or(0)
    }

    /// [Seizes](Self::seize) the pages of every truncation.
    pub(super) fn seize_doomed(self) -> Result<Vec<OwnedFrame<'p>>> {
        let mut doomed = Vec::new();
        for (fork, pages) in self.cuts() {
            doomed.extend(self.seize(fork, pages)?);
        }
        Ok(doomed)
    }

    /// Bars the blocks from `pages` on, and owns every frame that has one, once its readers and its
    /// write are done.
    pub(super) fn seize(self, fork: Tag, pages: u64) -> Result<Vec<OwnedFrame<'p>>> {
        let (pool, me, size) = (self.pool, self.me(), self.size(fork));
        let reach = me.segment.relations().fork(fork).bar_from(pages).max(size);
        crash_point!("truncate.barred");
        let mut doomed = Vec::new();
        for (tag, id) in resident(pool, fork, pages..reach)? {
            let header = me.segment.frame(id);
            let fetch = Fetch {
                deadline: self.deadline(),
                ..Fetch::default()
            };
            while header.tag() == tag {
                let claimed = pool.claim_frame(id, tag, 0, &fetch);
                let Some(claimed) = claimed.map_err(held_too_long)? else {
                    continue;
                };
                let mut frame = pool.await_readers(claimed, &fetch).map_err(held_too_long)?;
                frame.mark_for_removal();
                crash_point!("truncate.frame_seized");
                let written = || header.state().writer().is_none().then_some(());
                if written().is_none() {
                    me.wait(Waiting::Write(id), &header.bell, None, written)?;
                }
                doomed.push(frame);
                break;
            }
        }
        Ok(doomed)
    }

    /// The LSNs of the views that would lose pages, if any is open. The caller holds the catalog's
    /// lock, so no more come.
    pub(super) fn viewers_of_doomed(self) -> Option<Range<u64>> {
        let (segment, cuts) = (&self.me().segment, self.cuts());
        let births = cuts
            .iter()
            .map(|(fork, _)| self.entry(fork.key()).life().start);
        let lsns = births.min()?..u64::MAX;
        let lost = (cuts.iter()).map(|&(fork, pages)| self.size(fork).saturating_sub(pages));
        if lost.sum::<u64>() > WORTH_A_WAIT {
            let started = Instant::now();
            while segment.has_view_in(lsns.clone()) && started.elapsed() < WAIT_FOR_VIEWS {
                std::thread::sleep(WAIT_FOR_VIEWS / 50);
            }
        }
        segment.has_view_in(lsns.clone()).then_some(lsns)
    }

    /// Keeps every page that is to go, for the views that are open and for any that come before the
    /// record. Says whether it could.
    pub(super) fn keep_doomed(self, kept: &mut Kept) -> Result<bool> {
        let (pool, me, cuts) = (self.pool, self.me(), self.cuts());
        self.freeze(&Vec::from_iter(cuts.iter().map(|(fork, _)| fork.key())))?;
        let mut doomed = Vec::new();
        for (tag, pages) in cuts {
            let fork = me.files().fork_of(tag).ok_or_else(stale_handle)?;
            let written = written_blocks(pool, fork, pages..self.size(tag))?.all;
            doomed.extend(written.into_iter().map(|blocks| (tag, blocks)));
        }
        let count: u64 = doomed
            .iter()
            .map(|(_, blocks)| blocks.end - blocks.start)
            .sum();
        if count > me.segment.old_versions().capacity() as u64 {
            return Ok(false);
        }
        let tags = (doomed.into_iter())
            .flat_map(|(tag, blocks)| blocks.map(move |block| tag.with_block(block as u32)));
        let ring = RingState::new(me, RingKind::BulkRead);
        let is_kept = pool.stream(&ring, tags).all(|page| {
            page.is_ok_and(|page| {
                let (header, copy) = (page.header(), |old: &mut _| *old = *page.page());
                is_blank(&page)
                    || kept.keep(pool, (header.tag(), Subject::Page), header.lsn(), copy)
            })
        });
        Ok(is_kept)
    }
}

fn held_too_long(error: Error) -> Error {
    match error.kind() {
        ErrorKind::TimedOut => Error::new(
            ErrorKind::Busy,
            "a page of the relation has been held for longer than pool_wait; let go of it, and try again",
        ),
        _ => error,
    }
}
