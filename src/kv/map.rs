//! A handle on one map, and its operations on keys.

use std::borrow::Cow;
use std::ops::RangeBounds;

use super::durability::Durability;
use super::keys::KeyRange;
use super::limits::check_key;
use super::scan::Scan;
use super::source::{Source, Via, at_one_moment, through, transact};
use super::step::{Action, Step};
use super::tree::Tree;
use super::write::{Effect, Write};
use crate::{Relation, Result};

/// An ordered map from bytes to bytes, shared by all processes of a store.
///
/// The handle is cheap to clone and may be shared among threads. Each call takes a [`Source`]: the
/// store, a backend, a view or a transaction. See the [module](super) for an example.
#[derive(Clone, Debug)]
pub struct Map {
    pub(super) tree: Tree,
    durability: Durability,
}

impl Map {
    pub(super) fn new(tree: Tree) -> Map {
        Map {
            tree,
            durability: Durability::default(),
        }
    }

    /// Sets when the puts, deletes and swaps made through this handle reach the disk, outside
    /// batches and transactions.
    #[must_use]
    pub fn with_durability(self, durability: Durability) -> Map {
        Map { durability, ..self }
    }

    /// The relation that holds the map, to name or copy it by.
    pub fn relation(&self) -> &Relation {
        &self.tree.relation
    }

    /// A copy of the value of `key`.
    pub fn get(&self, source: impl Source, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.look_up(source, key.as_ref(), |value| value.into_owned())
    }

    /// Shows `read` the value of `key` where it lies in the pool. Only a value of more than a few
    /// kilobytes is copied first.
    ///
    /// Writers to neighbouring keys wait until `read` returns, so keep it short and do not use
    /// the store inside it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let backend = millpond::Store::open(dir.path())?.backend()?;
    /// let map = millpond::kv::Map::open(&backend, "greetings")?;
    /// map.put(&backend, "en", "hello")?;
    /// assert_eq!(map.get_with(&backend, "en", |value| value.len())?, Some(5));
    /// # millpond::stop(dir.path())?;
    /// # Ok::<(), millpond::Error>(())
    /// ```
    pub fn get_with<T>(
        &self,
        source: impl Source,
        key: impl AsRef<[u8]>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.look_up(source, key.as_ref(), |value| read(&value))
    }

