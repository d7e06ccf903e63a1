//! A store that opens itself again after a fork, and after its group has stopped.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use millpond::{ErrorKind, Options, Store};
use pyo3::prelude::*;

use crate::call::{Fault, Result, call, drop_without_gil};

/// How often one call opens the store again. More would only hide a group that cannot stay up.
pub const REOPENS_MAX: usize = 8;

/// One opening of the store.
pub struct Link {
    pub store: Store,
    /// No other opening in this process has the same.
    pub serial: u64,
}

pub struct Connection {
    path: PathBuf,
    options: Options,
    is_closed: AtomicBool,
    /// Whether any of its maps or transactions has been allowed to defer its writes.
    defers: AtomicBool,
    /// Whether a run has ended before it flushed, and no flush has said so yet.
    has_lost_writes: AtomicBool,
    link: Mutex<Option<Arc<Link>>>,
}

/// Takes a mutex that is only ever held under the GIL.
pub fn under_gil<'m, T>(_: Python<'_>, mutex: &'m Mutex<T>) -> MutexGuard<'m, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connection {
    pub fn open(py: Python<'_>, path: PathBuf, options: Options) -> Result<Connection> {
        let mut connection = Connection {
            path,
            options,
            is_closed: AtomicBool::new(false),
            defers: AtomicBool::new(false),
            has_lost_writes: AtomicBool::new(false),
            link: Mutex::new(None),
        };
        connection.link(py)?;
        // A store that has been removed must not come back empty.
        connection.options = connection.options.clone().create(false);
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.is_closed() {
            true => Err(Fault::closed("the store is closed; open it again")),
            false => Ok(()),
        }
    }

    /// Notes a map or transaction of this durability.
    pub fn expect_writes(&self, durable: bool) {
        if !durable {
            self.defers.store(true, Relaxed);
        }
    }

    /// Runs `work`, which may take the GIL away but starts with it, on a store that is open.
    #[inline]
    pub fn with_link<T>(
        &self,
        py: Python<'_>,
        mut work: impl FnMut(&Arc<Link>) -> Result<T>,
    ) -> Result<T> {
        let mut reopens = 0;
        loop {
            let link = self.link(py)?;
            match work(&link) {
                Err(fault) if fault.only_needs_reopen() && reopens < REOPENS_MAX => {
                    reopens += 1;
                    self.note_lost_writes(&link.store);
                    under_gil(py, &self.link).take_if(|ours| Arc::ptr_eq(ours, &link));
                    py.detach(|| drop(link));
                }
                result => return result,
            }
        }
    }

    pub fn with_store<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&Store) -> millpond::Result<T> + Sync,
    ) -> Result<T> {
        self.with_link(py, |link| call(py, || Ok(work(&link.store)?)))
    }

    /// The same, for calls that would not notice by themselves that the group has stopped.
    pub fn with_live_store<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&Store) -> millpond::Result<T> + Sync,
    ) -> Result<T> {
        self.with_link(py, |link| {
            call(py, || {
                Ok(link.store.check().and_then(|()| work(&link.store))?)
            })
        })
    }

    #[inline]
    fn link(&self, py: Python<'_>) -> Result<Arc<Link>> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        if let Some(link) = &*under_gil(py, &self.link) {
            return Ok(Arc::clone(link));
        }
        self.check()?;
        let store = call(py, || Ok(self.options.open(&self.path)?))?;
        self.check()?;
        let serial = SERIALS.fetch_add(1, Relaxed);
        // Another thread may have been quicker.
        let link = Arc::new(Link { store, serial });
        Ok(Arc::clone(
            under_gil(py, &self.link).get_or_insert_with(|| Arc::clone(&link)),
        ))
    }

    pub fn flush(&self, py: Python<'_>) -> Result<()> {
        self.with_live_store(py, Store::flush)?;
        self.report_lost_writes()
    }

    /// Makes this process's deferred writes durable, without starting a group for that.
    pub fn flush_if_connected(&self, py: Python<'_>) -> Result<()> {
        let link = under_gil(py, &self.link).clone();
        call(py, || self.flush_link(link))
    }

    pub fn close(&self, py: Python<'_>) -> Result<()> {
        self.is_closed.store(true, Relaxed);
        let link = under_gil(py, &self.link).take();
        call(py, || self.flush_link(link))
    }

    fn flush_link(&self, link: Option<Arc<Link>>) -> Result<()> {
        match link {
            Some(link) if link.store.check().is_ok() => link.store.flush()?,
            Some(link) => self.note_lost_writes(&link.store),
            None => {}
        }
        self.report_lost_writes()
    }

    /// A flush of the next run would succeed, so what this one failed to flush must be remembered.
    fn note_lost_writes(&self, store: &Store) {
        // A forked child has written nothing through its parent's opening.
        let has_ended = (store.check()).is_err_and(|error| error.kind() != ErrorKind::Forked);
        // Once the run has ended, closing waits for nothing, and fails only if some commit is unflushed.
        if has_ended && self.defers.load(Relaxed) && store.clone().close().is_err() {
            self.has_lost_writes.store(true, Relaxed);
        }
    }

    fn report_lost_writes(&self) -> Result<()> {
        match self.has_lost_writes.swap(false, Relaxed) {
            true => Err(Fault::LostWrites),
            false => Ok(()),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        drop_without_gil(self.link.get_mut().map(Option::take).ok());
    }
}

#[pyfunction]
pub fn stop(py: Python<'_>, path: PathBuf, program: PathBuf) -> Result<()> {
    call(py, || Ok(Options::new().program(program).stop(path)?))
}
