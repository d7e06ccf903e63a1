//! Workloads in which clients repeat one small operation.

use std::time::Duration;

use anyhow::{Result, ensure};
use millpond::__private::lab;
use millpond::{Relation, Store};
use serde_json::{Value, json};

use crate::bench::run::args::{Args, Distribution, Switch};
use crate::bench::run::bench::{Bench, POOL_SLACK, merged};
use crate::bench::run::client::Job;
use crate::bench::run::loops::{Load, Operation};
use crate::bench::run::team::{self, Team};
use crate::bench::run::{machine, pages};
use crate::harness::work::rounded;

/// The relations of the looping workloads, synced and not in the pool.
pub struct Tables {
    pub data: Relation,
    pub tellers: Relation,
    pub branches: Relation,
}

impl Tables {
    pub fn load(store: &Store, args: &Args) -> Result<Tables> {
        store.create_relation(pages::HISTORY)?;
        Ok(Tables {
            data: pages::load(store, pages::DATA, args.data_pages())?,
            tellers: pages::load(store, pages::TELLERS, pages::TELLER_PAGES)?,
            branches: pages::load(store, pages::BRANCHES, pages::BRANCH_PAGES)?,
        })
    }
}

pub fn load_of(args: &Args, operation: Operation) -> Load {
    let writes = operation != Operation::Read;
    let flush = writes && args.sync_commit == Switch::On;
    let resident = args.data + POOL_SLACK <= args.pool_bytes();
    let clients = u64::from(args.clients);
    Load {
        operation,
        zipf: args.dist == Distribution::Zipf,
        flush,
        prefetch: args.prefetch,
        resident,
        // Reading the clock costs as much as an operation in memory.
        time_every: match (resident && !flush, writes) {
            (false, _) => 1,
            (true, true) => 16,
            (true, false) => 0,
        },
        interval_ns: args
            .rate
            .map(|rate| (clients * 1_000_000_000).div_ceil(rate.into())),
    }
}

/// Starts the clients, ready to run `load`.
pub fn team_for(bench: &Bench, load: Load) -> Result<Team> {
    let mut team = Team::start(bench)?;
    team.run(|_| Job::Prepare(load))?;
    Ok(team)
}

/// Provides the spare WAL files that a long-running store would have recycled.
fn prepare_wal(store: &Store, args: &Args, load: Load, time: Duration) -> Result<()> {
    const MIB: f64 = (1 << 20) as f64;
    const RECORD_BYTES_MAX: f64 = 512.0;
    let flat_out = if load.resident && !load.flush {
        512.0 * MIB
    } else {
        64.0 * MIB
    };
    let rate = args.rate.map_or(flat_out, |rate| {
        flat_out.min(f64::from(rate) * RECORD_BYTES_MAX)
    });
    let bytes = store
        .stats()
        .wal
        .limit
        .min((rate * time.as_secs_f64()) as u64);
    Ok(lab::prepare_wal(store, bytes)?)
}

/// Starts with a full pool, which is dirty if the operation writes.
pub fn page_loop(bench: &Bench, operation: Operation) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let (load, writes) = (load_of(args, operation), operation != Operation::Read);
    let Tables {
        data,
        tellers,
        branches,
    } = Tables::load(&store, args)?;
    if writes && !args.after_checkpoint {
        for relation in [&data, &tellers, &branches] {
            pages::touch(&store, relation)?;
        }
    }
    if args.after_checkpoint {
        store.checkpoint()?;
    }
    if writes && !args.defaults {
        prepare_wal(
            &store,
            args,
            load,
            args.warmup + args.duration * args.repeat,
        )?;
    }
    pages::prime(&store, &data, args.pool_pages(), writes)?;
    store.flush()?;
    machine::settle(&bench.dir)?;

    let mut team = team_for(bench, load)?;
    bench.capped(|| {
        team.run_for(args.warmup)?;
        bench.repeat(|| bench.measure(&store, || Ok(team::figures(&team.run_for(args.duration)?))))
    })
}

/// Both windows start with a dirty pool and a new redo point.
/// Only the second has the checkpoint's writes in it.
pub fn spread_checkpoint(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let load = Load {
        time_every: 1,
        ..load_of(args, Operation::Tpcb)
    };
    let Tables { data, .. } = Tables::load(&store, args)?;
    let mut team = team_for(bench, load)?;
    team.run_for(args.warmup)?;

    bench.repeat(|| {
        let mut window = |spread: bool| {
            store.checkpoint()?;
            prepare_wal(&store, args, load, args.duration)?;
            pages::prime(&store, &data, args.pool_pages(), true)?;
            machine::settle(&bench.dir)?;
            let work = || {
                if spread {
                    request_checkpoint_over(&store, args.duration)?;
                }
                Ok(team::figures(&team.run_for(args.duration)?))
            };
            bench.capped(|| bench.measure(&store, work))
        };
        let (baseline, during) = (window(false)?, window(true)?);
        let p99 = |figures: &Value| figures["p99_us"].as_f64();
        let roles = during["roles"].as_array().into_iter().flatten();
        let checkpointer = roles
            .into_iter()
            .find(|work| work["role"] == "checkpointer");
        let written = checkpointer
            .and_then(|work| work["pages_written"].as_u64())
            .unwrap_or(0);
        ensure!(
            written > 0,
            "the checkpoint wrote nothing while timed; raise --duration"
        );
        let comparison = json!({
            "checkpoint_pages": written,
            "baseline_ops_per_s": baseline["ops_per_s"],
            "baseline_p99_us": baseline["p99_us"],
            "p99_ratio": p99(&during).zip(p99(&baseline)).map(|(a, b)| rounded(a / b, 3)),
        });
        Ok(merged([during, comparison]))
    })
}

/// Spreads over a hundredth of an interval that is too long for a timed checkpoint to come.
fn request_checkpoint_over(store: &Store, time: Duration) -> Result<()> {
    store.set("checkpoint_spread", "1")?;
    store.set(
        "checkpoint_interval",
        &format!("{}ms", time.as_millis() * 100),
    )?;
    Ok(store.request_checkpoint()?)
}
