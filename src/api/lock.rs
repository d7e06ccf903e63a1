//! Locks on users' keys.

use std::ops::Deref;
use std::time::{Duration, Instant};

use shmem_layout::Grip;

use super::backend::unless_timed_out;
use super::{Backend, Lease, Store};
use crate::{LockMode, Result};

/// A lock on a key of the user's choosing, among all processes of the store. Dropping it frees it,
/// and so does the death of its process.
///
/// It has nothing to do with pages, and outlives changes. Waiters are served in order, so shared
/// holders cannot starve an exclusive one. A cycle of waits, through any mix of locks, pages and
/// long changes, ends with the retryable [`Deadlock`](crate::ErrorKind::Deadlock) for one of them.
///
/// `B` is what keeps its backend alive: a `&Backend`, an `Rc<Backend>`, or the [`Lease`] of
/// [`Store::lock`], which can be sent to another thread.
///
/// ```
/// # let scratch = tempfile::tempdir()?;
/// # let store = millpond::Store::open(scratch.path())?;
/// use millpond::LockMode;
///
/// let (ours, theirs) = (store.backend()?, store.backend()?);
/// let mut lock = ours.lock("schema", LockMode::Shared)?;
/// assert!(theirs.try_lock("schema", LockMode::Exclusive)?.is_none());
/// lock.upgrade()?;
/// assert!(theirs.try_lock("schema", LockMode::Shared)?.is_none());
/// # millpond::stop(scratch.path())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a lock is freed when it is dropped"]
pub struct Lock<B: Deref<Target = Backend>> {
    backend: B,
    request: usize,
    mode: LockMode,
}

impl<B: Deref<Target = Backend>> Lock<B> {
    /// Takes `key` through `backend`. A `timeout` of zero only tries, and `None` waits for as long
    /// as it takes.
    ///
    /// # Errors
    /// The retryable [`TimedOut`](crate::ErrorKind::TimedOut) and
    /// [`Deadlock`](crate::ErrorKind::Deadlock), [`TooManyLocks`](crate::ErrorKind::TooManyLocks)
    /// past `max_locks`, and [`TooLarge`](crate::ErrorKind::TooLarge) for a key of more than
    /// [`MAX_LOCK_KEY_BYTES`](crate::MAX_LOCK_KEY_BYTES).
    pub fn new(
        backend: B,
        key: impl AsRef<[u8]>,
        mode: LockMode,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let grip = match mode {
            LockMode::Shared => Grip::Shared,
            LockMode::Exclusive => Grip::Exclusive,
        };
        backend.has_locked.set(true);
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let request = backend.pool.me.take_key(key.as_ref(), grip, deadline)?;
        Ok(Self {
            backend,
            request,
            mode,
        })
    }

    /// How it is held.
    pub fn mode(&self) -> LockMode {
        self.mode
    }

    /// Makes it exclusive, once the other holders have gone. It goes ahead of all who wait.
    ///
    /// # Errors
    /// [`Deadlock`](crate::ErrorKind::Deadlock), as when two holders upgrade. The lock is then
    /// still shared, and must be dropped for the other to go on.
    pub fn upgrade(&mut self) -> Result<()> {
        self.upgrade_within(Duration::MAX)
    }

    /// [`Lock::upgrade`], or `false` where that would wait.
    ///
    /// # Errors
    /// Only if the run has ended.
    pub fn try_upgrade(&mut self) -> Result<bool> {
        unless_timed_out(self.upgrade_within(Duration::ZERO)).map(|done| done.is_some())
    }

    /// [`Lock::upgrade`], with a limit on waiting.
    ///
    /// # Errors
    /// Those of [`Lock::upgrade`], and [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn upgrade_within(&mut self, timeout: Duration) -> Result<()> {
        if self.mode == LockMode::Shared {
            let deadline = Instant::now().checked_add(timeout);
            self.backend.pool.me.upgrade_key(self.request, deadline)?;
            self.mode = LockMode::Exclusive;
        }
        Ok(())
    }

    /// Makes it shared, with no moment between in which another could have it alone.
    pub fn downgrade(&mut self) {
        self.weaken(Grip::Shared);
        self.mode = LockMode::Shared;
    }

    fn weaken(&self, grip: Grip) {
        if !self.backend.is_forked() {
            self.backend.pool.me.weaken_key(self.request, grip);
        }
    }
}

impl<B: Deref<Target = Backend>> Drop for Lock<B> {
    fn drop(&mut self) {
        self.weaken(Grip::None);
    }
}

impl Backend {
    /// Takes a [`Lock`] on `key`, for as long as that takes.
    ///
    /// # Errors
    /// Those of [`Lock::new`].
    pub fn lock(&self, key: impl AsRef<[u8]>, mode: LockMode) -> Result<Lock<&Self>> {
        Lock::new(self, key, mode, None)
    }

    /// [`Backend::lock`], or `None` where that would wait.
    ///
    /// # Errors
    /// Those of [`Lock::new`].
    pub fn try_lock(&self, key: impl AsRef<[u8]>, mode: LockMode) -> Result<Option<Lock<&Self>>> {
        unless_timed_out(self.lock_within(key, mode, Duration::ZERO))
    }

    /// [`Backend::lock`], with a limit on waiting.
    ///
    /// # Errors
    /// Those of [`Lock::new`].
    pub fn lock_within(
        &self,
        key: impl AsRef<[u8]>,
        mode: LockMode,
        timeout: Duration,
    ) -> Result<Lock<&Self>> {
        Lock::new(self, key, mode, Some(timeout))
    }
}

impl Store {
    /// [`Backend::lock`], in a slot of its own. For a timeout, give [`Lock::new`] a [`Lease`].
    ///
    /// # Errors
    /// Those of [`Store::lend`] and [`Lock::new`].
    pub fn lock(&self, key: impl AsRef<[u8]>, mode: LockMode) -> Result<Lock<Lease>> {
        Lock::new(self.lend()?, key, mode, None)
    }
}
