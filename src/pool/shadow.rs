//! Reading a relation as it is now, while a long change commits to it.
//!
//! From the commit until its pages have been installed, the relation has a *shadow*: an unnamed
//! relation with the new pages at the same blocks, and blank pages elsewhere.

use shmem_layout::{Frame, Page, Phase, RelationKey, SharedFrame, Tag, Waiting};

use super::{Fetch, PoolHandle, stale_handle};
use crate::files::page;
use crate::{ErrorKind, Result, wal};

/// The frame that has the bytes of a page, which need not be the page's own.
#[derive(Debug)]
pub(crate) struct Found<'p> {
    pub frame: SharedFrame<'p>,
    /// The page's LSN is no less than this.
    pub since: u64,
}

impl<'p> From<SharedFrame<'p>> for Found<'p> {
    #[inline(always)]
    fn from(frame: SharedFrame<'p>) -> Self {
        Self { frame, since: 0 }
    }
}

/// Whether a page in the pool has never been written.
#[inline]
pub(crate) fn is_unwritten(header: &Frame, page: &Page) -> bool {
    header.lsn() == 0 && !page::was_written(page)
}

#[inline]
pub(crate) fn is_blank(frame: &SharedFrame<'_>) -> bool {
    is_unwritten(frame.header(), frame.page())
}

impl PoolHandle {
    /// The page `tag`, if it is in the pool and is all that this slot needs to look at.
    #[inline(always)]
    pub fn share_as_it_is(&self, tag: Tag, fetch: &Fetch<'_>) -> Option<SharedFrame<'_>> {
        let (slot, entry) = (self.me.slot(), self.me.segment.relations().entry(tag.key()));
        let fork = &entry.forks[tag.fork()];
        let frame = self.share_if_resident(tag, fetch)?;
        // After the share, so that whoever bars readers and then looks for their shares misses none.
        let (horizon, lsn) = (slot.horizon.get(), frame.header().lsn());
        // A blank page may have been past the end.
        let is_seen = lsn.max(entry.steady_since()) <= horizon
            && (lsn != 0 || fork.size_kept_until() <= horizon || page::was_written(frame.page()));
        if is_seen { Some(frame) } else { None }
    }

    /// The page `tag` of a user's relation, wherever it is now.
    pub fn share_latest(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<Found<'_>> {
        let entry = self.me.segment.relations().entry(tag.key());
        loop {
            self.await_admission(tag.key(), fetch)?;
            let shadow = entry.shadow_to_read();
            let in_shadow = shadow.map(|shadow| self.share_in_shadow(tag, shadow, fetch));
            let found = match in_shadow.transpose().map(Option::flatten) {
                Ok(Some(found)) => Ok(found),
                Ok(None) => self.share(tag, fetch).map(Found::from),
                // The shadow has been dropped.
                Err(error) if error.kind() == ErrorKind::StaleHandle => continue,
                Err(error) => Err(error),
            };
            // A relation that is dropped loses its shadow, installed or not.
            if !entry.bars_readers()
                && entry.shadow_to_read() == shadow
                && entry.status() == (tag.key(), Phase::Live)
            {
                return found;
            }
        }
    }

    /// Waits while a long change is being committed to the relation. Fails if that is not live.
    pub fn await_admission(&self, key: RelationKey, fetch: &Fetch<'_>) -> Result<()> {
        let entry = self.me.segment.relations().entry(key);
        let admitted = || (!entry.bars_readers()).then_some(());
        if admitted().is_none() {
            let waiting = Waiting::Admission(key.index());
            (self.me).wait(waiting, &entry.lock.bell, fetch.deadline, admitted)?;
        }
        match entry.status() == (key, Phase::Live) {
            true => Ok(()),
            false => Err(stale_handle()),
        }
    }

    /// The page `tag` in a committed `shadow` of its relation, if that has it.
    pub fn share_in_shadow(
        &self,
        tag: Tag,
        shadow: RelationKey,
        fetch: &Fetch<'_>,
    ) -> Result<Option<Found<'_>>> {
        let since = self.me.segment.relations().entry(shadow).life().start;
        // Its committer may have died before it could do this.
        wal::flush(&self.me, since)?;
        let frame = self.share(tag.in_relation(shadow), fetch)?;
        Ok((!is_blank(&frame)).then_some(Found { frame, since }))
    }
}
