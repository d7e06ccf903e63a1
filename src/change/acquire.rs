//! Pages joining and leaving a change.

use shmem_layout::{OwnedFrame, Phase, RelationKey, SharedFrame, Tag, Waiting};

use super::edits::Edits;
use super::page::ChangedPage;
use super::{Changes, OpenChange, finish_install};
use crate::checkpoint::await_wal_room;
use crate::files::space::Zeroing;
use crate::pool::{Fetch, Purpose, is_unwritten, stale_handle};
use crate::run::SlotHandle;
use crate::{Error, ErrorKind, MAX_CHANGE_PAGES, MAX_PAGES, PAYLOAD_SIZE, Result};

/// Appenders reserve as much space again as there is, within these bounds. Below the first,
/// a relation is too small to be worth it.
const CHUNK_PAGES: std::ops::RangeInclusive<u64> = 8..=4096;

impl OpenChange<'_> {
    /// Adds a page that exists.
    #[inline(always)]
    pub fn add(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<ChangedPage<'_>> {
        self.wait_until_admitted(tag, fetch)?;
        // A claim that may be given up must first look for readers.
        if fetch.deadline.is_none()
            && let Some(frame) = self.pool.own_if_resident(tag, fetch)
        {
            return Ok(self.hold(frame, Edits::default()));
        }
        let frame = self.pool.own(tag, Purpose::Existing, fetch)?;
        Ok(self.hold(frame, Edits::default()))
    }

    /// Adds the page that `shared` has, or gives that back if it would take a wait.
    pub fn try_upgrade<'c>(
        &'c self,
        shared: SharedFrame<'c>,
        fetch: &Fetch<'_>,
    ) -> Result<std::result::Result<ChangedPage<'c>, SharedFrame<'c>>> {
        match self.wait_until_admitted(shared.header().tag(), fetch) {
            Err(error) if error.is_retryable() => return Ok(Err(shared)),
            admitted => admitted?,
        }
        let upgraded = self.pool.guards.try_upgrade(shared);
        Ok(upgraded.map(|frame| self.hold(frame, Edits::default())))
    }

    pub fn holds(&self, tag: Tag) -> bool {
        self.frames.holds(tag)
    }

    /// Another handle on a page that the change holds.
    pub fn again(&mut self, tag: Tag) -> Option<ChangedPage<'_>> {
        let pool = self.pool;
        self.frames
            .again(tag)
            .map(|held| ChangedPage { pool, held })
    }

    /// Adds a page as zeros, whatever it holds, without reading it.
    pub fn add_overwritten(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<ChangedPage<'_>> {
        self.wait_until_admitted(tag, fetch)?;
        let frame = self.pool.own(tag, Purpose::Overwrite, fetch)?;
        if frame.header().state().is_valid() {
            let mut page = self.hold(frame, Edits::default());
            match page.edit(0..PAYLOAD_SIZE) {
                Ok(payload) => payload.fill(0),
                Err(error) => return self.release(page).and(Err(error)),
            }
            page.held.notes().is_new = true;
            return Ok(page);
        }
        let (mut edits, block) = (Edits::of_new_page(), u64::from(tag.block()));
        let size = self.pool.me.segment.relations().size(tag);
        edits.is_unread = Some(block) < size;
        if Some(block) == size {
            reserve_space(&self.pool.me, tag, fetch)?;
        }
        Ok(self.hold(frame, edits))
    }

    /// Adds a page that has never been written, as zeros.
    pub fn add_new(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<ChangedPage<'_>> {
        let is_next = self.pool.me.segment.relations().size(tag) == Some(tag.block().into());
        self.add_unwritten(tag, is_next, fetch)?.ok_or_else(|| {
            let message = format!(
                "block {} already holds data; change it with `page` instead",
                tag.block()
            );
            Error::new(ErrorKind::BlockInUse, message).with_block(tag.block())
        })
    }

    /// Adds the next unused page of the fork that `tag` is in.
    pub fn add_next(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<ChangedPage<'_>> {
        self.wait_until_admitted(tag, fetch)?;
        let relations = self.pool.me.segment.relations();
        loop {
            let drawn = relations
                .size(tag)
                .and_then(|_| relations.fork(tag).draw_next(tag.key()));
            let block = u32::try_from(drawn.ok_or_else(stale_handle)?).map_err(|_| {
                Error::new(
                    ErrorKind::TooLarge,
                    format!("a relation can have {MAX_PAGES} pages; use another"),
                )
            })?;
            // Somebody, we included, may have asked for that block by number.
            match self.add_unwritten(tag.with_block(block), true, fetch) {
                Ok(Some(added)) => return Ok(added),
                Err(error) if error.kind() != ErrorKind::OwnPage => return Err(error),
                _ => {}
            }
        }
    }

    fn add_unwritten(
        &self,
        tag: Tag,
        appends: bool,
        fetch: &Fetch<'_>,
    ) -> Result<Option<ChangedPage<'_>>> {
        self.wait_until_admitted(tag, fetch)?;
        let frame = self.pool.own(tag, Purpose::New, fetch)?;
        if !is_unwritten(frame.header(), frame.page()) {
            return Ok(None);
        }
        if appends && !frame.header().state().is_valid() {
            reserve_space(&self.pool.me, tag, fetch)?;
        }
        Ok(Some(self.hold(frame, Edits::of_new_page())))
    }

    /// Does the waiting that is only safe while the change holds nothing.
    #[inline]
    fn wait_until_admitted(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<()> {
        let me = &self.pool.me;
        match self.frames.count() {
            0 => {
                self.pool.back_off(fetch);
                await_wal_room(me, fetch.deadline)?;
                if let Some(key) = self.changes.refused_by.take() {
                    // That relation may be gone, and no part of this change.
                    let _ = await_thaw(me, key, fetch);
                }
                match me.segment.relations().entry(tag.key()).is_frozen() {
                    true => await_thaw(me, tag.key(), fetch),
                    false => Ok(()),
                }
            }
            MAX_CHANGE_PAGES => {
                let message = format!(
                    "a change can hold {MAX_CHANGE_PAGES} pages; split it, or release some"
                );
                Err(Error::new(ErrorKind::TooLarge, message))
            }
            _ => check_not_frozen(me, self.changes, tag.key(), true),
        }
    }

    #[inline(always)]
    fn hold(&self, frame: OwnedFrame<'_>, edits: Edits) -> ChangedPage<'_> {
        ChangedPage {
            pool: self.pool,
            held: self.frames.hold(frame, edits),
        }
    }

    /// Lets go of a page that has not been modified.
    pub fn release(&self, page: ChangedPage<'_>) -> Result<()> {
        if !self.frames.has(&page.held) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the page is another change's; release it there",
            ));
        }
        if !page.held.notes().is_empty() {
            let message =
                "a new or modified page cannot be released early; commit the change, or drop it";
            return Err(Error::new(ErrorKind::InvalidInput, message)
                .with_block(page.header().tag().block()));
        }
        self.lsn_seen.update(|seen| seen.max(page.header().lsn()));
        page.held.release();
        Ok(())
    }
}

