//! Calling the library: without the GIL, open to Ctrl-C, and with its errors as exceptions.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use millpond::{Error, Outcome};
use pyo3::prelude::*;

thread_local! {
    /// What a signal handler raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub type Result<T> = std::result::Result<T, Fault>;

pub enum Fault {
    Library(Error),
    /// The kind and message of an error that only the binding has.
    Own(&'static str, String),
    /// A run has ended without flushing what was deferred.
    LostWrites,
    Python(PyErr),
}

impl Fault {
    pub fn closed(message: &str) -> Fault {
        Fault::Own("closed", message.into())
    }

    pub fn library(&self) -> Option<&Error> {
        match self {
            Fault::Library(error) => Some(error),
            _ => None,
        }
    }

    /// Whether nothing was applied, and the call can be made again once the store is opened again.
    pub fn only_needs_reopen(&self) -> bool {
        (self.library())
            .is_some_and(|error| error.needs_reopen() && error.outcome() == Outcome::NotApplied)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Library(error)
    }
}

impl From<PyErr> for Fault {
    fn from(error: PyErr) -> Fault {
        Fault::Python(error)
    }
}

impl From<Fault> for PyErr {
    fn from(fault: Fault) -> PyErr {
        Python::attach(|py| {
            let made = match fault {
                Fault::Python(error) => return error,
                Fault::Own(kind, message) => exception(py, kind, &message),
                Fault::Library(error) => library_exception(py, &error),
                Fault::LostWrites => lost_writes(py),
            };
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}

/// Does what `_errors.make` does, but runs no Python code.
fn exception<'py>(py: Python<'py>, kind: &str, message: &str) -> PyResult<Bound<'py, PyAny>> {
    let errors = py.import("millpond._errors")?;
    let (classes, base) = (errors.getattr("CLASSES")?, errors.getattr("Error")?);
    let made = classes
        .call_method1("get", (kind, base))?
        .call1((message,))?;
    made.setattr("kind", kind)?;
    Ok(made)
}

fn library_exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let made = exception(py, &snake_case(error.kind()), &error.to_string())?;
    made.setattr("outcome", snake_case(error.outcome()))?;
    made.setattr("retryable", error.is_retryable())?;
    made.setattr("errno", error.raw_os_error())?;
    Ok(made)
}

fn lost_writes(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let message = "the store's group ended before it could flush (millpond.log says why), so the newest \
                   deferred writes from before then may be lost; look for them, and write them again";
    let made = exception(py, "stopped", message)?;
    made.setattr("outcome", "unknown")?;
    Ok(made)
}

fn snake_case(variant: impl std::fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// Runs `work` while other Python threads run. If a signal handler raises, its waits end with that.
#[inline]
pub fn call<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let ended = py.detach(|| {
        catch_unwind(AssertUnwindSafe(|| {
            millpond::interruptible(is_interrupted, work)
        }))
    });
    if let Some(raised) = RAISED.take() {
        return Err(raised.into());
    }
    // PyO3's own exception for a panic is no `Exception`, so it would end most programs.
    ended.unwrap_or_else(|_| {
        let message = "millpond has a bug, which standard error describes; please report it";
        Err(Fault::Own("bug", message.into()))
    })
}

/// Runs Python's signal handlers, and says whether one has raised during this call.
pub fn is_interrupted() -> bool {
    // SAFETY: neither call has preconditions.
    let is_main_thread = unsafe { libc::gettid() == libc::getpid() };
    // No other runs handlers. It could also be frozen, with pages held, by an interpreter that is exiting.
    if is_main_thread
        && RAISED.with_borrow(Option::is_none)
        && let Some(Err(raised)) = Python::try_attach(|py| py.check_signals())
    {
        RAISED.set(Some(raised));
    }
    RAISED.with_borrow(Option::is_some)
}

/// Drops something that may wait as it goes, for a destructor that has the GIL.
pub fn drop_without_gil(value: impl Send) {
    Python::try_attach(|py| py.detach(|| drop(value)));
}
