//! Dump and restore.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use millpond::archive::{Archive, Dump};
use millpond::{Error, ErrorKind, Store};
use pyo3::prelude::*;

use crate::call::{Result, call, is_interrupted};

/// Runs `work` on another thread, and sets its flag at Ctrl-C, so that it removes what it has made.
fn cancellable(
    work: impl FnOnce(Arc<AtomicBool>) -> millpond::Result<()> + Send,
) -> millpond::Result<()> {
    let (flag, (alive, ended)) = (Arc::new(AtomicBool::new(false)), channel::<()>());
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let _alive = alive;
            work(Arc::clone(&flag))
        });
        while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            flag.store(is_interrupted(), Relaxed);
        }
        worker
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn dump(
    store: &Store,
    path: &Path,
    format: &str,
    compression: Option<&str>,
    jobs: Option<usize>,
) -> millpond::Result<()> {
    cancellable(|flag| {
        let mut dump = Dump::new().cancel_on(flag);
        if let Some(compression) = compression {
            dump = dump.compression(compression.parse()?);
        }
        if let Some(jobs) = jobs {
            dump = dump.jobs(jobs);
        }
        match format {
            "file" => dump.to_file(store, path).map(drop),
            "directory" => dump.to_directory(store, path).map(drop),
            _ => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{format:?} is no format; use \"file\" or \"directory\""),
            )),
        }
    })
}

#[pyfunction]
pub fn restore(
    py: Python<'_>,
    archive: PathBuf,
    path: PathBuf,
    only: Option<Vec<String>>,
    jobs: Option<usize>,
) -> Result<()> {
    let restore = |flag| {
        let mut archive = Archive::open(archive)?.cancel_on(flag);
        if let Some(names) = only {
            archive = archive.only(names);
        }
        if let Some(jobs) = jobs {
            archive = archive.jobs(jobs);
        }
        archive.restore(path).map(drop)
    };
    call(py, || Ok(cancellable(restore)?))
}
