//! How a backend sees the store: as it is now, as of a view, or as a long change has made it.

use shmem_layout::{RelationKey, Tag};

use super::{Backend, Relation};
use crate::catalog::{self, Operation};
use crate::change::LongState;
use crate::files::control::FOLLOWER_RELATION;
use crate::pool::{Fetch, Found, stale_handle};
use crate::view::Moment;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) enum Lens {
    Now,
    View(Moment),
    Long(LongState),
}

pub(super) fn not_found(name: &str) -> Error {
    let message = format!("relation {name:?} does not exist; check the name, or create it");
    Error::new(ErrorKind::NotFound, message).with_relation(name)
}

/// Those that users are shown, by name.
pub(super) fn for_users(mut relations: Vec<Relation>) -> Vec<Relation> {
    relations.retain(is_for_users);
    relations.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    relations
}

pub(super) fn is_for_users(relation: &Relation) -> bool {
    relation.name() != FOLLOWER_RELATION
}

impl Backend {
    /// Whether this is the backend of a [`View`](crate::View).
    #[inline]
    pub fn is_view(&self) -> bool {
        matches!(self.lens, Lens::View(_))
    }

    /// Whether this is the backend of a [`LongChange`](crate::LongChange).
    #[inline]
    pub fn is_long_change(&self) -> bool {
        matches!(self.lens, Lens::Long(_))
    }

    pub(super) fn operation(&self) -> Operation<'_> {
        Operation { pool: &self.pool }
    }

    /// The first tag of the handle's fork.
    pub(super) fn tag_of(&self, relation: &Relation) -> Result<Tag> {
        self.pool.me.run.check()?;
        self.pool.me.name_thread();
        relation.block(0).tag_in(self.salt).ok_or_else(stale_handle)
    }

    pub(super) fn share_tag(&self, tag: Tag, fetch: &Fetch<'_>) -> Result<Found<'_>> {
        match &self.lens {
            Lens::Now => self.pool.share_latest(tag, fetch),
            Lens::View(moment) => moment.share(&self.pool, tag, fetch),
            Lens::Long(long) => long.share(&self.pool, tag, fetch),
        }
    }

    /// Which frame to read ahead for the page `tag`.
    #[inline]
    pub(super) fn likely_place(&self, tag: Tag) -> Tag {
        match &self.lens {
            Lens::Long(long) => long.likely_place(tag),
            _ => tag,
        }
    }

    /// The size of a fork, as this backend sees it: now, as of its view, or in its long change.
    ///
    /// # Errors
    /// [`StaleHandle`](ErrorKind::StaleHandle) if it sees no such relation, and
    /// [`ViewTooOld`](ErrorKind::ViewTooOld).
    pub fn pages(&self, relation: &Relation) -> Result<u64> {
        let (me, tag) = (&self.pool.me, self.tag_of(relation)?);
        match &self.lens {
            Lens::Now => {
                self.pool.await_admission(tag.key(), &Fetch::default())?;
                relation.pages()
            }
            Lens::View(moment) => moment.confirm(me, moment.size(me, tag)),
            Lens::Long(long) => long.size(self.operation(), tag),
        }
    }

    /// The relation that this backend sees as `name`. It never creates one.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound), [`BadName`](ErrorKind::BadName),
    /// [`ViewTooOld`](ErrorKind::ViewTooOld).
    pub fn relation(&self, name: &str) -> Result<Relation> {
        let me = &self.pool.me;
        me.run.check()?;
        catalog::check_name(name)?;
        let key = match &self.lens {
            Lens::Now => catalog::find(&me.run, name)?,
            Lens::Long(_) => self.operation().find(name)?,
            Lens::View(moment) => {
                let is_it = |key| Ok(self.name_of(key)?.is_some_and(|found| found == name));
                // Most have kept their names.
                let likely = catalog::find(&me.run, name)?.into_iter();
                let mut keys = likely.chain(me.segment.relations().in_use().map(|(key, _)| key));
                let found = keys.find_map(|key| is_it(key).map(|is| is.then_some(key)).transpose());
                moment.confirm(me, found.transpose())?
            }
        };
        let key = key.ok_or_else(|| not_found(name))?;
        Ok(Relation::named(&me.segment, key, name.to_owned()))
    }

    /// Every relation that this backend sees, by name.
    ///
    /// # Errors
    /// [`ViewTooOld`](ErrorKind::ViewTooOld).
    pub fn relations(&self) -> Result<Vec<Relation>> {
        let me = &self.pool.me;
        let list = || {
            let mut relations = Vec::new();
            for (key, _) in me.segment.relations().in_use() {
                relations.extend(
                    (self.name_of(key)?).map(|name| Relation::named(&me.segment, key, name)),
                );
            }
            Ok(for_users(relations))
        };
        match &self.lens {
            Lens::View(moment) => me.run.check().and_then(|()| moment.confirm(me, list())),
            _ => catalog::with_steady_names(&me.run, list)?,
        }
    }

    fn name_of(&self, key: RelationKey) -> Result<Option<String>> {
        match &self.lens {
            Lens::View(moment) if moment.has(&self.pool.me, key) => {
                moment.name(&self.pool, key).map(Some)
            }
            Lens::View(_) => Ok(None),
            // A backend with no long change has no plans either.
            _ => Ok(self.operation().name_of(key)),
        }
    }
}
