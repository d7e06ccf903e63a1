//! Workloads that pass once over many pages.

use std::ops::Range;

use anyhow::{Result, ensure};
use millpond::{PAGE_SIZE, Relation, Store};
use serde_json::{Value, json};

use crate::bench::run::args::{Args, Pass, Switch};
use crate::bench::run::bench::{Bench, POOL_SLACK, merged, with_rate};
use crate::bench::run::client::Job;
use crate::bench::run::tally::Tally;
use crate::bench::run::team::{self, Team};
use crate::bench::run::{machine, pages};
use crate::harness::work::ratio;

pub fn append(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let mut team = Team::start(bench)?;
    bench.repeat(|| {
        renew_append_targets(&store, args)?;
        store.checkpoint()?;
        millpond::__private::lab::prepare_wal(&store, args.data + args.data / 50)?;
        machine::settle(&bench.dir)?;
        let mut ops = 0;
        let work = || {
            let tally = run_pass(&mut team, args, Pass::Load)?;
            store.checkpoint()?;
            ops = tally.ops;
            Ok(team::figures(&tally))
        };
        let figures = bench.capped(|| bench.measure(&store, work))?;
        Ok(with_rate(figures, ops))
    })
}

pub fn scan(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    pages::load(&store, pages::DATA, args.data_pages())?;
    let mut team = Team::start(bench)?;
    bench.repeat(|| {
        machine::uncache(&bench.dir.join("data"))?;
        let work = || Ok(team::figures(&run_pass(&mut team, args, Pass::Scan)?));
        bench.capped(|| bench.measure(&store, work))
    })
}

pub fn checkpoint(bench: &Bench) -> Result<Vec<Value>> {
    let args = bench.args;
    let dirty = (f64::from(args.data_pages()) * args.dirty) as u32;
    let needed = u64::from(dirty) * PAGE_SIZE as u64 + POOL_SLACK;
    ensure!(
        needed <= args.pool_bytes(),
        "--pool must exceed the dirty pages by 8M"
    );
    let store = bench.open()?;
    // The dirty pages must wait for the checkpoint.
    store.set("background_writes", "off")?;
    let data = pages::load(&store, pages::DATA, args.data_pages())?;
    store.checkpoint()?;
    bench.repeat(|| {
        pages::prime(&store, &data, dirty, true)?;
        let work = || Ok(store.checkpoint().map(|()| json!({}))?);
        let figures = bench.capped(|| bench.measure(&store, work))?;
        let written = figures["pages_written"].as_u64().unwrap_or_default();
        ensure!(
            written >= dirty.into(),
            "only {written} of {dirty} pages were written while timed"
        );
        Ok(with_rate(figures, dirty.into()))
    })
}

/// The hot pages are not touched during the pass, so only the ring protects them.
pub fn hot_set(bench: &Bench) -> Result<Vec<Value>> {
    const HOT_READS: usize = 3;
    let (args, store) = (bench.args, bench.open()?);
    let hot_pages = args.pool_pages() / 2;
    let filler = pages::load(&store, "filler", args.pool_pages())?;
    let hot = pages::load(&store, "hot", hot_pages)?;
    if args.pass != Pass::Load {
        pages::load(&store, pages::DATA, args.data_pages())?;
    }
    let mut team = Team::start(bench)?;
    bench.repeat(|| {
        renew_append_targets(&store, args)?;
        pages::prime(&store, &filler, args.pool_pages(), false)?;
        (0..HOT_READS).try_for_each(|_| pages::prime(&store, &hot, hot_pages, false))?;
        let before = resident_pages(&store, &hot)?;
        let work = || Ok(team::figures(&run_pass(&mut team, args, args.pass)?));
        let figures = bench.capped(|| bench.measure(&store, work))?;
        let share = |pages| ratio(pages, hot_pages.into());
        let after = resident_pages(&store, &hot)?;
        let kept = json!({ "hot_resident_before": share(before), "hot_resident": share(after) });
        Ok(merged([figures, kept]))
    })
}

fn resident_pages(store: &Store, relation: &Relation) -> Result<u64> {
    let rows = store.residency()?.into_iter();
    Ok(rows
        .filter(|row| row.relation == relation.name())
        .map(|row| row.pages)
        .sum())
}

/// Clients take equal parts of `--data`.
fn run_pass(team: &mut Team, args: &Args, pass: Pass) -> Result<Tally> {
    let part = |client: usize| -> Range<u64> {
        let edge = |n: usize| u64::from(args.data_pages()) * n as u64 / u64::from(args.clients);
        edge(client)..edge(client + 1)
    };
    team.run(|client| match pass {
        Pass::Scan => Job::Scan {
            relation: pages::DATA.into(),
            blocks: part(client),
        },
        Pass::Vacuum => Job::Vacuum {
            relation: pages::DATA.into(),
            blocks: part(client),
        },
        Pass::Load => Job::Append {
            relation: append_target(client),
            pages: part(client).count() as u32,
            flush: args.sync_commit == Switch::On,
        },
    })
}

fn append_target(client: usize) -> String {
    format!("bulk{client}")
}

/// Gives each client an empty relation.
fn renew_append_targets(store: &Store, args: &Args) -> Result<()> {
    for name in (0..args.clients.into()).map(append_target) {
        store.drop_relation(&store.relation(&name)?)?;
        store.create_relation(&name)?;
    }
    Ok(())
}
