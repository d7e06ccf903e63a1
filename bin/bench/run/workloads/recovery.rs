//! Workloads that kill something, and time the repair.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use millpond::Store;
use serde_json::{Value, json};

use super::steady::{Tables, load_of, team_for};
use crate::bench::run::bench::{Bench, in_seconds, merged, with_rate};
use crate::bench::run::client::Job;
use crate::bench::run::loops::{Load, Operation, Window};
use crate::bench::run::{machine, pages, team};
use crate::common::interrupt;
use crate::harness::work::rounded;

/// Nothing is replayed: the pool and the other clients live on.
pub fn crash(bench: &Bench) -> Result<Vec<Value>> {
    const LEAD_NS: u64 = 100_000_000;
    const AFTERMATH: Duration = Duration::from_millis(600);
    let (args, store) = (bench.args, bench.open()?);
    let load = Load {
        time_every: 1,
        ..load_of(args, Operation::Tpcb)
    };
    let tables = Tables::load(&store, args)?;
    bench.repeat(|| {
        let mut team = team_for(bench, load)?;
        let calm = team.run_for(args.duration)?;
        let before = store.stats();

        let window = team::window(AFTERMATH);
        team.send(|_| Job::Loop(window))?;
        machine::sleep_until(window.start_ns + LEAD_NS);
        let outage = bench.measure_device(|| {
            team.kill(0);
            commit_as_newcomer(bench, &tables)?;
            while millpond::status(&bench.dir)?.reaped == before.reaped {
                interrupt::check()?;
                thread::sleep(Duration::from_micros(200));
            }
            Ok(json!({}))
        })?;
        let survivors = team.collect()?;
        team.dismiss()?;

        let in_ms = |us: f64| rounded(us / 1e3, 3);
        let after = store.stats();
        let aftermath = json!({
            "longest_stall_ms": survivors.latency.percentile_us(1.0).map(in_ms),
            "longest_stall_before_ms": calm.latency.percentile_us(1.0).map(in_ms),
            "restarts": after.restarts - before.restarts,
        });
        Ok(merged([outage, aftermath, redo_figures(&store)]))
    })
}

/// Joins, and changes every page that the victim may have shared with the others.
fn commit_as_newcomer(bench: &Bench, tables: &Tables) -> Result<()> {
    let backend = bench.options.open(&bench.dir)?.backend()?;
    let tellers = tables.tellers.blocks(0..pages::TELLER_PAGES.into());
    for block in tellers.chain(tables.branches.blocks(0..pages::BRANCH_PAGES.into())) {
        let change = backend.change()?;
        change.page(block)?.write(0, &[0; pages::SLOT_BYTES])?;
        change.commit()?;
    }
    Ok(())
}

/// The log holds every update, unless the settings let checkpoints start.
pub fn redo(bench: &Bench) -> Result<Vec<Value>> {
    let args = bench.args;
    Tables::load(&bench.open()?, args)?;
    bench.repeat(|| {
        let store = bench.open()?;
        store.checkpoint()?;
        let redo_before = store.stats().wal.redo;
        let mut team = team_for(bench, load_of(args, Operation::Update))?;
        let window = team::window(args.duration);
        let share = |records: u64, client: usize| Window {
            end_ns: u64::MAX,
            ops_max: records.saturating_add(client as u64) / u64::from(args.clients),
            ..window
        };
        let job = |client| Job::Loop(args.records.map_or(window, |all| share(all, client)));
        let updates = team.run(job)?.ops;
        team.dismiss()?;
        let stats = store.stats();
        let is_whole = stats.wal.redo == redo_before && stats.checkpoints.progress.is_none();
        bench.crash(store)?;
        let figures = recover(bench, if is_whole { updates } else { 0 })?;
        let records = figures["redo_records"].as_u64().unwrap_or_default();
        Ok(with_rate(figures, records))
    })
}

pub fn drops(bench: &Bench) -> Result<Vec<Value>> {
    let args = bench.args;
    bench.repeat(|| {
        // The log is made with a small pool, as the peer's is; only its recovery is measured.
        let store = bench
            .options
            .clone()
            .pool_size(args.pool_bytes().min(16 << 20))
            .open(&bench.dir)?;
        store
            .relations()?
            .iter()
            .try_for_each(|kept| store.drop_relation(kept))?;
        store.checkpoint()?;
        for number in 0..args.tables {
            interrupt::check()?;
            let relation = store.create_relation(&format!("t{number}"))?;
            if args.extend > 0 {
                store.extend(&relation, args.extend.into())?;
            }
            if !args.keep {
                store.drop_relation(&relation)?;
            }
        }
        bench.crash(store)?;
        let figures = recover(bench, args.tables.into())?;
        bench.crash(bench.open()?)?;
        Ok(merged([figures, json!({ "ops": args.tables })]))
    })
}

/// Opens a crashed store. `seconds` is the redo alone, and `restart_s` the whole of the open.
fn recover(bench: &Bench, records_min: u64) -> Result<Value> {
    machine::settle(&bench.dir)?;
    bench.measure_device(|| {
        let began = Instant::now();
        let store = bench.open()?;
        let restart = in_seconds(began.elapsed());
        let recovery = store.stats().recovery;
        let records = recovery.records;
        ensure!(
            records >= records_min,
            "only {records} of {records_min} records were replayed"
        );
        let times = json!({ "seconds": in_seconds(recovery.redo_time), "restart_s": restart });
        Ok(merged([times, redo_figures(&store)]))
    })
}

fn redo_figures(store: &Store) -> Value {
    let recovery = store.stats().recovery;
    json!({
        "redo_s": in_seconds(recovery.redo_time),
        "redo_bytes": recovery.bytes,
        "redo_records": recovery.records,
    })
}
