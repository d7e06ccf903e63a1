//! Handles on relations and their blocks.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use shmem_layout::{Phase, RelationKey, Segment, Tag};

use crate::pool::stale_handle;
use crate::{Fork, MAX_PAGES, Result};

#[derive(Debug)]
struct Identity {
    segment: Segment,
    is_unlogged: bool,
    name: String,
}

/// A named row of pages: a handle on one of its four forks, at first the main one.
///
/// It is cheap to clone, and good with any [`Store`](crate::Store) on the same run of the group.
/// After a drop or a restart it is stale, and never leads to another relation's pages.
#[derive(Clone, Debug)]
pub struct Relation {
    identity: Arc<Identity>,
    first: Block,
}

/// The address of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block {
    /// The salt of the run in which the tag means something.
    run: u64,
    tag: Tag,
}

impl Relation {
    /// The handle of a relation, unless it has just been dropped.
    pub(super) fn new(segment: &Segment, key: RelationKey) -> Option<Self> {
        Some(Self::named(
            segment,
            key,
            segment.relations().entry(key).name(key)?,
        ))
    }

    pub(super) fn named(segment: &Segment, key: RelationKey, name: String) -> Self {
        let identity = Identity {
            segment: segment.clone(),
            is_unlogged: segment.relations().entry(key).is_unlogged(),
            name,
        };
        Self {
            identity: Arc::new(identity),
            first: Block::new(segment.head().run.salt(), Tag::new(key, 0, 0)),
        }
    }

    /// Whether it is [unlogged](crate::Store::create_unlogged_relation).
    pub fn is_unlogged(&self) -> bool {
        self.identity.is_unlogged
    }

    /// Its name when this handle was made. The handle stays good through a rename.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// A number that the store gives to no other relation, ever.
    pub fn id(&self) -> u64 {
        self.first.tag.key().id()
    }

    /// A handle on another fork of this relation. Every fork exists, and starts empty.
    #[must_use]
    pub fn fork(&self, fork: Fork) -> Self {
        let first = Block {
            tag: Tag::new(self.first.tag.key(), fork.index(), 0),
            ..self.first
        };
        Self {
            identity: Arc::clone(&self.identity),
            first,
        }
    }

    /// The size of this fork now. It costs no system call. For that in a view or a long change, see
    /// [`Backend::pages`](crate::Backend::pages).
    ///
    /// # Errors
    /// [`StaleHandle`](crate::ErrorKind::StaleHandle), or why the run has ended.
    #[inline]
    pub fn pages(&self) -> Result<u64> {
        let segment = &self.identity.segment;
        if segment.head().run.has_ended() {
            let (kind, cause) = crate::run::ending(segment.head());
            return Err(crate::Error::new(
                kind,
                format!("{cause}; open the store again"),
            ));
        }
        let (relations, tag) = (segment.relations(), self.first.tag);
        let is_retired = relations.entry(tag.key()).status().1 == Phase::Retired;
        let pages = relations.size(tag).filter(|_| !is_retired);
        pages.ok_or_else(|| stale_handle().with_relation(self.name()))
    }

    /// The address of a page of this fork.
    #[inline]
    pub fn block(&self, number: u32) -> Block {
        self.first.with_number(number)
    }

    /// The addresses of a range of pages, for a [stream](crate::Backend::stream).
    pub fn blocks(
        &self,
        numbers: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Block> + Clone + Send + use<> {
        let first = self.first;
        (numbers.start..numbers.end.min(MAX_PAGES))
            .map(move |number| first.with_number(number as u32))
    }
}

impl PartialEq for Relation {
    fn eq(&self, other: &Self) -> bool {
        self.first == other.first
    }
}

impl Eq for Relation {}

impl Hash for Relation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.first.hash(state);
    }
}

impl Block {
    #[inline]
    pub(super) fn new(run: u64, tag: Tag) -> Self {
        Self { run, tag }
    }

    /// Its place in its fork.
    #[inline]
    pub fn number(self) -> u32 {
        self.tag.block()
    }

    /// Another block of the same fork.
    #[inline]
    #[must_use]
    pub fn with_number(self, number: u32) -> Self {
        Self {
            tag: self.tag.with_block(number),
            ..self
        }
    }

    /// Its tag, if it is from the run with this salt.
    #[inline]
    pub(super) fn tag_in(self, run: u64) -> Option<Tag> {
        (self.run == run).then_some(self.tag)
    }
}
