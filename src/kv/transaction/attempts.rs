//! Running a transaction again until it commits.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::Transaction;
use super::state::Mode;
use crate::kv::change::DEADLOCKS_MAX;
use crate::{Backend, Error, ErrorKind, Relation, Result, Store};

/// A transaction takes its maps for itself once it has lost this often,
const LOSSES_MAX: usize = 32;
/// or a few times and for long. Quick ones that lose now and then should not stop everyone else.
const SLOW_LOSSES_MAX: usize = 3;
const SLOW: Duration = Duration::from_millis(5);
/// One that still loses this often, and looks at names, keeps others from changing those.
const NAME_LOSSES_MAX: usize = 3;

thread_local! {
    /// The stores whose closures this thread is in.
    static ENTERED: RefCell<Vec<Store>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn refuse_nesting(store: &Store) -> Result<()> {
    if ENTERED.with_borrow(|entered| entered.iter().any(|outer| outer.path() == store.path())) {
        let message = "a transaction cannot start inside another; pass the outer one to this call";
        return Err(Error::new(ErrorKind::ChangeInProgress, message));
    }
    Ok(())
}

/// Marks this thread as being in a transaction's closure.
struct Entered;

impl Entered {
    fn new(store: &Store) -> Entered {
        ENTERED.with_borrow_mut(|entered| entered.push(store.clone()));
        Entered
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}

/// The attempts at one transaction, for a caller that cannot give [`Store::transaction`] a closure.
/// One that keeps losing is given its maps for itself, then their names too, and so wins.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let store = millpond::Store::open(dir.path())?;
/// # let map = millpond::kv::Map::open(&store, "map")?;
/// let mut attempts = millpond::kv::Attempts::new(&store);
/// loop {
///     let tx = attempts.begin()?;
///     let outcome = map.put(&tx, "key", "value");
///     if attempts.end(tx, outcome.is_ok())? {
///         break outcome?;
///     }
/// }
/// # millpond::stop(dir.path())?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[derive(Debug)]
pub struct Attempts {
    store: Store,
    /// When the first attempt lost.
    since: Option<Instant>,
    losses: usize,
    is_exclusive: bool,
    name_losses: usize,
    /// The maps that earlier attempts used.
    relations: Vec<Relation>,
}

impl Attempts {
    /// None has been made yet.
    pub fn new(store: &Store) -> Attempts {
        Attempts {
            store: store.clone(),
            since: None,
            losses: 0,
            is_exclusive: false,
            name_losses: 0,
            relations: Vec::new(),
        }
    }

    /// Starts the next attempt.
    ///
    /// # Errors
    /// Those of [`Store::begin`].
    pub fn begin(&mut self) -> Result<Transaction> {
        if !self.is_exclusive {
            return self.store.begin();
        }
        let start = match self.name_losses {
            ..NAME_LOSSES_MAX => Store::long_change,
            _ => Store::long_change_alone,
        };
        let long = loop {
            self.relations.retain(|relation| relation.pages().is_ok());
            match start(&self.store, &Vec::from_iter(&self.relations)) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Deadlock | ErrorKind::StaleHandle) =>
                {
                    self.count_loss(error)?;
                }
                long => break long?,
            }
        };
        Ok(Transaction::new(&self.store, Mode::Exclusive(long)))
    }

    /// Commits the attempt, or rolls it back. Returns `false` if it met a conflict, and then its
    /// result counts for nothing and another attempt must be made.
    ///
    /// # Errors
    /// Those of [`Transaction::commit`], other than a conflict.
    pub fn end(&mut self, transaction: Transaction, commit: bool) -> Result<bool> {
        let state = transaction.state.borrow();
        let (relations, needs_its_maps) = (
            Vec::from_iter(state.relations().cloned()),
            state.needs_its_maps,
        );
        self.name_losses += usize::from(state.only_names_are_open());
        let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
        let ended = if commit {
            drop(state);
            transaction.commit()
        } else {
            // The caller's own error may tell what it read.
            (transaction.failure.take().filter(is_conflict))
                .map_or_else(|| state.make_reads_durable(), Err)
        };
        match ended {
            Err(error) if is_conflict(&error) => self.count_loss(error)?,
            ended => return ended.map(|()| true),
        }
        for relation in relations {
            if !self.relations.contains(&relation) {
                self.relations.push(relation);
            }
        }
        let is_slow = self.since.get_or_insert_with(Instant::now).elapsed() >= SLOW;
        self.is_exclusive |=
            needs_its_maps || self.losses >= if is_slow { SLOW_LOSSES_MAX } else { LOSSES_MAX };
        Ok(false)
    }

    /// One that loses on and on with its maps to itself is waiting for something of its own thread's.
    fn count_loss(&mut self, error: Error) -> Result<()> {
        self.losses += 1;
        if self.losses > LOSSES_MAX + DEADLOCKS_MAX {
            Err(error)
        } else {
            Ok(())
        }
    }
}

impl Store {
    /// Runs `body` as a strictly serializable [`Transaction`], and returns what it returns.
    ///
    /// After a conflict `body` runs again, so it should have no other effects. An error or a panic
    /// rolls the transaction back. It is durable on return, unless
    /// [told otherwise](Transaction::set_durability).
    ///
    /// ```
    /// use millpond::kv::Map;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = millpond::Store::open(dir.path())?;
    /// let (queue, done) = (Map::open(&store, "queue")?, Map::open(&store, "done")?);
    /// queue.put(&store, "job 1", "wash up")?;
    ///
    /// let taken = store.transaction(|tx| -> millpond::Result<_> {
    ///     let Some((id, job)) = queue.first(tx)? else { return Ok(None) };
    ///     queue.delete(tx, &id)?;
    ///     done.put(tx, &id, job)?;
    ///     Ok(Some(id))
    /// })?;
    /// assert_eq!(taken.unwrap(), b"job 1");
    /// # millpond::stop(dir.path())?;
    /// # Ok::<(), millpond::Error>(())
    /// ```
    ///
    /// # Errors
    /// That of `body`, and those of [`Store::begin`] and [`Transaction::commit`].
    pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&Transaction) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut attempts = Attempts::new(self);
        loop {
            let transaction = attempts.begin()?;
            let entered = Entered::new(self);
            let outcome = body(&transaction);
            drop(entered);
            if attempts.end(transaction, outcome.is_ok())? {
                return outcome;
            }
        }
    }
}

impl Backend {
    /// [`Store::transaction`]. It runs in a slot of its own, not in this backend's.
    ///
    /// # Errors
    /// Those of [`Store::transaction`].
    pub fn transaction<T, E: From<Error>>(
        &self,
        body: impl FnMut(&Transaction) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.store().transaction(body)
    }
}
