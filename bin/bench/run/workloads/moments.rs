//! Workloads of views and long changes. Each measures beside the same work without them.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use millpond::{Backend, PAYLOAD_SIZE, Relation, RingKind, Store};
use serde_json::{Value, json};

use super::steady::{Tables, load_of, team_for};
use crate::bench::run::bench::{Bench, in_seconds, merged, with_rate};
use crate::bench::run::loops::Operation;
use crate::bench::run::random::Random;
use crate::bench::run::{machine, pages, team};
use crate::common::interrupt;
use crate::harness::work::{ratio, rounded};

const TICK: Duration = Duration::from_millis(1);
const READS_IN_A_SHORT_VIEW: usize = 4;

/// How often `operation` can be done in a second.
#[inline(never)]
fn rate(time: Duration, mut operation: impl FnMut() -> millpond::Result<()>) -> Result<f64> {
    const BATCH: u32 = 1024;
    let (began, mut batches) = (Instant::now(), 0.0);
    while began.elapsed() < time {
        for _ in 0..BATCH {
            operation()?;
        }
        batches += 1.0;
    }
    Ok(batches * f64::from(BATCH) / began.elapsed().as_secs_f64())
}

/// Does `work`, while another thread calls `tick` once a millisecond. Also gives how many calls that
/// made, and how long the longest took.
fn beside<T>(
    mut tick: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, u32, Duration)> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let ticker = scope.spawn(|| -> Result<_> {
            let (began, mut ticks, mut longest) = (Instant::now(), 0, Duration::ZERO);
            while !done.load(Relaxed) {
                let called = Instant::now();
                tick()?;
                (ticks, longest) = (ticks + 1, longest.max(called.elapsed()));
                thread::sleep((TICK * ticks).saturating_sub(began.elapsed()));
            }
            Ok((ticks, longest))
        });
        let outcome = work();
        done.store(true, Relaxed);
        let (ticks, longest) = ticker.join().expect("it does not panic")?;
        Ok((outcome?, ticks, longest))
    })
}

pub fn view_read(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let (data, count) = (
        pages::load(&store, pages::DATA, args.data_pages())?,
        args.data_pages(),
    );
    pages::touch(&store, &data)?;
    let hits = |backend: &Backend| {
        let (mut random, first) = (Random(1), data.block(0));
        rate(args.duration, || {
            black_box(backend.read(first.with_number(random.below(count)))?[0]);
            Ok(())
        })
    };
    bench.repeat(|| {
        let (plain, viewed) = (hits(&store.backend()?)?, hits(&*store.view()?)?);
        let openings = rate(args.duration, || store.view().map(drop))?;
        Ok(json!({
            "ops_per_s": viewed.round() as u64,
            "plain_ops_per_s": plain.round() as u64,
            "ratio": rounded(viewed / plain, 3),
            "open_and_close_ns": (1e9 / openings).round() as u64,
        }))
    })
}

/// A hash of every page, and their LSNs.
fn fingerprint(backend: &Backend, data: &Relation) -> Result<(u64, Vec<millpond::Lsn>)> {
    let (mut hasher, mut lsns) = (DefaultHasher::new(), Vec::new());
    for page in backend.stream(data.blocks(0..backend.pages(data)?)) {
        let page = page?;
        hasher.write(&page);
        lsns.push(page.lsn());
    }
    Ok((hasher.finish(), lsns))
}

pub fn view_update(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let Tables { data, .. } = Tables::load(&store, args)?;
    pages::touch(&store, &data)?;
    let mut team = team_for(bench, load_of(args, Operation::Update))?;
    team.run_for(args.warmup)?;
    bench.repeat(|| {
        let mut writers = |time| bench.measure(&store, || Ok(team::figures(&team.run_for(time)?)));
        // The windows without views come on both sides, so that a drift of the machine cancels.
        let before = writers(args.duration / 4)?;
        let (moment, long) = (fingerprint(&store.backend()?, &data)?, store.view()?);
        let (mut random, mut version_pages) = (Random(1), 0);
        let mut count = 0_u32;
        let short = || {
            let view = store.view()?;
            for _ in 0..READS_IN_A_SHORT_VIEW {
                black_box(view.read(data.block(random.below(args.data_pages())))?[0]);
            }
            drop(view);
            count += 1;
            if count.is_multiple_of(100) {
                version_pages = version_pages.max(store.stats().views.version_pages);
            }
            Ok(())
        };
        let (during, short_views, _) = beside(short, || writers(args.duration))?;
        ensure!(
            fingerprint(&long, &data)? == moment,
            "the long view has lost its moment"
        );
        let (_, lsns) = fingerprint(&store.backend()?, &data)?;
        let changed = lsns.iter().filter(|&&lsn| lsn > long.lsn()).count() as u64;
        drop(long);
        let after = writers(args.duration / 4)?;

        let rate_of = |figures: &Value| figures["ops_per_s"].as_f64().unwrap_or_default();
        let baseline = (rate_of(&before) + rate_of(&after)) / 2.0;
        let comparison = json!({
            "baseline_ops_per_s": baseline.round() as u64,
            "ratio": rounded(rate_of(&during) / baseline, 3),
            "short_views": short_views,
            "pages_changed": changed,
            "version_pages": version_pages,
            "versions_per_page": ratio(version_pages, changed),
        });
        Ok(merged([during, comparison]))
    })
}

/// Gives every page of `data` other random bytes, in one long change.
fn rewrite(store: &Store, data: &Relation, pages: u32, is_new: bool) -> Result<()> {
    let long = store.long_change(&[data])?;
    let target = if is_new {
        long.drop_relation(data)?;
        long.create_relation(data.name())?
    } else {
        data.clone()
    };
    let (mut random, mut page) = (Random(1), [0; PAYLOAD_SIZE]);
    let ring = long.ring(RingKind::BulkWrite);
    for block in target.blocks(0..pages.into()) {
        interrupt::check()?;
        random.fill(&mut page);
        let change = ring.change()?;
        change.overwrite(block)?.write(0, &page)?;
        change.commit()?;
    }
    drop(ring);
    Ok(long.commit().map(drop)?)
}

pub fn long_change(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let count = args.data_pages();
    bench.repeat(|| {
        machine::settle(&bench.dir)?;
        let began = Instant::now();
        let data = pages::load(&store, pages::DATA, count)?;
        let build = began.elapsed();

        let (reader, mut random) = (store.backend()?, Random(2));
        let (first, mut private_bytes) = (data.block(0), 0);
        let peak = &mut private_bytes;
        let read = move || {
            black_box(reader.read(first.with_number(random.below(count)))?[0]);
            if random.below(64) == 0 {
                *peak = machine::private_bytes().max(*peak);
            }
            Ok(())
        };
        let in_place = || {
            bench.measure(&store, || {
                rewrite(&store, &data, count, false).map(|()| json!({}))
            })
        };
        let (figures, reads, longest) = beside(read, in_place)?;
        store.checkpoint()?;
        let began = Instant::now();
        rewrite(&store, &data, count, true)?;
        let anew = began.elapsed();
        store.drop_relation(&store.existing_relation(pages::DATA)?)?;

        let seconds = figures["seconds"].as_f64().unwrap_or_default();
        let comparison = json!({
            "build_seconds": in_seconds(build),
            "ratio": rounded(seconds / build.as_secs_f64(), 3),
            "new_relation_seconds": in_seconds(anew),
            "reads": reads,
            "longest_read_ms": rounded(longest.as_secs_f64() * 1e3, 3),
            "private_bytes": private_bytes,
        });
        Ok(with_rate(merged([figures, comparison]), count.into()))
    })
}
