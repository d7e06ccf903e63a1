//! The attempts of `Store.transact`. Its loop is in Python, so that no user's code runs above Rust's frames.

use std::sync::Arc;

use millpond::kv::{self, Durability};
use pyo3::prelude::*;

use crate::call::{Result, call};
use crate::connection::{Connection, Link, REOPENS_MAX};
use crate::scope::{Scope, Session};

#[pyclass(module = "millpond._native")]
pub struct Attempts {
    connection: Arc<Connection>,
    durability: Durability,
    /// The attempts through one opening of the store.
    current: Option<(Arc<Link>, kv::Attempts)>,
    reopens: usize,
}

impl Attempts {
    pub fn new(connection: &Arc<Connection>, durability: Durability) -> Attempts {
        Attempts {
            connection: Arc::clone(connection),
            durability,
            current: None,
            reopens: 0,
        }
    }
}

#[pymethods]
impl Attempts {
    fn begin(&mut self, py: Python<'_>) -> Result<Scope> {
        let transaction = self.connection.with_link(py, |link| {
            self.current
                .take_if(|(earlier, _)| earlier.serial != link.serial);
            let (_, attempts) = (self.current)
                .get_or_insert_with(|| (Arc::clone(link), kv::Attempts::new(&link.store)));
            call(py, || Ok(attempts.begin()?))
        })?;
        transaction.set_durability(self.durability);
        Ok(Scope::with_session(
            &self.connection,
            Session::Transaction(transaction),
        ))
    }

    /// Commits or rolls back, and says whether this attempt's result stands.
    fn end(&mut self, py: Python<'_>, scope: &Scope, commit: bool) -> Result<bool> {
        // The function may have ended the transaction itself, or be failing because it cannot use it.
        let is_over = scope.has_ended() || !commit && scope.check().is_err();
        let Some((link, attempts)) = self.current.as_mut().filter(|_| !is_over) else {
            return Ok(true);
        };
        let ended = call(py, || {
            let transaction = scope.take_transaction()?;
            if !commit {
                link.store.check()?;
            }
            Ok(attempts.end(transaction, commit)?)
        });
        match ended {
            Err(fault) if fault.only_needs_reopen() && self.reopens < REOPENS_MAX => {
                self.reopens += 1;
                Ok(false)
            }
            ended => ended,
        }
    }
}
