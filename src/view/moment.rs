//! Reading as of a view's LSN.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::discriminant;

use shmem_layout::{Phase, RelationKey, SharedFrame, Subject, Tag};

use super::{hash, lock_index, too_old};
use crate::files::page::HEADER_SIZE;
use crate::pool::{Fetch, Found, PoolHandle, is_blank, past_end, stale_handle};
use crate::run::SlotHandle;
use crate::{Error, ErrorKind, Result, wal};

/// The private side of one view.
#[derive(Debug)]
pub(crate) struct Moment {
    pub lsn: u64,
    /// Every change up to `lsn` is known to have grown its forks.
    has_awaited_changes: Cell<bool>,
    /// The shadow that each relation had then, once it has been looked for.
    shadows: RefCell<Option<HashMap<RelationKey, RelationKey>>>,
}

impl Moment {
    pub fn new(lsn: u64) -> Self {
        Self {
            lsn,
            has_awaited_changes: Cell::new(false),
            shadows: RefCell::default(),
        }
    }

    /// Passes on what has been found, unless the view has expired. Until then, nothing that it
    /// needs is used again or dropped.
    pub fn confirm<T>(&self, me: &SlotHandle, found: Result<T>) -> Result<T> {
        match me.slot().horizon.get() == self.lsn {
            true => found,
            false => Err(too_old()),
        }
    }

    /// The page `tag` as it was.
    pub fn share<'p>(
        &self,
        pool: &'p PoolHandle,
        tag: Tag,
        fetch: &Fetch<'_>,
    ) -> Result<Found<'p>> {
        self.confirm(&pool.me, self.find(pool, tag, fetch))
    }

    fn find<'p>(&self, pool: &'p PoolHandle, tag: Tag, fetch: &Fetch<'_>) -> Result<Found<'p>> {
        let me = &pool.me;
        let pages = self.size(me, tag)?;
        if u64::from(tag.block()) >= pages {
            return Err(past_end(&self.name(pool, tag.key())?, tag, pages));
        }
        if let Some(shadow) = self.shadow_of(me, tag.key())
            && let Some(found) = pool.share_in_shadow(tag, shadow, fetch)?
        {
            return Ok(found);
        }
        let current = match pool.share(tag, fetch) {
            Ok(page) if page.header().lsn() > self.lsn => None,
            Err(error) if error.kind() == ErrorKind::PastEnd => None,
            page => Some(page?),
        };
        // After a truncation, a blank page may stand where another was.
        let was_truncated = me.segment.relations().fork(tag).truncated_lsn() > self.lsn;
        let page = match current {
            Some(page) if !(was_truncated && is_blank(&page)) => page,
            other => {
                drop(other);
                // Blank pages are not kept. The first of the versions' relation stands for them.
                let index = self.look_up(me, tag, Subject::Page)?;
                share_version(pool, index.map_or(0, |(index, _)| index + 1), fetch)?
            }
        };
        Ok(page.into())
    }

    fn look_up(
        &self,
        me: &SlotHandle,
        tag: Tag,
        kind: Subject,
    ) -> Result<Option<(usize, Subject)>> {
        let index = lock_index(me)?;
        let versions = index.chain(hash(tag));
        Ok(versions
            .filter(|(_, version)| version.is_for(tag, self.lsn))
            .map(|(index, version)| (index, version.subject()))
            .find(|(_, subject)| discriminant(subject) == discriminant(&kind)))
    }

    /// The shadow that had some of the relation's pages then.
    pub fn shadow_of(&self, me: &SlotHandle, key: RelationKey) -> Option<RelationKey> {
        let relations = me.segment.relations();
        if relations.entry(key).steady_since() <= self.lsn {
            return None;
        }
        let all = || {
            let shadows = relations.in_use().filter_map(|(shadow, entry)| {
                let target = entry
                    .shadowed()
                    .filter(|_| entry.life().contains(&self.lsn));
                Some((target.filter(|_| entry.exists(shadow))?, shadow))
            });
            shadows.collect()
        };
        let mut shadows = self.shadows.borrow_mut();
        shadows.get_or_insert_with(all).get(&key).copied()
    }

    /// Whether `key` was a user's relation then.
    pub fn has(&self, me: &SlotHandle, key: RelationKey) -> bool {
        let entry = me.segment.relations().entry(key);
        let is_named =
            |(found, phase)| found == key && matches!(phase, Phase::Live | Phase::Retired);
        // The status comes last too, so that it vouches for the rest.
        is_named(entry.status())
            && entry.life().contains(&self.lsn)
            && entry.shadowed().is_none()
            && is_named(entry.status())
    }

    /// The size that the fork of `tag` had.
    pub fn size(&self, me: &SlotHandle, tag: Tag) -> Result<u64> {
        if !self.has(me, tag.key()) {
            let message = "the relation did not exist when the view was opened; \
                           look it up through the view, or open a new one";
            return Err(Error::new(ErrorKind::StaleHandle, message));
        }
        if !self.has_awaited_changes.get() {
            wal::await_changes(me, self.lsn)?;
            self.has_awaited_changes.set(true);
        }
        let relations = me.segment.relations();
        let now = relations.size(tag).ok_or_else(stale_handle)?;
        if relations.fork(tag).size_kept_until() <= self.lsn {
            return Ok(now);
        }
        match self.look_up(me, tag.with_block(0), Subject::Size(0))? {
            Some((_, Subject::Size(pages))) => Ok(pages),
            _ => Err(too_old()),
        }
    }

    /// The name that a relation had.
    pub fn name(&self, pool: &PoolHandle, key: RelationKey) -> Result<String> {
        let entry = pool.me.segment.relations().entry(key);
        let now = entry.name(key).ok_or_else(stale_handle)?;
        if entry.named_lsn() <= self.lsn {
            return Ok(now);
        }
        let kept = self.look_up(&pool.me, Tag::new(key, 0, 0), Subject::Name)?;
        let page = share_version(pool, kept.ok_or_else(too_old)?.0 + 1, &Fetch::default())?;
        let (len, name) = (page.page()[HEADER_SIZE], &page.page()[HEADER_SIZE + 1..]);
        Ok(String::from_utf8_lossy(&name[..len.into()]).into_owned())
    }
}

fn share_version<'p>(
    pool: &'p PoolHandle,
    block: usize,
    fetch: &Fetch<'_>,
) -> Result<SharedFrame<'p>> {
    let relation = pool.me.head().views.relation().ok_or_else(too_old)?;
    pool.share(Tag::new(relation, 0, block as u32), fetch)
}
