//! Logging an operation's plans as one record. Views open under the catalog's lock, and the plans
//! are carried out in the segment before it is free, so a view has all of them or none.

use std::collections::HashSet;

use shmem_layout::{FORKS, Fate, Intent, RelationKey, Subject, Tag, Waiting, crash_point};

use super::create::{find_steady, name_is_taken};
use super::{Operation, settle};
use crate::files::ForkId;
use crate::files::control::RelationInfo;
use crate::files::page::HEADER_SIZE;
use crate::view::{self, Kept};
use crate::wal::record::Record;
use crate::{Result, wal};

/// How often the pages that a truncation takes are kept for views, before those fail instead.
const KEEPING_TRIES: usize = 3;

/// When others get to see an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shown {
    AtOnce,
    WhenDurable,
}

/// A test of names that a commit makes under the catalog's lock, so that it holds at the commit's
/// place in the log. It must not wait.
pub(crate) type Condition<'a> = Option<&'a dyn Fn() -> Result<()>>;

impl Operation<'_> {
    /// Logs what has been planned and makes it visible. [`Self::end`] does what is left on disk.
    pub fn commit(self) -> Result<u64> {
        let committed = self.commit_if(Shown::AtOnce, None, || Ok(true))?;
        Ok(committed.expect("it is always ready"))
    }

    /// [`Self::commit`], if `is_ready` says so once the pages that are to go have been seized.
    pub fn commit_if(
        self,
        shown: Shown,
        condition: Condition<'_>,
        is_ready: impl Fn() -> Result<bool>,
    ) -> Result<Option<u64>> {
        let mut kept = Kept::default();
        let outcome = self.commit_keeping(&mut kept, shown, condition, is_ready);
        kept.settle(&self.me().segment, 0);
        outcome
    }

    fn commit_keeping(
        self,
        kept: &mut Kept,
        shown: Shown,
        condition: Condition<'_>,
        is_ready: impl Fn() -> Result<bool>,
    ) -> Result<Option<u64>> {
        let (me, mut has_kept_doomed, mut tries) = (self.me(), false, 0);
        let (catalog, doomed) = loop {
            let doomed = self.seize_doomed()?;
            if !is_ready()? {
                return Ok(None);
            }
            let catalog = me.lock(&me.head().catalog.lock, Waiting::Catalog)?;
            condition.map_or(Ok(()), |holds| holds())?;
            let viewers = self.viewers_of_doomed().filter(|_| !has_kept_doomed);
            match viewers {
                None => break (catalog, doomed),
                Some(lsns) if tries == KEEPING_TRIES => {
                    view::expire(&me.segment, lsns);
                    break (catalog, doomed);
                }
                Some(_) => drop((catalog, doomed)),
            }
            for entry in self.keys().into_iter().map(|key| self.entry(key)) {
                entry.forks.iter().for_each(|fork| fork.lift_bar());
                entry.lift_bar_on_readers();
            }
            kept.settle(&me.segment, 0);
            (has_kept_doomed, tries) = (self.keep_doomed(kept)?, tries + 1);
        };
        self.check_names()?;
        self.keep_names_and_sizes(kept)?;

        me.slot().set_intent(Some(Intent::Commit));
        // `settle` frees it, for us or for our reaper.
        catalog.keep();
        let logged = wal::log(me, &self.record());
        crash_point!("catalog.logged");
        if let Ok(lsn) = logged {
            kept.settle(&me.segment, lsn);
            for mut frame in doomed {
                frame.invalidate();
                frame.set_usage(0);
            }
        }
        let flushed = logged.and_then(|lsn| match shown {
            Shown::AtOnce => Ok(lsn),
            Shown::WhenDurable => wal::flush(me, lsn).map(|()| lsn),
        });
        settle(&me.segment, me.id, &self.keys());
        flushed.map(Some)
    }

    /// The caller holds the catalog's lock.
    fn check_names(self) -> Result<()> {
        let mut names = HashSet::new();
        for name in self.keys().into_iter().filter_map(|key| self.name_of(key)) {
            let other = find_steady(&self.me().segment, &name);
            if other.is_some_and(|other| !self.has_locked(other)) || names.contains(&name) {
                return Err(name_is_taken(&name));
            }
            names.insert(name);
        }
        Ok(())
    }

    fn keep_names_and_sizes(self, kept: &mut Kept) -> Result<()> {
        let (me, segment) = (self.me(), &self.me().segment);
        for key in self.keys().into_iter().filter(|_| segment.may_have_views()) {
            let entry = self.entry(key);
            for fork in (0..FORKS).filter(|&fork| entry.plan.resizes(fork)) {
                view::keep_size(me, Tag::new(key, fork, 0))?;
            }
            let from = entry.named_lsn();
            if entry.planned_name().is_some()
                && segment.has_view_in(from..u64::MAX)
                && let Some(name) = entry.name(key)
            {
                let subject = (Tag::new(key, 0, 0), Subject::Name);
                kept.keep(self.pool, subject, from, |page| {
                    page.fill(0);
                    page[HEADER_SIZE] = name.len() as u8;
                    page[HEADER_SIZE + 1..][..name.len()].copy_from_slice(name.as_bytes());
                });
            }
        }
        Ok(())
    }

    fn record(self) -> Record<'static> {
        let (mut published, mut steps) = (Vec::new(), Vec::new());
        for key in self.keys() {
            let entry = self.entry(key);
            match entry.plan.fate() {
                Fate::Keep => self.push_alterations(key, &mut steps),
                Fate::Drop => steps.push(Record::Drop { relation: key.id() }),
                Fate::Publish => published.extend(RelationInfo::of(entry, key).map(|info| {
                    let name = entry.planned_name().unwrap_or(info.name);
                    RelationInfo { name, ..info }
                })),
            }
        }
        steps.extend((!published.is_empty()).then_some(Record::Publish(published)));
        match <[_; 1]>::try_from(steps) {
            Ok([step]) => step,
            Err(steps) => Record::Group(steps),
        }
    }

    fn push_alterations(self, key: RelationKey, steps: &mut Vec<Record<'static>>) {
        let (entry, relation) = (self.entry(key), key.id());
        steps.extend((entry.planned_name()).map(|name| Record::Rename { relation, name }));
        for index in 0..FORKS {
            let fork = ForkId::new(relation, index);
            steps.extend((entry.plan.cut(index)).map(|pages| Record::Truncate { fork, pages }));
            steps.extend((entry.plan.growth(index)).map(|pages| Record::Extend { fork, pages }));
        }
    }
}
