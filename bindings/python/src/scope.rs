//! What maps are read and written through: the store itself, a view or a transaction.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use millpond::kv::{self, Durability, Route, Source, Transaction};
use millpond::{ErrorKind, Options, Store, View};
use pyo3::prelude::*;

use crate::archive;
use crate::attempts::Attempts;
use crate::call::{Fault, Result, call, drop_without_gil};
use crate::confined::Confined;
use crate::connection::Connection;
use crate::lock::Hold;

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each transaction an allocation"
)]
pub enum Session {
    View(View),
    Transaction(Transaction),
}

/// A scope, for the length of one call.
#[derive(Clone, Copy)]
pub enum Via<'a> {
    Store(&'a Store),
    Session(&'a Session),
}

impl Source for Via<'_> {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> millpond::Result<T>) -> millpond::Result<T> {
        match self {
            Via::Store(store) => store.route(work),
            Via::Session(Session::View(view)) => view.route(work),
            Via::Session(Session::Transaction(transaction)) => transaction.route(work),
        }
    }
}

pub fn durability(durable: bool) -> Durability {
    match durable {
        true => Durability::Immediate,
        false => Durability::Deferred,
    }
}

#[pyclass(frozen, weakref, module = "millpond._native")]
pub struct Scope {
    pub connection: Arc<Connection>,
    /// `None` for the store itself.
    pub session: Option<Confined<Session>>,
    is_view: bool,
    /// The calls that may have written in a transaction. Its iterators read again after each.
    writes: AtomicU64,
}

impl Scope {
    pub fn with_session(connection: &Arc<Connection>, session: Session) -> Scope {
        let is_view = matches!(session, Session::View(_));
        let noun = if is_view { "view" } else { "transaction" };
        Scope {
            connection: Arc::clone(connection),
            session: Some(Confined::new(noun, session)),
            is_view,
            writes: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(Via<'_>) -> millpond::Result<T> + Sync,
    ) -> Result<T> {
        let Some(session) = &self.session else {
            return self
                .connection
                .with_store(py, |store| work(Via::Store(store)));
        };
        self.connection.check()?;
        call(py, || session.with(|session| work(Via::Session(session))))
    }

    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    #[inline]
    pub fn note_write(&self) -> Result<()> {
        if self.session.is_some() {
            self.check()?;
            if self.is_view {
                return Err(Fault::Own(
                    "read_only",
                    "a view cannot be written to; use a transaction".into(),
                ));
            }
            self.writes.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// Ends a transaction's scope, and gives the transaction.
    pub fn take_transaction(&self) -> Result<Transaction> {
        match self.session.as_ref().map(Confined::take).transpose()? {
            Some(Session::Transaction(transaction)) => {
                self.connection.check().map(|()| transaction)
            }
            _ => Err(Fault::Own(
                "invalid_input",
                "this is not a transaction".into(),
            )),
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some(session) = self.session.as_mut().and_then(Confined::remains) {
            drop_without_gil(session);
        }
    }
}

#[pymethods]
impl Scope {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        program: PathBuf,
        create: bool,
        read_only: bool,
        settings: Vec<(String, String)>,
    ) -> Result<Scope> {
        let mut options = Options::new()
            .program(program)
            .create(create)
            .read_only(read_only);
        for (key, value) in settings {
            options = options.set(&key, &value)?;
        }
        Ok(Scope {
            connection: Arc::new(Connection::open(py, path, options)?),
            session: None,
            is_view: false,
            writes: AtomicU64::new(0),
        })
    }

    #[getter]
    pub fn has_ended(&self) -> bool {
        (self.session.as_ref()).map_or_else(|| self.connection.is_closed(), Confined::has_ended)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.connection.check()?;
        self.session.as_ref().map_or(Ok(()), Confined::check)
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        match &self.session {
            None => self.connection.close(py),
            Some(session) if session.has_ended() || session.is_forked() => Ok(()),
            Some(session) => call(py, || session.take().map(drop)),
        }
    }

    fn maps(&self, py: Python<'_>) -> Result<Vec<String>> {
        self.run(py, |via| kv::Map::list(via))
    }

    fn view(&self, py: Python<'_>) -> Result<Scope> {
        let view = self.connection.with_store(py, Store::view)?;
        Ok(Scope::with_session(&self.connection, Session::View(view)))
    }

    fn begin(&self, py: Python<'_>, durable: bool) -> Result<Scope> {
        self.connection.expect_writes(durable);
        let transaction = self.connection.with_store(py, Store::begin)?;
        transaction.set_durability(durability(durable));
        Ok(Scope::with_session(
            &self.connection,
            Session::Transaction(transaction),
        ))
    }

    fn attempts(&self, durable: bool) -> Attempts {
        self.connection.expect_writes(durable);
        Attempts::new(&self.connection, durability(durable))
    }

    fn commit(&self, py: Python<'_>) -> Result<()> {
        call(py, || Ok(self.take_transaction()?.commit()?))
    }

    fn rename_map(&self, py: Python<'_>, name: &str, new_name: &str, replace: bool) -> Result<()> {
        self.note_write()?;
        self.run(py, |via| {
            let map = kv::Map::open_existing(via, name)?;
            if replace && name != new_name {
                match kv::Map::open_existing(via, new_name) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    replaced => replaced?.remove(via)?,
                }
            }
            map.rename(via, new_name)
        })
    }

    fn drop_map(&self, py: Python<'_>, name: &str) -> Result<()> {
        self.note_write()?;
        self.run(py, |via| kv::Map::open_existing(via, name)?.remove(via))
    }

    fn lock(
        &self,
        key: &Bound<'_, PyAny>,
        shared: bool,
        timeout: Option<f64>,
    ) -> Result<Option<Hold>> {
        Hold::take(&self.connection, key, shared, timeout)
    }

    fn flush(&self, py: Python<'_>) -> Result<()> {
        self.connection.flush(py)
    }

    fn flush_if_connected(&self, py: Python<'_>) -> Result<()> {
        self.connection.flush_if_connected(py)
    }

    fn checkpoint(&self, py: Python<'_>) -> Result<()> {
        self.connection.with_live_store(py, Store::checkpoint)
    }

    fn connect(&self, py: Python<'_>) -> Result<()> {
        self.connection.with_store(py, Store::check)
    }

    fn settings(&self, py: Python<'_>) -> Result<Vec<(String, String)>> {
        let settings = self
            .connection
            .with_live_store(py, |store| Ok(store.settings()))?;
        Ok(settings
            .into_iter()
            .map(|setting| (setting.key, setting.value))
            .collect())
    }

    fn set(&self, py: Python<'_>, key: &str, value: &str) -> Result<()> {
        self.connection
            .with_store(py, |store| store.set(key, value))
    }

    fn dump(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: &str,
        compression: Option<&str>,
        jobs: Option<usize>,
    ) -> Result<()> {
        self.connection.with_live_store(py, |store| {
            archive::dump(store, &path, format, compression, jobs)
        })
    }
}
