//! The handle on a store.

use std::path::Path;
use std::sync::Arc;

use shmem_layout::{Message, RelationKey, Tag};

use super::lens::{for_users, not_found};
use super::lookups::live;
use super::session::Session;
use super::{Backend, Builder, Options, Recorder, Relation};
use crate::pool::{PoolHandle, stale_handle};
use crate::run::{Run, SlotHandle};
use crate::settings::{self, LiveChanges, Overrides, Values};
use crate::{
    Error, ErrorKind, LogHold, Policy, Repair, Residency, Result, Role, Setting, Snapshot, Stats,
    Verification, Writer, catalog, checkpoint, stats, verify, wal,
};

/// An open store: a directory of relations, and the group of processes that share its pool.
///
/// It is cheap to clone, and can be used from any thread. A group that opening started stops
/// soon after its last user has gone. Dropping the last clone, and the last [`Backend`] made from
/// one, flushes what they committed. In a forked child, open the store again.
///
/// Every call can fail with [`Stopped`](ErrorKind::Stopped), [`Poisoned`](ErrorKind::Poisoned) or
/// [`Forked`](ErrorKind::Forked), after which the store must be opened again, and those that take a [`Relation`] with
/// [`StaleHandle`](ErrorKind::StaleHandle).
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let dir = scratch.path();
/// let store = millpond::Store::open(dir)?;
/// let orders = store.relation("orders")?;
/// store.extend(&orders, 100)?;
/// let archive = store.copy(&orders, "orders of 2025")?;
/// store.truncate(&orders, 0)?;
/// assert_eq!((orders.pages()?, archive.pages()?), (0, 100));
/// # millpond::stop(dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) session: Arc<Session>,
    pub(crate) run: Arc<Run>,
}

impl Store {
    pub(crate) fn new(run: Arc<Run>) -> Self {
        Self::in_session(run, false)
    }

    pub(super) fn in_session(run: Arc<Run>, is_temporary: bool) -> Self {
        Self {
            session: Arc::new(Session::new(Arc::clone(&run), is_temporary)),
            run,
        }
    }

