//! A lock that is held.

use std::sync::Arc;
use std::time::Duration;

use millpond::{ErrorKind, Lease, Lock, LockMode};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Result, call};
use crate::confined::Confined;
use crate::connection::{Connection, Link};
use crate::data::bytes;

#[pyclass(frozen, module = "millpond._native")]
pub struct Hold {
    lock: Confined<Lock<Lease>>,
    link: Arc<Link>,
}

/// As for `threading.Lock`, -1 is no limit.
fn duration(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds {
        None | Some(-1.0) => Ok(Duration::MAX),
        Some(seconds @ 0.0..) => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        Some(seconds) => Err(PyValueError::new_err(format!(
            "a timeout is zero or more seconds, not {seconds}"
        ))),
    }
}

fn unless_timed_out<T>(result: millpond::Result<T>) -> millpond::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        other => other.map(Some),
    }
}

impl Hold {
    pub fn take(
        connection: &Connection,
        key: &Bound<'_, PyAny>,
        shared: bool,
        timeout: Option<f64>,
    ) -> Result<Option<Hold>> {
        let (py, key, timeout) = (key.py(), bytes(key)?, Some(duration(timeout)?));
        let mode = if shared {
            LockMode::Shared
        } else {
            LockMode::Exclusive
        };
        connection.with_link(py, |link| {
            let lock = call(py, || {
                Ok(unless_timed_out(Lock::new(
                    link.store.lend()?,
                    &key,
                    mode,
                    timeout,
                ))?)
            })?;
            Ok(lock.map(|lock| Hold {
                lock: Confined::new("lock", lock),
                link: Arc::clone(link),
            }))
        })
    }
}

#[pymethods]
impl Hold {
    fn upgrade(&self, py: Python<'_>, timeout: Option<f64>) -> Result<bool> {
        let timeout = duration(timeout)?;
        let upgraded = call(py, || {
            self.lock
                .with(|lock| unless_timed_out(lock.upgrade_within(timeout)))
        })?;
        Ok(upgraded.is_some())
    }

    fn downgrade(&self, py: Python<'_>) -> Result<()> {
        call(py, || {
            self.lock
                .with(|lock| self.link.store.check().map(|()| lock.downgrade()))
        })
    }

    fn release(&self, py: Python<'_>) -> Result<()> {
        call(py, || {
            let _lock = self.lock.take()?;
            Ok(self.link.store.check()?)
        })
    }
}
