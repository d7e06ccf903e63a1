//! Writes to several keys and maps that happen together.

use std::fmt;

use super::durability::Durability;
use super::map::Map;
use super::source::{Source, through};
use super::step::{self, Action, Step};
use super::tree::Tree;
use crate::Result;

/// Conditions and writes, over any maps of one store, that take effect at one instant or not at all.
///
/// Building a batch touches no map. Its conditions are tested against the values before any of its
/// writes, and of two writes to one key the later wins. Batches cannot deadlock, in whatever order
/// they name their keys, and can be of any size.
///
/// ```
/// use millpond::kv::{Batch, Map};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let backend = millpond::Store::open(dir.path())?.backend()?;
/// let users = Map::open(&backend, "users")?;
/// let by_email = Map::open(&backend, "users by email")?;
///
/// let mut sign_up = Batch::new();
/// sign_up
///     .expect_absent(&by_email, "ada@example.org")
///     .put(&by_email, "ada@example.org", "1")
///     .put(&users, "1", "Ada");
/// assert!(sign_up.commit(&backend)?);
/// assert!(!sign_up.commit(&backend)?, "the address is taken now");
/// # millpond::stop(dir.path())?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Batch<'m> {
    items: Vec<Item<'m>>,
    durability: Durability,
}

#[derive(Clone, Debug)]
struct Item<'m> {
    tree: &'m Tree,
    key: Vec<u8>,
    /// `None` is an absent key.
    value: Option<Vec<u8>>,
    is_condition: bool,
}

/// The condition for which a [`Batch`] was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmet {
    /// Its place among the batch's conditions, from 0, in the order in which they were added.
    pub index: usize,
    /// The name of its map.
    pub map: String,
    /// Its key.
    pub key: Vec<u8>,
}

impl fmt::Display for Unmet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, map) = (self.key.escape_ascii(), &self.map);
        write!(
            formatter,
            "key \"{key}\" of map {map:?} is not as the batch expected"
        )
    }
}

impl std::error::Error for Unmet {}

impl<'m> Batch<'m> {
    /// An empty batch that is durable once committed.
    pub fn new() -> Self {
        Batch::default()
    }

    /// Sets when the batch reaches the disk. The durability of its maps' handles plays no part.
    #[must_use]
    pub fn with_durability(self, durability: Durability) -> Self {
        Batch { durability, ..self }
    }

    /// Sets the value of `key`.
    pub fn put(
        &mut self,
        map: &'m Map,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        self.add(map, key.as_ref(), Some(value.as_ref()), false)
    }

    /// Removes `key`, if it is there.
    pub fn delete(&mut self, map: &'m Map, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(map, key.as_ref(), None, false)
    }

    /// Makes it a condition that `key` has this value.
    pub fn expect(
        &mut self,
        map: &'m Map,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        self.add(map, key.as_ref(), Some(value.as_ref()), true)
    }

    /// Makes it a condition that `key` is not in the map.
    pub fn expect_absent(&mut self, map: &'m Map, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(map, key.as_ref(), None, true)
    }

    fn add(
        &mut self,
        map: &'m Map,
        key: &[u8],
        value: Option<&[u8]>,
        is_condition: bool,
    ) -> &mut Self {
        self.items.push(Item {
            tree: &map.tree,
            key: key.to_vec(),
            value: value.map(<[u8]>::to_vec),
            is_condition,
        });
        self
    }

    /// Applies every write if every condition holds, and says whether they did.
    pub fn commit(&self, source: impl Source) -> Result<bool> {
        self.try_commit(source).map(|outcome| outcome.is_ok())
    }

    /// Like [`Batch::commit`], but gives the first condition that failed.
    pub fn try_commit(&self, source: impl Source) -> Result<std::result::Result<(), Unmet>> {
        let mut steps: Vec<_> = self
            .items
            .iter()
            .zip(0..)
            .map(|(item, number)| item.step(number))
            .collect();
        step::sort(&mut steps);
        let Some(number) = through(&source, |via| via.commit(&steps, self.durability))? else {
            return Ok(Ok(()));
        };
        Ok(Err(Unmet {
            index: self.items[..number]
                .iter()
                .filter(|item| item.is_condition)
                .count(),
            map: self.items[number].tree.relation.name().to_owned(),
            key: self.items[number].key.clone(),
        }))
    }
}

impl Item<'_> {
    fn step(&self, number: usize) -> Step<'_> {
        let action = if self.is_condition {
            Action::Expect
        } else {
            Action::Write
        };
        Step {
            tree: self.tree,
            key: &self.key,
            action: action(self.value.as_deref()),
            number,
        }
    }
}