    /// Joins the group of the store in `dir`, or starts it. A missing or empty directory becomes
    /// a store. [`Options`] has more choices.
    ///
    /// # Errors
    /// See [`Options::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(dir)
    }

    /// Creates a store in a new directory under `TMPDIR`, for a test. It is removed when the last
    /// clone and backend have gone, or soon after this process dies. Until then other processes can
    /// open it by its [path](Store::path).
    ///
    /// ```
    /// let store = millpond::Store::temporary()?;
    /// let path = store.path().to_owned();
    /// store.relation("orders")?;
    /// store.close()?;
    /// assert!(!path.exists());
    /// # Ok::<(), millpond::Error>(())
    /// ```
    ///
    /// # Errors
    /// See [`Options::open`].
    pub fn temporary() -> Result<Self> {
        Options::new().temporary()
    }

    /// Makes everything that has been committed durable, and gives up this handle. Dropping a store
    /// does the same for its own commits, but cannot say that it failed.
    ///
    /// Clones and backends stay usable, and the group stays up for its other users.
    ///
    /// # Errors
    /// Those of [`Store::flush`], unless there was nothing to flush. The last handle of a temporary
    /// store fails if the store cannot be removed.
    pub fn close(self) -> Result<()> {
        let wal = &self.run.head().wal;
        let flushed = match wal.flushed() < wal.tail() || self.run.generation.is_forked() {
            true => self.flush(),
            false => Ok(()),
        };
        let ended = Arc::into_inner(self.session).map_or(Ok(()), |mut session| session.end());
        flushed.and(ended)
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        self.run.files.disk.root()
    }

    /// Says whether this handle still works. It costs two loads.
    ///
    /// # Errors
    /// Only those of every call.
    pub fn check(&self) -> Result<()> {
        self.run.check()
    }

    /// A way to read and change pages, for one thread at a time.
    ///
    /// # Errors
    /// [`NoFreeSlot`](ErrorKind::NoFreeSlot), past `max_backends` in all processes together.
    pub fn backend(&self) -> Result<Backend> {
        Backend::new(self)
    }

    pub(super) fn salt(&self) -> u64 {
        self.run.head().run.salt()
    }

    fn tag_of(&self, relation: &Relation) -> Result<Tag> {
        self.run.check()?;
        relation
            .block(0)
            .tag_in(self.salt())
            .ok_or_else(stale_handle)
    }

    pub(super) fn handle(&self, key: RelationKey) -> Result<Relation> {
        Relation::new(&self.run.segment, key).ok_or_else(stale_handle)
    }

    /// Opens a relation, or creates it. Racing creators get the same one.
    ///
    /// # Errors
    /// [`BadName`](ErrorKind::BadName), [`TooManyRelations`](ErrorKind::TooManyRelations).
    pub fn relation(&self, name: &str) -> Result<Relation> {
        loop {
            match self.existing_relation(name) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened,
            }
            match self.create_relation(name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created,
            }
        }
    }

    /// Opens a relation that exists.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound), [`BadName`](ErrorKind::BadName).
    pub fn existing_relation(&self, name: &str) -> Result<Relation> {
        self.run.check()?;
        catalog::check_name(name)?;
        let key = catalog::find(&self.run, name)?.ok_or_else(|| not_found(name))?;
        Ok(Relation::named(&self.run.segment, key, name.to_owned()))
    }

    /// Creates an empty relation. Its name can be any text, and never becomes a path. Like a
    /// commit, the creation is durable with the next flush.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists), [`BadName`](ErrorKind::BadName),
    /// [`TooManyRelations`](ErrorKind::TooManyRelations).
    pub fn create_relation(&self, name: &str) -> Result<Relation> {
        self.create(name, false)
    }

    /// Creates a relation whose pages are never logged, for a cache or for scratch work. Changes to
    /// it are atomic and views see it, as any other. It outlasts the death of any process and a
    /// clean stop, and it is empty after a crash of the whole group and in a dump.
    ///
    /// # Errors
    /// Those of [`Store::create_relation`].
    pub fn create_unlogged_relation(&self, name: &str) -> Result<Relation> {
        self.create(name, true)
    }

    fn create(&self, name: &str, is_unlogged: bool) -> Result<Relation> {
        let created = catalog::create(&self.run, name, is_unlogged, |key| self.handle(key))?;
        self.session.note_commit(self.run.head().wal.tail());
        Ok(created)
    }

    /// Every relation, by name.
    ///
    /// # Errors
    /// Only those of every call.
    pub fn relations(&self) -> Result<Vec<Relation>> {
        catalog::with_steady_names(&self.run, || live(&self.run.segment)).map(for_users)
    }

    /// Gives a relation another name, durably, and returns a handle with that name. Other handles
    /// stay good.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists), [`BadName`](ErrorKind::BadName).
    pub fn rename(&self, relation: &Relation, name: &str) -> Result<Relation> {
        let key = self.tag_of(relation)?.key();
        catalog::rename(&self.run, key, name)?;
        Ok(Relation::named(&self.run.segment, key, name.to_owned()))
    }

    /// Drops `old` and gives its name to `new`, atomically and durably: the name is never missing.
    /// Returns a handle on `new` with that name.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the two are one.
    pub fn replace(&self, old: &Relation, new: &Relation) -> Result<Relation> {
        let key = self.tag_of(new)?.key();
        let name = catalog::replace(&self.run, self.tag_of(old)?.key(), key)?;
        Ok(Relation::named(&self.run.segment, key, name))
    }

    /// Grows a fork to at least `pages`, durably. The new pages read as zeros, and get their
    /// space by the `extend_method` setting.
    ///
    /// # Errors
    /// [`TooLarge`](ErrorKind::TooLarge), [`DiskFull`](ErrorKind::DiskFull).
    pub fn extend(&self, relation: &Relation, pages: u64) -> Result<()> {
        catalog::extend(&self.run, self.tag_of(relation)?, pages)
    }

    /// Shrinks a fork to at most `pages`, durably. It waits for those who hold the pages that go.
    ///
    /// # Errors
    /// [`Busy`](ErrorKind::Busy), if one is held for longer than `pool_wait`, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the relation is a key-value map.
    pub fn truncate(&self, relation: &Relation, pages: u64) -> Result<()> {
        self.refuse_to_truncate_a_map(relation, pages)?;
        catalog::truncate(&self.run, self.tag_of(relation)?, None, pages).map(drop)
    }

    /// [`Store::truncate`], if the fork still has the `seen` pages that the caller found. Says whether
    /// it had. So a page that somebody appends meanwhile is never lost.
    ///
    /// # Errors
    /// Those of [`Store::truncate`].
    pub fn truncate_if(&self, relation: &Relation, seen: u64, pages: u64) -> Result<bool> {
        self.refuse_to_truncate_a_map(relation, pages)?;
        catalog::truncate(&self.run, self.tag_of(relation)?, Some(seen), pages)
    }

    /// Drops a relation with all its forks, durably, and gives its space back. It does not wait
    /// for those who hold its pages: their guards stay readable, and their commits fail. Views keep
    /// it, and its space, until they end.
    ///
    /// # Errors
    /// Only those of every call.
    pub fn drop_relation(&self, relation: &Relation) -> Result<()> {
        catalog::drop_relation(&self.run, self.tag_of(relation)?.key())
    }

    /// Copies a relation with all its forks. See [`Store::copy_set`].
    ///
    /// # Errors
    /// Those of [`Store::copy_set`].
    pub fn copy(&self, from: &Relation, to: &str) -> Result<Relation> {
        self.copy_set(&[(from, to)])
            .map(|mut copies| copies.swap_remove(0))
    }

    /// Copies each relation under its new name, all as of one moment, durably. The copies appear
    /// whole or not at all, and keep their holes.
    ///
    /// It reads through a [view](Store::view), so readers and writers of the sources go on. The copy of an
    /// unlogged relation is logged.
    ///
    /// # Errors
    /// Those of [`Store::create_relation`], [`DiskFull`](ErrorKind::DiskFull), and
    /// [`ViewTooOld`](ErrorKind::ViewTooOld).
    pub fn copy_set(&self, pairs: &[(&Relation, &str)]) -> Result<Vec<Relation>> {
        let pairs = pairs
            .iter()
            .map(|&(from, to)| Ok((self.tag_of(from)?.key(), to)))
            .collect::<Result<Vec<_>>>()?;
        catalog::copy(&self.run, &pairs, |key| self.handle(key))
    }

    /// Starts building a relation directly on disk.
    ///
    /// # Errors
    /// Those of [`Store::create_relation`].
    pub fn build(&self, name: &str) -> Result<Builder> {
        Builder::new(self, name, None)
    }

    /// [`Store::build`], for a relation that [replaces](Store::replace) `old` when it is published.
    /// Whatever is written to `old` meanwhile goes with it.
    ///
    /// # Errors
    /// [`TooManyRelations`](ErrorKind::TooManyRelations).
    pub fn build_replacement(&self, old: &Relation) -> Result<Builder> {
        Builder::new(self, old.name(), Some(self.tag_of(old)?.key()))
    }

    /// Makes everything that has been committed so far durable.
    ///
    /// # Errors
    /// Those of [`Backend::flush`].
    pub fn flush(&self) -> Result<()> {
        SlotHandle::utility(&self.run)
            .and_then(|me| wal::flush(&me, me.head().wal.tail()))
            .map_err(Error::unknown)
    }

    /// Takes a checkpoint at full speed, and returns when it is done. It waits for changes that
    /// hold dirty pages.
    ///
    /// # Errors
    /// Whatever the checkpointer met, such as [`DiskFull`](ErrorKind::DiskFull). The retryable
    /// [`Deadlock`](ErrorKind::Deadlock) if such a change is this thread's, or waits for a page that it holds.
    pub fn checkpoint(&self) -> Result<()> {
        checkpoint::checkpoint_now(&SlotHandle::utility(&self.run)?).map_err(|error| {
            match error.kind() {
                ErrorKind::Poisoned => error.unknown(),
                _ => error,
            }
        })
    }

    /// Has a checkpoint started that is spread over time, like a scheduled one, and returns at once.
    ///
    /// # Errors
    /// Only those of every call.
    pub fn request_checkpoint(&self) -> Result<()> {
        self.run.check()?;
        self.run.head().checkpoints.request();
        self.run.tell(Role::Checkpointer, Message::Look);
        Ok(())
    }

    fn apply(&self, changes: &LiveChanges) -> Result<()> {
        self.run.check()?;
        let resize = |bytes| PoolHandle::new(SlotHandle::utility(&self.run)?).set_size(bytes);
        changes.apply(self.run.head(), resize)?;
        self.run.tell_all(Message::Look);
        Ok(())
    }

    /// Changes a live setting for the whole group, until it stops or a [reload](Store::reload)
    /// replaces it. A new `pool_size` is in force when this returns.
    ///
    /// # Errors
    /// [`BadSetting`](ErrorKind::BadSetting), also for one that is fixed when the group starts.
    /// A resize leaves the pool as it was if it cannot get its memory
    /// ([`SharedMemory`](ErrorKind::SharedMemory)), or if a page that would have to leave is held
    /// for longer than `pool_wait` ([`Busy`](ErrorKind::Busy)).
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        let mut overrides = Overrides::default();
        overrides.set(key, value)?;
        self.apply(&LiveChanges::of(&overrides)?)
    }

    /// Changes a writer's policy for the whole group, like [`Store::set`].
    ///
    /// # Errors
    /// [`BadSetting`](ErrorKind::BadSetting).
    pub fn set_policy(&self, writer: Writer, policy: Policy) -> Result<()> {
        let mut overrides = Overrides::default();
        overrides.put_policy(writer, policy);
        self.apply(&LiveChanges::of(&overrides)?)
    }

    /// A writer's policy now.
    pub fn policy(&self, writer: Writer) -> Policy {
        self.run.head().policy(writer)
    }

    /// Reads `millpond.toml` again, and applies its live settings. Those that the group's starter
    /// gave in [`Options`] stay as they are.
    ///
    /// # Errors
    /// Those of [`Store::set`], and then nothing changes.
    pub fn reload(&self) -> Result<()> {
        self.run.check()?;
        let dir = self.run.files.disk.directory();
        self.apply(&LiveChanges::of_reload(self.run.head(), dir)?)
    }

    /// Every setting, as it is now.
    pub fn settings(&self) -> Vec<Setting> {
        settings::list(self.run.head())
    }

    /// The counters of this run, for all its processes, dead ones included.
    pub fn stats(&self) -> Stats {
        Stats::read(&self.run.segment)
    }

    /// What each relation has in the pool. It looks at every frame, and locks none.
    ///
    /// # Errors
    /// Only those of every call.
    pub fn residency(&self) -> Result<Vec<Residency>> {
        self.run
            .check()
            .map(|()| stats::residency(&self.run.segment))
    }

    /// Starts recording every backend's page accesses.
    ///
    /// # Errors
    /// [`Busy`](ErrorKind::Busy), if somebody else is recording.
    pub fn record(&self) -> Result<Recorder> {
        Recorder::new(&self.run)
    }

    /// Starts a consistent copy of the whole store that does not block writers.
    ///
    /// # Errors
    /// Those of [`Store::checkpoint`], which it starts with. [`NeedsRecovery`](ErrorKind::NeedsRecovery)
    /// if the store is read-only, and was stopped before a long change had been installed.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::new(&self.run)
    }

    /// Opens the hold on the log that has this name, or makes one.
    ///
    /// # Errors
    /// [`AlreadyRunning`](ErrorKind::AlreadyRunning) if it is open already,
    /// [`BadName`](ErrorKind::BadName), [`ReadOnly`](ErrorKind::ReadOnly).
    pub fn hold_log(&self, name: &str) -> Result<LogHold> {
        self.run.check_writable()?;
        LogHold::open(&self.run, name)
    }

    /// Whether it is a read replica of another store. Every write then fails with
    /// [`ReadOnly`](ErrorKind::ReadOnly), until it is promoted.
    pub fn is_follower(&self) -> bool {
        self.run.head().run.is_follower()
    }

    /// Checks every page on disk and the WAL, while the store is in use.
    ///
    /// # Errors
    /// Only if it cannot look. Damage is listed in the result.
    pub fn verify(&self) -> Result<Verification> {
        verify::verify(&self.run)
    }

    /// Takes the fingerprints of pages again where they have been lost or damaged, while the store
    /// is in use, and then verifies the store. It is durable when it returns.
    ///
    /// A fingerprint says what was last written to a page. Without it the page can only be taken at
    /// its word, so one that was also zeroed or put back goes unnoticed. A page that fails its
    /// checksum, or contradicts a sound fingerprint, stays damaged.
    ///
    /// # Errors
    /// Those of [`Store::checkpoint`] and [`Store::verify`].
    pub fn repair(&self) -> Result<Repair> {
        verify::repair(&self.run)
    }
}
