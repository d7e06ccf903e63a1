//! How a store is opened.

use std::path::Path;

use super::Store;
use crate::group::{self, Opening};
use crate::recovery::RecoveryOptions;
use crate::settings::{Key, Overrides};
use crate::{Error, ErrorKind, IoMode, Policy, Result, Writer};

/// How to open a store.
///
/// Settings given here go over those in the store's `millpond.toml`. They take effect when the
/// group starts: whoever joins a group that is in use gets the settings that it has.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let dir = scratch.path();
/// use millpond::{IoMode, Options};
///
/// let store = Options::new()
///     .pool_size(16 << 20)
///     .io(IoMode::Buffered)
///     .set("backend.budget", "100us")?
///     .open(dir)?;
/// assert_eq!(store.stats().pool_pages, 2048);
/// # millpond::stop(dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) opening: Opening,
    read_only: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            opening: Opening {
                create: true,
                start: true,
                overrides: Overrides::default(),
                recovery: RecoveryOptions::default(),
                program: None,
            },
            read_only: false,
        }
    }
}

impl Options {
    /// The options of [`Store::open`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to create a store in a missing or empty directory. On by default.
    pub fn create(mut self, create: bool) -> Self {
        self.opening.create = create;
        self
    }

    /// Whether to start the group if it is not running. On by default.
    pub fn start(mut self, start: bool) -> Self {
        self.opening.start = start;
        self
    }

    /// Whether only to read. Every change to the data then fails with [`ReadOnly`](ErrorKind::ReadOnly).
    ///
    /// A group that is running is joined as usual. A stopped store is read as it is, through a pool
    /// in this process alone: nothing is written or started, so it can be on a read-only mount. That
    /// keeps no writer out, and its locks bind only this handle. Once a writer has opened the store,
    /// whatever is not in the pool fails with [`Stopped`](ErrorKind::Stopped), and opening it again
    /// joins the writer. A store that was not stopped cleanly is refused with
    /// [`NeedsRecovery`](ErrorKind::NeedsRecovery).
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Refuses `what` to options that are for reading.
    fn check_writable(&self, what: &str) -> Result<()> {
        match self.read_only {
            true => Err(Error::new(
                ErrorKind::ReadOnly,
                format!("{what} cannot be read-only; leave that option out"),
            )),
            false => Ok(()),
        }
    }

    /// A fixed size for the pool. By default it sizes itself, by its misses and the memory that there is.
    pub fn pool_size(mut self, bytes: u64) -> Self {
        // Zero would mean the default, and deserves the same refusal as one byte.
        self.opening.overrides.put(Key::PoolSize, bytes.max(1));
        self
    }

    /// How data files are read and written. The default is direct, unless only a small `/dev/shm`
    /// keeps the pool from using the memory that there is.
    pub fn io(mut self, mode: IoMode) -> Self {
        self.opening.overrides.put(Key::Io, mode as u64);
        self
    }

    /// Any setting, spelt as in `millpond.toml`.
    ///
    /// # Errors
    /// [`BadSetting`](ErrorKind::BadSetting), which names the nearest right key or value.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.opening.overrides.set(key, value).map(|()| self)
    }

    /// How one kind of writer combines its writes.
    pub fn policy(mut self, writer: Writer, policy: Policy) -> Self {
        self.opening.overrides.put_policy(writer, policy);
        self
    }

    /// Whether recovery may end the WAL where it is damaged, instead of refusing the store.
    /// That gives up every commit from there on, and may leave some of them half applied.
    /// It also lets recovery give up a page that it cannot read.
    pub fn discard_damaged_wal(mut self, discard: bool) -> Self {
        self.opening.recovery.discard_damaged_wal = discard;
        self
    }

    /// The program to start as the group's background processes, now and whenever they have all died.
    ///
    /// A host that loads this crate from a shared library cannot start itself for that, and would
    /// otherwise look for `millpond` on the `PATH`. Name that program, or any other that opens
    /// stores with the same version of this crate.
    pub fn program(mut self, path: impl AsRef<Path>) -> Self {
        // The working directory may have changed by the time that it is needed.
        let path = path.as_ref();
        self.opening.program = Some(std::path::absolute(path).unwrap_or_else(|_| path.into()));
        self
    }

    /// [`stop`](crate::stop), with the [`program`](Options::program) named here, which it needs if the
    /// group's own processes have died.
    ///
    /// # Errors
    /// Those of [`stop`](crate::stop).
    pub fn stop(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.opening.stop(dir.as_ref())
    }

    /// Joins the store's group, or recovers the store and starts one.
    ///
    /// # Errors
    /// Among others: [`NotAStore`](ErrorKind::NotAStore),
    /// [`BadSetting`](ErrorKind::BadSetting),
    /// [`SharedMemory`](ErrorKind::SharedMemory) and
    /// [`Damaged`](ErrorKind::Damaged).
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Store> {
        let open = if self.read_only {
            group::open_read_only
        } else {
            group::open
        };
        open(dir.as_ref(), &self.opening).map(Store::new)
    }

    /// [`Store::temporary`], with these settings.
    ///
    /// # Errors
    /// Those of [`Options::open`].
    pub fn temporary(&self) -> Result<Store> {
        self.check_writable("a temporary store")?;
        group::open_temporary(&self.opening).map(|run| Store::in_session(run, true))
    }

    /// Makes this process the group's supervisor, until SIGTERM, SIGINT or [`stop`](crate::stop).
    /// SIGHUP reloads `millpond.toml`. `ready` is called once, when the group is up.
    ///
    /// This is the only call that installs signal handlers. They pass each signal on to the
    /// process's own, and are removed when it returns.
    /// The other roles log to this process's
    /// standard error, and the supervisor through `tracing`.
    ///
    /// # Errors
    /// Those of [`Options::open`], and [`AlreadyRunning`](ErrorKind::AlreadyRunning).
    pub fn serve(&self, dir: impl AsRef<Path>, ready: impl FnOnce()) -> Result<()> {
        self.check_writable("a store that is served")?;
        group::serve(dir.as_ref(), &self.opening, ready)
    }
}
