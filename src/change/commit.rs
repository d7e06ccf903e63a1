//! Committing a change.

use shmem_layout::{LockGuard, Waiting, crash_point};

use super::OpenChange;
use super::acquire::check_not_frozen;
use crate::catalog::Condition;
use crate::files::page::HEADER_SIZE;
use crate::wal::record::Draft;
use crate::{Result, sys, wal};

const BETWEEN_WATCHES_NS: u64 = 50_000_000;

/// Counts of the pages in a record.
#[derive(Default)]
pub(super) struct Tally {
    images: u64,
    first_changes: u64,
}

impl<'b> OpenChange<'b> {
    /// Logs the change and makes it visible. After an error it is rolled back.
    #[inline]
    pub fn commit(self) -> Result<u64> {
        self.commit_with(None, None)
    }

    /// [`Self::commit`] on a `condition`, or for a change that views have seen since the LSN `as_of`.
    #[inline]
    pub fn commit_with(mut self, as_of: Option<u64>, condition: Condition<'_>) -> Result<u64> {
        let (me, changes) = (&self.pool.me, self.changes);
        if !self.frames.mark_changed(|edits| !edits.is_empty()) {
            if condition.is_some() {
                drop(self.lock_catalog(condition)?);
            }
            let lsn = self.latest_lsn_seen()?;
            changes.last_commit.update(|last| last.max(lsn));
            return Ok(lsn);
        }
        crash_point!("commit.dirtied");

        let draft = &mut *changes.draft.borrow_mut();
        let epoch = me.head().wal.epoch();
        let (lsn, tally) = if me.segment.may_have_views() || condition.is_some() {
            self.log_beside_views(draft, as_of, condition, false)?
        } else {
            let tally = self.build_record(draft)?;
            match wal::insert(me, draft, epoch)? {
                Some(lsn) => (lsn, tally),
                None => self.log_beside_views(draft, as_of, condition, true)?,
            }
        };
        crash_point!("commit.logged");
        self.is_logged = true;
        // With the record logged, letting go of the frames applies it.
        drop(self);

        me.slot().commits.add(1);
        me.slot().images.add(tally.images);
        me.slot().first_changes.add(tally.first_changes);
        changes.last_commit.set(lsn);
        // The roles watch each other, and a long wait looks for them. If they all die at once and
        // nobody has to wait, this is what brings them back, to flush what is being committed.
        let now = sys::coarse_ns();
        if now >= changes.next_watch_ns.get() {
            changes.next_watch_ns.set(now + BETWEEN_WATCHES_NS);
            // The commit stands either way, and whoever waits for a role is told why none comes.
            let _ = me.run.ensure_supervisor();
        }
        Ok(lsn)
    }

    /// Keeps views from opening and names from changing. With a `condition`, that holds meanwhile,
    /// and the relations of all our pages exist, changed or not.
    #[cold]
    pub(super) fn lock_catalog(&mut self, condition: Condition<'_>) -> Result<LockGuard<'b>> {
        let (me, changes) = (&self.pool.me, self.changes);
        let catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
        if let Some(holds) = condition {
            holds()?;
            (self.frames).try_for_each(|header, _, _| {
                check_not_frozen(me, changes, header.tag().key(), true)
            })?;
        }
        Ok(catalog)
    }

    /// Flushing this makes durable all that the change has seen.
    fn latest_lsn_seen(&mut self) -> Result<u64> {
        let (me, mut lsn) = (&self.pool.me, self.lsn_seen.get());
        self.frames.try_for_each(|header, _, _| {
            lsn = lsn.max(header.lsn());
            check_not_frozen(me, self.changes, header.tag().key(), false)
        })?;
        Ok(lsn)
    }

    #[inline(always)]
    pub(super) fn build_record(&mut self, draft: &mut Draft) -> Result<Tally> {
        let me = &self.pool.me;
        let (relations, redo) = (me.segment.relations(), me.head().wal.redo());
        let mut tally = Tally::default();
        draft.start_change();
        self.frames.try_for_each(|header, page, edits| {
            let (tag, payload) = (header.tag(), &page[HEADER_SIZE..]);
            check_not_frozen(me, self.changes, tag.key(), !edits.is_empty())?;
            if edits.is_empty() {
                return Ok(());
            }
            let sum = edits.sum(payload, header.sum());
            header.set_pending_sum(sum);
            // The record still orders the change among views, and commits it for a reaper.
            if !relations.entry(tag.key()).is_logged() {
                return Ok(());
            }
            if edits.is_new {
                draft.push_image(tag, payload, sum);
            } else {
                draft.push_edits(tag, payload, sum, edits.ranges());
            }
            tally.images += u64::from(edits.is_new);
            tally.first_changes += u64::from(header.lsn() <= redo);
            Ok(())
        })?;
        draft.finish();
        Ok(tally)
    }
}
