//! A pre-fork worker pool on the key-value map.
//!
//! The parent queues jobs and forks workers, then kills some of them as they work. Each job still
//! counts exactly once, because one batch takes it off the queue and records its result.
//!
//! ```text
//! cargo run --example worker_pool
//! ```

use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{process, thread};

use millpond::Store;
use millpond::kv::{Batch, Loader, Map};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const JOBS: u32 = 1000;
const WORKERS: usize = 4;

fn main() -> Result<()> {
    run(tempfile::tempdir()?.path())
}

/// Runs the pool on a new store in `dir`.
pub fn run(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    let mut jobs = Loader::new(&store, "jobs")?;
    for id in 1..=JOBS {
        // Big-endian numbers sort as numbers do.
        jobs.push(id.to_be_bytes(), id.to_string())?;
    }
    jobs.finish()?;

    let mut workers = (0..WORKERS)
        .map(|_| fork_worker(dir))
        .collect::<Result<Vec<_>>>()?;
    for worker in &mut workers {
        thread::sleep(Duration::from_millis(20));
        kill(*worker, Signal::SIGKILL)?;
        waitpid(*worker, None)?;
        *worker = fork_worker(dir)?;
    }
    for worker in workers {
        if waitpid(worker, None)? != WaitStatus::Exited(worker, 0) {
            return Err("a worker failed".into());
        }
    }

    let backend = store.backend()?;
    let (mut done, mut sum) = (0, 0);
    for entry in Map::open(&backend, "results")?.iter(&backend) {
        done += 1;
        sum += str::from_utf8(&entry?.1)?.parse::<u64>()?;
    }
    println!("{done} jobs done, {WORKERS} workers killed; the squares add up to {sum}");
    Ok(millpond::stop(dir)?)
}

fn fork_worker(dir: &Path) -> Result<Pid> {
    // SAFETY: this program has one thread, so the child inherits no lock that another one holds.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let outcome = work(dir).inspect_err(|error| eprintln!("worker: {error}"));
            process::exit(i32::from(outcome.is_err()))
        }
    }
}

fn work(dir: &Path) -> Result<()> {
    // The parent's handles refuse work after a fork, so each worker opens its own.
    let backend = Store::open(dir)?.backend()?;
    let jobs = Map::open(&backend, "jobs")?;
    let results = Map::open(&backend, "results")?;
    let mut rng = fastrand::Rng::with_seed(process::id().into());
    loop {
        // Starting anywhere keeps workers from racing for the same job.
        let start = rng.u32(..=JOBS).to_be_bytes();
        let Some(job) = jobs
            .range(&backend, start..)
            .chain(jobs.iter(&backend))
            .next()
        else {
            return Ok(());
        };
        let (id, input) = job?;
        let square = str::from_utf8(&input)?.parse::<u64>()?.pow(2);

        let mut finish = Batch::new();
        finish
            .expect(&jobs, &id, &input)
            .delete(&jobs, &id)
            .put(&results, &id, square.to_string());
        // False if another worker finished it first, and then nothing is written.
        finish.commit(&backend)?;
    }
}