    #[inline]
    fn look_up<T>(
        &self,
        source: impl Source,
        key: &[u8],
        take: impl FnOnce(Cow<'_, [u8]>) -> T,
    ) -> Result<Option<T>> {
        check_key(key)?;
        through(&source, |via| match via {
            Via::Backend(backend) => self.tree.get(backend, key, take),
            Via::Transaction(transaction) => {
                Ok(transaction.get(&self.tree, key)?.map(Cow::Owned).map(take))
            }
        })
    }

    /// Copies of the values of `keys`, in their order. It is faster than a get for each, since
    /// their waits for memory and for the disk overlap. For values that stood together, give it a
    /// view or a transaction.
    pub fn get_many(
        &self,
        source: impl Source,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = vec![None; keys.len()];
        self.look_up_many(source, keys, |index, value| {
            values[index] = Some(value.into_owned())
        })?;
        Ok(values)
    }

    /// Like [`Map::get_many`], but shows `read` the index and the value of each key that is there,
    /// in no particular order. Keep it short, as for [`Map::get_with`].
    pub fn get_many_with(
        &self,
        source: impl Source,
        keys: &[impl AsRef<[u8]>],
        mut read: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        self.look_up_many(source, keys, |index, value| read(index, &value))
    }

    fn look_up_many(
        &self,
        source: impl Source,
        keys: &[impl AsRef<[u8]>],
        mut take: impl FnMut(usize, Cow<'_, [u8]>),
    ) -> Result<()> {
        keys.iter().try_for_each(|key| check_key(key.as_ref()))?;
        through(&source, |via| match via {
            Via::Backend(backend) => self.tree.get_many(backend, keys, take),
            Via::Transaction(transaction) => {
                let values = transaction.get_many(&self.tree, keys)?;
                for (index, value) in values.into_iter().enumerate() {
                    value
                        .into_iter()
                        .for_each(|value| take(index, value.into()));
                }
                Ok(())
            }
        })
    }

    /// Sets the value of `key`.
    pub fn put(
        &self,
        source: impl Source,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        let step = Step::new(
            &self.tree,
            key.as_ref(),
            Action::Write(Some(value.as_ref())),
        );
        through(&source, |via| match via {
            Via::Backend(backend) => Write::new(&[step], self.durability).run(backend).map(drop),
            // It reads nothing, so it conflicts with nothing.
            Via::Transaction(transaction) => {
                step.check_limits()?;
                transaction.write(&self.tree, step.key, step.value())
            }
        })
    }

    /// Removes `key`, and says whether it was there.
    pub fn delete(&self, source: impl Source, key: impl AsRef<[u8]>) -> Result<bool> {
        let step = Step::new(&self.tree, key.as_ref(), Action::Write(None));
        through(&source, |via| match via {
            Via::Backend(backend) => {
                let effect = Write::new(&[step], self.durability).run(backend)?;
                Ok(effect == Effect::Applied { displaced: true })
            }
            Via::Transaction(transaction) => {
                let is_there = self.get(transaction, step.key)?.is_some();
                transaction
                    .write(&self.tree, step.key, None)
                    .map(|()| is_there)
            }
        })
    }

    /// Removes the keys in `range`, all at once, and says how many there were.
    pub fn delete_range<K: AsRef<[u8]>>(
        &self,
        source: impl Source,
        range: impl RangeBounds<K>,
    ) -> Result<u64> {
        let range = KeyRange::of(range);
        transact(&source, self.durability, |transaction| {
            let mut scan = Scan::new(&self.tree, transaction, range.clone()).keys_only();
            let mut count = 0;
            while let Some((key, _)) = scan.next_borrowed()? {
                transaction.write(&self.tree, key, None)?;
                count += 1;
            }
            Ok(count)
        })
    }

    /// Sets `key` to `new` if its value is `expected`, and says whether it was. On either side,
    /// `None` is an absent key.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let backend = millpond::Store::open(dir.path())?.backend()?;
    /// let owners = millpond::kv::Map::open(&backend, "owners")?;
    /// assert!(owners.compare_and_swap(&backend, "job 7", None, Some(b"ada"))?);
    /// assert!(!owners.compare_and_swap(&backend, "job 7", None, Some(b"bob"))?);
    /// # millpond::stop(dir.path())?;
    /// # Ok::<(), millpond::Error>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        source: impl Source,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let actions = [Action::Expect(expected), Action::Write(new)];
        let steps = actions.map(|action| Step::new(&self.tree, key.as_ref(), action));
        let failed = through(&source, |via| via.commit(&steps, self.durability))?;
        Ok(failed.is_none())
    }

    /// Scans the whole map in key order; `.rev()` goes backwards.
    pub fn iter<'a, S: Source + 'a>(&self, source: S) -> Scan<'a, S> {
        Scan::new(&self.tree, source, KeyRange::default())
    }

    /// Scans the keys in `range`, such as `"a".."n"`. One that ends before it starts is empty.
    pub fn range<'a, K: AsRef<[u8]>, S: Source + 'a>(
        &self,
        source: S,
        range: impl RangeBounds<K>,
    ) -> Scan<'a, S> {
        Scan::new(&self.tree, source, KeyRange::of(range))
    }

    /// Scans the keys that start with `prefix`.
    pub fn prefix<'a, S: Source + 'a>(&self, source: S, prefix: impl AsRef<[u8]>) -> Scan<'a, S> {
        Scan::new(&self.tree, source, KeyRange::with_prefix(prefix.as_ref()))
    }

    /// The least key, and its value.
    pub fn first(&self, source: impl Source) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        self.iter(source).next().transpose()
    }

    /// The greatest key, and its value.
    pub fn last(&self, source: impl Source) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        self.iter(source).next_back().transpose()
    }

    /// The number of keys, as of one moment. It reads every leaf, since a count that was kept
    /// would make all writers take turns.
    pub fn len(&self, source: impl Source) -> Result<u64> {
        at_one_moment(&source, |via| {
            let (mut scan, mut count) = (self.iter(via).keys_only(), 0);
            while scan.next_borrowed()?.is_some() {
                count += 1;
            }
            Ok(count)
        })
    }

    /// Whether it has no keys. It reads one leaf.
    pub fn is_empty(&self, source: impl Source) -> Result<bool> {
        Ok(self.iter(source).keys_only().next_borrowed()?.is_none())
    }
}
