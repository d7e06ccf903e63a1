//! Transactions. `state` has how one attempt works, and `attempts` how a closure is run again.

mod attempts;
mod reads;
mod state;
mod writes;

use std::cell::{Cell, RefCell};
use std::fmt;

pub use self::attempts::Attempts;
pub(super) use self::state::Progress;
use self::state::{Mode, State};
use super::durability::Durability;
use super::fetch::Fetcher;
use super::header;
use super::keys::End;
use super::tree::Tree;
use crate::{Error, ErrorKind, Relation, Result, Store};

/// Reads and writes over any maps of one store, which take effect at one instant or not at all.
///
/// Give it to a map's calls as their [`Source`](super::Source). It sees every map as of one moment,
/// together with its own writes, and can be of any size. [`Store::transaction`] runs a closure in
/// one until it commits. [`Store::begin`] gives a single attempt, which dropping rolls back.
///
/// After an error other than a refusal of bad input, every call on it fails with that error.
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction {
    state: RefCell<State>,
    failure: RefCell<Option<Error>>,
    durability: Cell<Durability>,
}

impl Store {
    /// Starts a single attempt at a transaction. Unlike [`Store::transaction`], it reports a
    /// conflict: as the retryable [`Conflict`](ErrorKind::Conflict), from the commit or any call.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = millpond::Store::open(dir.path())?;
    /// let seats = millpond::kv::Map::open(&store, "seats")?;
    /// let ada = store.begin()?;
    /// assert_eq!(seats.get(&ada, "12A")?, None);
    /// seats.put(&ada, "12A", "Ada")?;
    ///
    /// seats.put(&store, "12A", "Bob")?;
    /// assert_eq!(ada.commit().unwrap_err().kind(), millpond::ErrorKind::Conflict);
    /// # millpond::stop(dir.path())?;
    /// # Ok::<(), millpond::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ChangeInProgress`](ErrorKind::ChangeInProgress) inside the closure of another, and those
    /// of [`Store::view`].
    pub fn begin(&self) -> Result<Transaction> {
        attempts::refuse_nesting(self)?;
        Ok(Transaction::new(self, Mode::Optimistic(self.view()?)))
    }
}

impl Transaction {
    fn new(store: &Store, mode: Mode) -> Transaction {
        Transaction {
            state: RefCell::new(State::new(store, mode)),
            failure: RefCell::default(),
            durability: Cell::default(),
        }
    }

    /// Sets when its writes reach the disk. The durability of its maps' handles plays no part.
    pub fn set_durability(&self, durability: Durability) {
        self.durability.set(durability);
    }

    /// Applies all its writes, if all that it read still stands. One that only read never conflicts.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict), [`StaleHandle`](ErrorKind::StaleHandle) if a map has been
    /// dropped, and [`DiskFull`](ErrorKind::DiskFull). Nothing is applied, unless the error's
    /// [outcome](Error::outcome) is unknown.
    pub fn commit(self) -> Result<()> {
        match self.failure.into_inner() {
            Some(failure) => Err(failure),
            None => self.state.into_inner().commit(self.durability.get()),
        }
    }

    /// Runs one operation. It may have been left half done by an error, so that ends the transaction.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        if let Some(failure) = &*self.failure.borrow() {
            return Err(failure.clone());
        }
        let state = &mut *self.state.borrow_mut();
        work(state).map_err(|error| {
            use ErrorKind::{BadName, Incompatible, NotFound, WrongFormat};
            let error = state.explain(error);
            if !matches!(
                error.kind(),
                BadName | Incompatible | NotFound | WrongFormat
            ) {
                self.failure.replace(Some(error.clone()));
            }
            error
        })
    }

    pub(super) fn store(&self) -> Store {
        self.state.borrow().backend().store().clone()
    }

    pub(super) fn get(&self, tree: &Tree, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with(|state| state.get(tree, key))
    }

    pub(super) fn get_many(
        &self,
        tree: &Tree,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        self.with(|state| state.get_many(tree, keys))
    }

    /// The key and the value are within their limits.
    pub(super) fn write(&self, tree: &Tree, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.with(|state| state.write(tree, key, value))
    }

    pub(super) fn advance(
        &self,
        fetcher: &mut Fetcher,
        progress: &mut Option<Box<Progress>>,
        end: End,
    ) -> Result<()> {
        self.with(|state| state.advance(fetcher, progress, end))
    }

    pub(super) fn look_up(&self, name: &str) -> Result<Relation> {
        self.with(|state| state.look_up(name))
    }

    pub(super) fn open(&self, name: &str) -> Result<Tree> {
        self.with(|state| header::identify(state.look_up(name)?, state.backend()))
    }

    pub(super) fn list(&self) -> Result<Vec<String>> {
        self.with(|state| header::maps_among(state.list()?, state.backend()))
    }

    pub(super) fn create(&self, name: &str) -> Result<Tree> {
        self.with(|state| state.create(name))
    }

    pub(super) fn rename(&self, tree: &Tree, name: &str) -> Result<()> {
        self.with(|state| state.rename(tree, name))
    }

    pub(super) fn clear(&self, tree: &Tree) -> Result<()> {
        self.with(|state| state.clear(tree))
    }

    pub(super) fn remove(&self, tree: &Tree) -> Result<()> {
        self.with(|state| state.remove(tree))
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Transaction")
            .field("failure", &self.failure.borrow())
            .finish_non_exhaustive()
    }
}
