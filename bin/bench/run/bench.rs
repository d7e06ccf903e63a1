//! What every workload is given: a scratch store, tuned options and a way to measure.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millpond::{Options, Role, Stats, Store, Writer};
use serde_json::{Map, Value, json};

use super::args::{Args, Switch, Workload};
use super::machine;
use crate::common::interrupt;
use crate::harness::group::{self, Scratch};
use crate::harness::work::{self, Work, rounded};

/// Room that the pool must have beyond some pages for them to count as fitting, as for the peer.
pub const POOL_SLACK: u64 = 8 << 20;

#[derive(Debug)]
pub struct Bench<'a> {
    pub args: &'a Args,
    /// The store's directory.
    pub dir: PathBuf,
    pub options: Options,
    pub scratch: Scratch,
    settings: RefCell<Map<String, Value>>,
}

impl<'a> Bench<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let options = tuned(args)?;
        let scratch = Scratch::new(args.dir.as_deref(), "millpond-bench")?;
        Ok(Bench {
            args,
            dir: scratch.store(),
            options,
            scratch,
            settings: RefCell::default(),
        })
    }

    pub fn open(&self) -> Result<Store> {
        let store = self.options.open(&self.dir)?;
        let settings = store.settings().into_iter();
        self.settings.replace(
            settings
                .map(|setting| (setting.key, setting.value.into()))
                .collect(),
        );
        Ok(store)
    }

    /// The settings of the store that was opened last.
    pub fn settings(&self) -> Value {
        self.settings.borrow().clone().into()
    }

    /// Makes the WAL durable, and kills the group before it can checkpoint.
    pub fn crash(&self, store: Store) -> Result<()> {
        store.flush()?;
        drop(store);
        group::crash(&self.dir, || ())
    }

    /// Takes `--repeat` measurements.
    pub fn repeat(&self, mut once: impl FnMut() -> Result<Value>) -> Result<Vec<Value>> {
        (0..self.args.repeat)
            .map(|_| interrupt::check().and_then(|()| once()))
            .collect()
    }

    /// Runs `work` with every process of the store in `--cgroup`, if one was given.
    pub fn capped<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(cgroup) = &self.args.cgroup else {
            return work();
        };
        let outcome = self.move_to(cgroup).and_then(|()| work());
        let released = self.move_to(&cgroup.join(".."));
        outcome.and_then(|value| released.map(|()| value))
    }

    fn move_to(&self, cgroup: &Path) -> Result<()> {
        let others = millpond::status(&self.dir)?
            .processes
            .into_iter()
            .map(|process| process.pid);
        let list = cgroup.join("cgroup.procs");
        for pid in [std::process::id()].into_iter().chain(others) {
            anyhow::ensure!(list.exists(), "{cgroup:?} is not a cgroup");
            fs::write(&list, pid.to_string())
                .with_context(|| format!("cannot move process {pid} into {cgroup:?}"))?;
        }
        Ok(())
    }

    /// Times `work`, and adds to its figures the I/O that was done meanwhile.
    pub fn measure(&self, store: &Store, work: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let before = store.stats();
        let figures = self.measure_device(work)?;
        Ok(merged([figures, pool_figures(&before, &store.stats())]))
    }

    /// Like `measure`, for work that has no one store.
    pub fn measure_device(&self, work: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let before = machine::Device::read(self.scratch.path());
        let began = Instant::now();
        let figures = work()?;
        let timing = json!({
            "seconds": in_seconds(began.elapsed()),
            "device": machine::Device::read(self.scratch.path()).since(&before),
            "kernel_unwritten_bytes": machine::kernel_unwritten_bytes(),
        });
        Ok(merged([timing, figures]))
    }
}

/// As a rule no checkpoint starts by itself, and the group does not stop between two opens.
fn tuned(args: &Args) -> Result<Options> {
    let mut options = Options::new();
    if args.pool.is_some() || !args.defaults {
        options = options.pool_size(args.pool_bytes());
    }
    if args.defaults {
        return args.settings.apply(options);
    }
    options = options
        .io(args.io.into())
        .set("warm_start", "off")?
        .set("lazy_roles", "off")?
        .set("linger", "5s")?;
    // What a put logs is measured across checkpoints.
    if !matches!(args.workload, Workload::KvInsert | Workload::KvOverwrite) {
        options = options
            .set("max_wal_size", "64G")?
            .set("checkpoint_interval", "1440min")?;
    }
    if args.clients > 100 {
        options = options.set("max_backends", &(args.clients + 28).to_string())?;
    }
    if args.tables > 16_000 {
        options = options.set("max_relations", &(u64::from(args.tables) + 384).to_string())?;
    }
    if args.combine == Switch::Off {
        for &writer in Writer::ALL {
            options = options.set(&format!("{}.budget", writer.name()), "0")?;
        }
    }
    args.settings.apply(options)
}

fn pool_figures(before: &Stats, after: &Stats) -> Value {
    let roles = work::by_role(before, after);
    let total = |field: fn(&Work) -> u64| roles.iter().map(field).sum::<u64>();
    let (writes, pages_written) = (total(|role| role.writes), total(|role| role.pages_written));
    let backends = roles.iter().find(|work| work.role == Role::Backend.name());
    json!({
        "wal": {
            "records": after.wal.records - before.wal.records,
            "images": after.wal.images - before.wal.images,
            "bytes": after.wal.inserted.get() - before.wal.inserted.get(),
            "writes": after.wal.writes - before.wal.writes,
            "syncs": after.wal.syncs - before.wal.syncs,
        },
        "checkpoints": after.checkpoints.completed - before.checkpoints.completed,
        "write_ios": writes,
        "pages_written": pages_written,
        "pages_per_write": work::ratio(pages_written, writes),
        "pages_per_read": work::ratio(total(|role| role.pages_read), total(|role| role.reads)),
        "backend_write_share": work::ratio(backends.map_or(0, |work| work.writes), writes),
        "roles": roles,
    })
}

/// One object with the keys of all; a later value replaces an earlier one.
pub fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let mut all = Map::new();
    for object in objects {
        if let Value::Object(object) = object {
            all.extend(object);
        }
    }
    all.into()
}

/// Adds `ops`, and their rate over the whole of a measurement.
pub fn with_rate(figures: Value, ops: u64) -> Value {
    let rate = ops as f64 / figures["seconds"].as_f64().unwrap_or_default().max(1e-6);
    merged([
        figures,
        json!({ "ops": ops, "ops_per_s": rate.round() as u64 }),
    ])
}

pub fn in_seconds(time: Duration) -> f64 {
    rounded(time.as_secs_f64(), 6)
}
