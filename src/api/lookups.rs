//! Names as the condition of a commit.

use shmem_layout::Segment;

use super::lens::is_for_users;
use super::{Relation, Store};
use crate::{Error, ErrorKind, Result, catalog};

/// Names that have been looked up, and the relation that each led to, if any.
///
/// Holding pages does not keep names from changing. A change that rests on a name, or on there being
/// no such relation, commits with [`Change::commit_if`](crate::Change::commit_if) or
/// [`LongChange::commit_if`](crate::LongChange::commit_if).
///
/// ```
/// # let store = millpond::Store::temporary()?;
/// let (heap, backend) = (store.relation("heap")?, store.backend()?);
/// let mut lookups = millpond::Lookups::new();
/// lookups.note("index", None);
///
/// let change = backend.change()?;
/// change.next_page(&heap)?.write(0, b"a row that is in no index")?;
/// store.create_relation("index")?;
/// assert_eq!(change.commit_if(&lookups).unwrap_err().kind(), millpond::ErrorKind::Conflict);
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    found: Vec<(String, Option<u64>)>,
    listings: Vec<Vec<(String, u64)>>,
}

fn listing_of(relations: &[Relation]) -> Vec<(String, u64)> {
    let listed = |relation: &Relation| (relation.name().to_owned(), relation.id());
    let mut listing = Vec::from_iter(relations.iter().filter(|it| is_for_users(it)).map(listed));
    listing.sort_unstable();
    listing
}

impl Lookups {
    /// None so far.
    pub const fn new() -> Self {
        Self {
            found: Vec::new(),
            listings: Vec::new(),
        }
    }

    /// Notes what `name` led to.
    pub fn note(&mut self, name: &str, found: Option<&Relation>) {
        let id = found.map(Relation::id);
        if self
            .found
            .iter()
            .all(|known| (&*known.0, known.1) != (name, id))
        {
            self.found.push((name.to_owned(), id));
        }
    }

    /// Notes that these were all the relations that there were.
    pub fn note_all(&mut self, relations: &[Relation]) {
        self.listings.push(listing_of(relations));
        self.listings.dedup();
    }

    /// Whether nothing has been noted.
    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && self.listings.is_empty()
    }

    /// Checks that every name still leads where it did. That may change at once.
    ///
    /// # Errors
    /// The retryable [`Conflict`](ErrorKind::Conflict) if one does not.
    pub fn check(&self, store: &Store) -> Result<()> {
        catalog::with_steady_names(&store.run, || self.check_steady(&store.run.segment))?
    }

    /// [`Self::check`], for a caller who keeps the names from changing.
    pub(super) fn check_steady(&self, segment: &Segment) -> Result<()> {
        let holds = |(name, id): &(String, Option<u64>)| {
            catalog::find_steady(segment, name).map(|key| key.id()) == *id
        };
        let is_complete = |listing: &Vec<_>| *listing == listing_of(&live(segment));
        if self.found.iter().all(holds) && self.listings.iter().all(is_complete) {
            return Ok(());
        }
        let message = "nothing has been changed, because a relation or a map that was looked for has \
                       been created, renamed or dropped since; start again";
        Err(Error::new(ErrorKind::Conflict, message))
    }
}

/// Every live relation. The caller keeps the names from changing.
pub(super) fn live(segment: &Segment) -> Vec<Relation> {
    let keys = segment.relations().live().map(|(key, _)| key);
    keys.filter_map(|key| Relation::new(segment, key)).collect()
}