/// Fails if somebody else has taken the relation, or if it `must_exist` and has been dropped.
#[inline(always)]
pub(super) fn check_not_frozen(
    me: &SlotHandle,
    changes: &Changes,
    key: RelationKey,
    must_exist: bool,
) -> Result<()> {
    let entry = me.segment.relations().entry(key);
    if !entry.is_frozen() && entry.has_id_of(key) {
        return Ok(());
    }
    check_frozen(me, changes, key, must_exist)
}

#[cold]
fn check_frozen(
    me: &SlotHandle,
    changes: &Changes,
    key: RelationKey,
    must_exist: bool,
) -> Result<()> {
    let entry = me.segment.relations().entry(key);
    let is_ours = entry.lock.owner() == Some(me.id);
    match entry.status() {
        (found, Phase::Live | Phase::Building) if found == key && is_ours => Ok(()),
        (found, Phase::Live) if found == key => {
            changes.refused_by.set(Some(key));
            let message = "a long change or a truncation has taken a relation of this change; \
                           drop the change and try again";
            Err(Error::new(ErrorKind::Busy, message))
        }
        _ if must_exist => Err(stale_handle()),
        _ => Ok(()),
    }
}

/// Waits until the relation takes our changes. If a long change is to be installed in it and nobody
/// is doing that, we do, since we would have to wait for it anyway.
#[cold]
fn await_thaw(me: &SlotHandle, key: RelationKey, fetch: &Fetch<'_>) -> Result<()> {
    let entry = me.segment.relations().entry(key);
    if entry.exists(key) && entry.lock.owner() == Some(me.id) {
        return Ok(());
    }
    me.slot().claim_turn_at(key);
    let is_live = || entry.status() == (key, Phase::Live);
    let is_abandoned = || entry.shadow().is_some() && entry.lock.owner().is_none();
    loop {
        let settled = || match is_live() && entry.is_frozen() {
            true if fetch.deadline.is_none() && is_abandoned() => Some(false),
            true => None,
            false => Some(true),
        };
        let waiting = Waiting::Relation(key.index());
        match me.wait(waiting, &entry.lock.bell, fetch.deadline, settled) {
            Ok(true) => return is_live().then_some(()).ok_or_else(stale_handle),
            Ok(false) => finish_install(&me.run, key)?,
            Err(error) => {
                if is_abandoned() {
                    super::hand_over_installs(&me.run);
                }
                return Err(error);
            }
        }
    }
}

/// Reserves the next chunk of the file, if nobody has. The others do not wait for it, since
/// their pages are written later anyway.
fn reserve_space(me: &SlotHandle, tag: Tag, fetch: &Fetch<'_>) -> Result<()> {
    let (state, block) = (me.segment.relations().fork(tag), u64::from(tag.block()));
    let fork = me.files().fork_of(tag).ok_or_else(stale_handle)?;
    let mut pages = block.min(*CHUNK_PAGES.end());
    while block >= *CHUNK_PAGES.start() && state.begin_reserving(block, block + pages) {
        let (blocks, _writing) = (block..MAX_PAGES.min(block + pages), me.writing()?);
        let counters = me.counters(fetch.context());
        let Err(error) = me
            .files()
            .zero(fork, blocks, Zeroing::AheadOfWrites, counters)
        else {
            break;
        };
        state.cancel_reserving(block);
        // There may still be room for less.
        if error.kind() != ErrorKind::DiskFull || pages == 1 {
            return Err(error);
        }
        pages = pages.div_ceil(4);
    }
    Ok(())
}
