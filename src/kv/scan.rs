//! Scans.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use super::fetch::Fetcher;
use super::keys::{End, KeyRange};
use super::source::{Source, Via, through};
use super::transaction::Progress;
use super::tree::Tree;
use crate::{Backend, Result};

/// The entries of a range of keys, from either end.
///
/// A scan holds no lock between calls, so the map may be written meanwhile, from this thread too.
/// After an error it ends. What it sees depends on its [`Source`]:
///
/// - Through a view, the map as of the view's moment.
/// - In a transaction, the map with all the transaction's writes so far.
/// - Otherwise every key that was there throughout, once and in order. It reads ahead, so a write
///   made since it began may or may not show.
///
/// It does not borrow its map. One that is given a [`View`](crate::View) or a
/// [`Store`](crate::Store) of its own borrows nothing, and can be sent to another thread.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let backend = millpond::Store::open(dir.path())?.backend()?;
/// let log = millpond::kv::Map::open(&backend, "log")?;
/// for day in ["03-01", "03-02", "04-01"] {
///     log.put(&backend, day, "rain")?;
/// }
/// let (last_in_march, _) = log.range(&backend, "03".."04").next_back().unwrap()?;
/// assert_eq!(last_in_march, b"03-02");
///
/// let mut scan = log.iter(&backend);
/// while let Some((day, _weather)) = scan.next_borrowed()? {
///     log.delete(&backend, day)?;
/// }
/// # assert_eq!(log.iter(&backend).count(), 0);
/// # millpond::stop(dir.path())?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan<'a, S = &'a Backend> {
    source: S,
    fetcher: Fetcher,
    /// Only in a transaction, from the first step on.
    progress: Option<Box<Progress>>,
    _borrow: PhantomData<&'a ()>,
}

impl<S: Source> Scan<'_, S> {
    pub(super) fn new(tree: &Tree, source: S, range: KeyRange) -> Self {
        Scan {
            source,
            fetcher: Fetcher::new(tree, range),
            progress: None,
            _borrow: PhantomData,
        }
    }

    /// Gives every value as empty, which spares reading the large ones.
    pub fn keys_only(mut self) -> Self {
        self.fetcher.keys_only = true;
        self
    }

    /// Like `next`, but lends the key and value instead of allocating them.
    #[inline]
    pub fn next_borrowed(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.step(End::Front)
    }

    /// Like `next_back`, but lends the key and value instead of allocating them.
    #[inline]
    pub fn next_back_borrowed(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.step(End::Back)
    }

    #[inline]
    fn step(&mut self, end: End) -> Result<Option<(&[u8], &[u8])>> {
        if (self.fetcher.must_fetch(end) || self.progress.is_some())
            && let Err(error) = self.prepare(end)
        {
            self.progress = None;
            self.fetcher.restart(None);
            return Err(error);
        }
        Ok(self.fetcher.pop(end))
    }

    fn prepare(&mut self, end: End) -> Result<()> {
        let (fetcher, progress) = (&mut self.fetcher, &mut self.progress);
        through(&self.source, |via| match via {
            Via::Backend(backend) => {
                while fetcher.must_fetch(end) {
                    fetcher.fetch(backend, end)?;
                }
                fetcher.promised.make_durable(backend)
            }
            Via::Transaction(transaction) => transaction.advance(fetcher, progress, end),
        })
    }

    fn step_owned(&mut self, end: End) -> Option<<Self as Iterator>::Item> {
        let entry = self.step(end).transpose()?;
        Some(entry.map(|(key, value)| (key.to_vec(), value.to_vec())))
    }
}

impl<S: Source> Iterator for Scan<'_, S> {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step_owned(End::Front)
    }
}

impl<S: Source> DoubleEndedIterator for Scan<'_, S> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step_owned(End::Back)
    }
}

impl<S: Source> FusedIterator for Scan<'_, S> {}

impl<S> fmt::Debug for Scan<'_, S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Scan")
            .field("map", &self.fetcher.tree.relation.name())
            .finish_non_exhaustive()
    }
}
