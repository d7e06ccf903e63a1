//! A client process: runs the workload until its input closes, and reports to its parent.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use millpond::{Error, ErrorKind, Store};
use serde::{Deserialize, Serialize};

use super::args::Args;
use super::resize::{RESIZERS, keep_resizing};
use super::workload::Plan;
use crate::harness::crew;

/// What happened since the client's last report.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Progress {
    /// The client's commits up to this number are durable.
    pub acknowledged: Option<u64>,
    /// The longest operation that is not bulk work, with its retries.
    pub longest: Duration,
    pub retries: u64,
    pub resizes: u64,
}

/// The kind of the library's error, if that is what `error` is.
pub fn cause_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref().map(Error::kind)
}

pub fn run(args: &Args, dir: &Path, number: usize) -> Result<()> {
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    loop {
        let outcome = work(args, dir, number, || input.is_finished());
        match outcome.as_ref().err().and_then(cause_of) {
            Some(ErrorKind::Stopped | ErrorKind::Poisoned) => {}
            // This is the error's remedy. Whatever keeps it from working, the next open reports.
            Some(ErrorKind::SegmentLost) if args.tamper.is_some() => _ = millpond::stop(dir),
            _ => return outcome,
        }
    }
}

fn work(args: &Args, dir: &Path, number: usize, dismissed: impl Fn() -> bool) -> Result<()> {
    let store = args.options()?.create(false).open(dir)?;
    let (resizes, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    if args.resizes.is_none() || number >= RESIZERS {
        return load(args, &store, number, &resizes, dismissed);
    }
    thread::scope(|scope| {
        let resize = || {
            keep_resizing(&store, args.pool_bytes(), &resizes, || {
                is_over.load(Relaxed)
            })
        };
        let resizer = scope.spawn(resize);
        let loaded = load(args, &store, number, &resizes, || {
            dismissed() || resizer.is_finished()
        });
        is_over.store(true, Relaxed);
        loaded.and(
            resizer
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    })
}

fn load(
    args: &Args,
    store: &Store,
    number: usize,
    resizes: &AtomicU64,
    dismissed: impl Fn() -> bool,
) -> Result<()> {
    let mut client = retrying(&mut 0, || {
        let plan = Plan::load(store, args.workload)?.context("the workload is not set up")?;
        args.workload.workload(plan).client(store, number)
    })?;
    let mut progress = Progress::default();
    while !dismissed() {
        let began = Instant::now();
        progress.acknowledged = retrying(&mut progress.retries, || client.step())?;
        let took = began.elapsed();
        if !client.take_was_bulk() {
            progress.longest = progress.longest.max(took);
        }
        // A stall is told at once: this process may not live to its next flush.
        if progress.acknowledged.is_some() || took > Duration::from_millis(1) {
            progress.resizes = resizes.swap(0, Relaxed);
            crew::say(&std::mem::take(&mut progress))?;
        }
    }
    Ok(())
}

fn retrying<T>(retries: &mut u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if error.downcast_ref().is_some_and(Error::is_retryable) => *retries += 1,
            outcome => return outcome,
        }
    }
}
