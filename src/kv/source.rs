//! What a call on a map goes through.

use std::fmt;
use std::ops::Deref;

use super::durability::Durability;
use super::long;
use super::step::{Action, Step};
use super::transaction::Transaction;
use super::write::{Effect, Write};
use crate::{Backend, Result, Store};

/// What a map is read and written through. It can be given by value, by reference, or behind any
/// pointer.
///
/// | Source | A call sees | Writes |
/// |---|---|---|
/// | [`Store`] | The map as it is now, from any thread | At once |
/// | [`Backend`] | The same, a little faster, from one thread | At once |
/// | [`View`](crate::View) | Every map as of one moment | Are refused |
/// | [`Transaction`] | Every map as of one moment, and its own writes | At its commit |
///
/// To make a source of a wrapper, such as a mutex, pass `work` on to the source inside it.
pub trait Source {
    /// Calls `work` once.
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T>;
}

/// What a [`Source`] gives a map for the length of one call.
pub struct Route<'a>(Start<'a>);

enum Start<'a> {
    /// It has lent nothing yet. A call that held one slot while it waited for a view's could wait
    /// for ever, among enough others like it.
    Store(&'a Store),
    Via(Via<'a>),
}

#[derive(Clone, Copy)]
pub(super) enum Via<'a> {
    Backend(&'a Backend),
    Transaction(&'a Transaction),
}

impl Via<'_> {
    /// Carries out steps that are in the lock order, or gives the number of a condition that failed.
    pub fn commit(self, steps: &[Step<'_>], durability: Durability) -> Result<Option<usize>> {
        let transaction = match self {
            Via::Transaction(transaction) => transaction,
            Via::Backend(backend) => {
                return Ok(match Write::new(steps, durability).run(backend)? {
                    Effect::Refused(number) => Some(number),
                    Effect::Applied { .. } => None,
                });
            }
        };
        steps.iter().try_for_each(Step::check_limits)?;
        let mut failed = Vec::new();
        for step in steps {
            if let Action::Expect(expected) = step.action
                && transaction.get(step.tree, step.key)?.as_deref() != expected
            {
                failed.push(step.number);
            }
        }
        for step in steps
            .iter()
            .filter(|step| step.is_write() && failed.is_empty())
        {
            transaction.write(step.tree, step.key, step.value())?;
        }
        Ok(failed.into_iter().min())
    }
}

impl Source for Via<'_> {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T> {
        work(Route(Start::Via(*self)))
    }
}

impl Source for Backend {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T> {
        Via::Backend(self).route(work)
    }
}

impl Source for Store {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T> {
        work(Route(Start::Store(self)))
    }
}

impl Source for Transaction {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T> {
        Via::Transaction(self).route(work)
    }
}

impl<P: Deref<Target: Source>> Source for P {
    #[inline]
    fn route<T>(&self, work: impl FnOnce(Route<'_>) -> Result<T>) -> Result<T> {
        (**self).route(work)
    }
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Route").finish_non_exhaustive()
    }
}

/// Runs `work` on the source's backend or transaction. A store lends a backend for it.
#[inline]
pub(super) fn through<T>(
    source: &impl Source,
    work: impl FnOnce(Via<'_>) -> Result<T>,
) -> Result<T> {
    source.route(|route| {
        let lease;
        work(match route.0 {
            Start::Store(store) => {
                lease = store.lend()?;
                Via::Backend(&lease)
            }
            Start::Via(via) => via,
        })
    })
}

/// Runs `work` on the source if it is a view or a transaction, and else on a new view.
pub(super) fn at_one_moment<T>(
    source: &impl Source,
    work: impl FnOnce(Via<'_>) -> Result<T>,
) -> Result<T> {
    source.route(|route| {
        let view = match route.0 {
            Start::Store(store) => store.view()?,
            Start::Via(Via::Backend(backend)) if !backend.is_view() => {
                long::refuse_as_source(backend)?;
                backend.view()?
            }
            Start::Via(via) => return work(via),
        };
        work(Via::Backend(&view))
    })
}

/// Runs `work` in the source if it is a transaction, and else in one of its own.
pub(super) fn transact<T>(
    source: &impl Source,
    durability: Durability,
    mut work: impl FnMut(&Transaction) -> Result<T>,
) -> Result<T> {
    source.route(|route| {
        let store = match route.0 {
            Start::Store(store) => store,
            Start::Via(Via::Backend(backend)) => {
                // A view refuses this.
                drop(backend.change()?);
                long::refuse_as_source(backend)?;
                // The transaction may change nothing, and then it flushes nothing.
                if durability == Durability::Immediate {
                    backend.flush(backend.last_commit())?;
                }
                backend.store()
            }
            Start::Via(Via::Transaction(transaction)) => return work(transaction),
        };
        store.transaction(|transaction| {
            transaction.set_durability(durability);
            work(transaction)
        })
    })
}
