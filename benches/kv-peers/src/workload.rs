//! The workloads, and one timed run of one of them in several processes.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::Arguments;
use crate::engine::{Connection, Engine, KEY_SPACING, Key, Setup, key};

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    /// This many random keys to a read transaction.
    Get(usize),
    /// This many entries from a random key.
    Scan(usize),
    ScanAll,
    Overwrite,
    Insert,
}

/// How much of the data a store may keep in its own memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    All,
    /// The kernel's cache may hold the rest. LMDB has no other.
    Tenth,
    /// The rest comes from the device, which only millpond can ask for.
    TenthDirect,
}

pub struct Workload {
    pub name: &'static str,
    operation: Operation,
    pub processes: usize,
    durable: bool,
    pub cache: Cache,
}

const fn workload(
    name: &'static str,
    operation: Operation,
    processes: usize,
    durable: bool,
    cache: Cache,
) -> Workload {
    Workload {
        name,
        operation,
        processes,
        durable,
        cache,
    }
}

/// Inserts come last, so that all the others meet the same number of keys.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    workload("tenth-direct-get",  Operation::Get(1),    2, true,  Cache::TenthDirect),
    workload("tenth-direct-scan", Operation::ScanAll,   1, true,  Cache::TenthDirect),
    workload("tenth-direct-put",  Operation::Overwrite, 8, true,  Cache::TenthDirect),
    workload("tenth-get",         Operation::Get(1),    2, true,  Cache::Tenth),
    workload("get",               Operation::Get(1),    2, true,  Cache::All),
    workload("get-1000",          Operation::Get(1000), 2, true,  Cache::All),
    workload("scan-100",          Operation::Scan(100), 2, true,  Cache::All),
    workload("scan-all",          Operation::ScanAll,   1, true,  Cache::All),
    workload("deferred-put",      Operation::Overwrite, 2, false, Cache::All),
    workload("deferred-put-8",    Operation::Overwrite, 8, false, Cache::All),
    workload("durable-put",       Operation::Overwrite, 8, true,  Cache::All),
    workload("durable-insert",    Operation::Insert,    8, true,  Cache::All),
    workload("deferred-insert",   Operation::Insert,    2, false, Cache::All),
];

impl Cache {
    pub fn setup(self, keys: u64) -> Setup {
        let data_bytes = keys * 128;
        let cache_bytes = if self == Cache::All {
            (256 << 20) + 2 * data_bytes
        } else {
            data_bytes / 10
        };
        Setup {
            cache_bytes: cache_bytes.max(1 << 20),
            durable: true,
            direct: self != Cache::Tenth,
        }
    }
}

impl Workload {
    pub fn suits(&self, engine: Engine) -> bool {
        match engine {
            Engine::Millpond => true,
            Engine::Lmdb => self.cache == Cache::All,
            Engine::Sqlite => self.cache != Cache::TenthDirect,
            Engine::Redb => self.cache != Cache::TenthDirect && self.durable,
        }
    }

    /// Entries read or written per second, by all processes together.
    pub fn measure(&self, arguments: &Arguments, dir: &Path, engine: Engine) -> Result<f64> {
        let mut workers = Vec::new();
        for _ in 0..self.processes {
            let mut child = Command::new(std::env::current_exe()?)
                .args(["--worker", &crate::name(engine), "--only", self.name])
                .args([
                    "--keys",
                    &arguments.keys.to_string(),
                    "--seconds",
                    &arguments.seconds.to_string(),
                ])
                .arg("--dir")
                .arg(dir)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
            let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
            workers.push((child, lines));
        }
        for (_, lines) in &mut workers {
            lines.next().context("a worker failed to start")??;
        }
        for (child, _) in &mut workers {
            writeln!(child.stdin.as_mut().expect("it is piped"), "go")?;
        }
        let mut entries = 0;
        for (_, lines) in &mut workers {
            entries += lines.next().context("a worker failed")??.parse::<u64>()?;
        }
        for (mut child, _) in workers {
            ensure!(
                child.wait()?.success(),
                "a worker failed to close its store"
            );
        }
        Ok(entries as f64 / arguments.seconds)
    }

    /// One process of [`Workload::measure`].
    pub fn work(&self, arguments: &Arguments, engine: Engine) -> Result<()> {
        let setup = Setup {
            durable: self.durable,
            ..self.cache.setup(arguments.keys)
        };
        let mut store = engine.open(&arguments.dir, setup)?;
        let mut driver = Driver {
            store: &mut *store,
            keys: arguments.keys,
            rng: Rng::new(),
            batch: Vec::new(),
        };
        let reads = !matches!(self.operation, Operation::Overwrite | Operation::Insert);
        if reads && self.cache == Cache::All {
            // Fills this process's own cache and page tables.
            driver.perform(Operation::ScanAll)?;
        }
        let mut input = io::stdin().lines();
        println!("ready");
        input.next().context("the parent has gone")??;

        // An untimed stretch first, by the end of which all the processes are running.
        let start = Instant::now() + Duration::from_secs_f64(arguments.seconds / 5.0);
        let end = start + Duration::from_secs_f64(arguments.seconds);
        // Reading the clock costs too much to do at every get.
        let stride = if self.operation == Operation::Get(1) {
            32
        } else {
            1
        };
        let (mut entries, mut now) = (0.0, Instant::now());
        while now < end {
            let done = (0..stride).map(|_| driver.perform(self.operation));
            let done = done.sum::<Result<u64>>()?;
            // A long operation counts for the part of it that was timed.
            let began = std::mem::replace(&mut now, Instant::now());
            let timed = now.min(end).saturating_duration_since(began.max(start));
            entries += done as f64 * timed.div_duration_f64(now - began);
        }
        println!("{entries:.0}");
        // Closing may write, so it waits until every process has finished.
        input.next();
        Ok(())
    }
}

struct Driver<'a> {
    store: &'a mut dyn Connection,
    keys: u64,
    rng: Rng,
    batch: Vec<Key>,
}

impl Driver<'_> {
    /// Returns the number of entries read or written.
    fn perform(&mut self, operation: Operation) -> Result<u64> {
        let Driver {
            store,
            keys,
            rng,
            batch,
        } = self;
        let mut loaded = || rng.u64(..*keys) * KEY_SPACING;
        match operation {
            Operation::Get(count) => {
                batch.clear();
                batch.extend((0..count).map(|_| key(loaded())));
                ensure!(store.get(batch)? == count as u64, "a key is missing");
                Ok(count as u64)
            }
            Operation::Scan(limit) => store.scan(&key(loaded()), limit),
            Operation::ScanAll => {
                let count = store.scan(&key(0), usize::MAX)?;
                ensure!(count >= *keys, "a scan found only {count} keys");
                Ok(count)
            }
            Operation::Overwrite | Operation::Insert => {
                let mut number = loaded();
                if operation == Operation::Insert {
                    number += rng.u64(1..KEY_SPACING);
                }
                let mut value = [0; 100];
                rng.fill(&mut value);
                store.put(&key(number), &value).map(|()| 1)
            }
        }
    }
}
