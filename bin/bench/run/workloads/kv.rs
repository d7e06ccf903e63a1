//! Workloads on a map with keys of 16 bytes and values of 100.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use millpond::Store;
use millpond::kv::{Durability, Loader, Map};
use serde_json::{Value, json};

use crate::bench::run::args::Switch;
use crate::bench::run::bench::{Bench, in_seconds, merged, with_rate};
use crate::common::interrupt;
use crate::harness::work::rounded;

const MAP: &str = "map";

pub fn insert(bench: &Bench) -> Result<Vec<Value>> {
    let (store, mut rng) = (bench.open()?, Rng::with_seed(1));
    bench.repeat(|| {
        let map = Map::open(&store.backend()?, MAP)?;
        let figures = measure_puts(bench, &store, &map, || rng.u128(..))?;
        store.drop_relation(map.relation())?;
        Ok(figures)
    })
}

pub fn overwrite(bench: &Bench) -> Result<Vec<Value>> {
    let (store, mut rng) = (bench.open()?, Rng::with_seed(1));
    let keys = 0..u128::from(bench.args.keys);
    let map = load(&store, MAP, keys.clone())?;
    bench.repeat(|| measure_puts(bench, &store, &map, || rng.u128(keys.clone())))
}

/// Checks a full map, deletes nine keys in ten, and compacts it. A client works beside both.
pub fn compact(bench: &Bench) -> Result<Vec<Value>> {
    let (store, keys) = (bench.open()?, u128::from(bench.args.keys));
    bench.repeat(|| {
        let map = load(&store, MAP, (0..keys).map(|key| key * 2))?;
        let check = beside_a_client(&store, &map, keys, || map.check(&store).map(drop))?;
        store.transaction(|tx| {
            let mut doomed = (0..keys).filter(|key| key % 10 != 0);
            doomed.try_for_each(|key| map.delete(tx, (key * 2).to_be_bytes()).map(drop))
        })?;
        let before = map.relation().pages()?;
        let compact = beside_a_client(&store, &map, keys, || map.compact(&store))?;
        let fresh = load(&store, "fresh", 0..map.len(&store)?.into())?;
        let figures = json!({
            "check": check,
            "pages_before": before,
            "pages": map.relation().pages()?,
            "pages_when_fresh": fresh.relation().pages()?,
        });
        [map, fresh].iter().try_for_each(|map| map.remove(&store))?;
        Ok(merged([compact, figures]))
    })
}

/// Times `work`, while a client durably overwrites, inserts and reads. None of its writes may be lost.
fn beside_a_client(
    store: &Store,
    map: &Map,
    keys: u128,
    work: impl FnOnce() -> millpond::Result<()>,
) -> Result<Value> {
    let is_over = AtomicBool::new(false);
    let client = || -> Result<_> {
        let (mut rng, mut written, mut longest) = (Rng::new(), BTreeMap::new(), Duration::ZERO);
        while !is_over.load(Relaxed) {
            let key = (rng.u128(..keys) / 10 * 20 + u128::from(rng.bool())).to_be_bytes();
            let (value, began) = (value(&mut rng), Instant::now());
            map.put(store, key, value)?;
            map.get(store, rng.u128(..keys * 2).to_be_bytes())?;
            longest = longest.max(began.elapsed());
            written.insert(key, value);
        }
        Ok((written, longest))
    };
    let (took, client) = std::thread::scope(|scope| {
        let (client, began) = (scope.spawn(client), Instant::now());
        let took = work().map(|()| began.elapsed());
        is_over.store(true, Relaxed);
        (took, client.join().expect("the client does not panic"))
    });
    let (written, longest) = client?;
    for (key, value) in &written {
        ensure!(
            map.get(store, key)?.is_some_and(|found| found == value),
            "a write was lost"
        );
    }
    Ok(json!({
        "seconds": in_seconds(took?),
        "keys_written_meanwhile": written.len(),
        "longest_wait_seconds": in_seconds(longest),
    }))
}

fn load(store: &Store, name: &str, keys: impl Iterator<Item = u128>) -> Result<Map> {
    let (mut loader, mut rng) = (Loader::new(store, name)?, Rng::with_seed(2));
    for key in keys {
        interrupt::check()?;
        loader.push(key.to_be_bytes(), value(&mut rng))?;
    }
    Ok(loader.finish()?)
}

fn measure_puts(
    bench: &Bench,
    store: &Store,
    map: &Map,
    mut next_key: impl FnMut() -> u128,
) -> Result<Value> {
    let map = map.clone().with_durability(match bench.args.sync_commit {
        Switch::On => Durability::Immediate,
        Switch::Off => Durability::Deferred,
    });
    let (backend, puts, mut rng) = (store.backend()?, bench.args.keys, Rng::new());
    let work = || {
        for _ in 0..puts {
            interrupt::check()?;
            map.put(&backend, next_key().to_be_bytes(), value(&mut rng))?;
        }
        Ok(Value::Null)
    };
    let figures = bench.capped(|| bench.measure(store, work))?;
    let logged = figures["wal"]["bytes"].as_f64().unwrap_or_default();
    let each = json!({ "wal_bytes_per_put": rounded(logged / f64::from(puts), 1) });
    Ok(with_rate(merged([figures, each]), puts.into()))
}

/// Random bytes, since the WAL leaves out some zeros.
fn value(rng: &mut Rng) -> [u8; 100] {
    let mut value = [0; 100];
    rng.fill(&mut value);
    value
}
