//! What a running group costs before any work is done.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use millpond::PAGE_SIZE;
use serde_json::{Value, json};

use crate::bench::run::bench::{Bench, merged};
use crate::bench::run::latency::Latency;
use crate::bench::run::team::Team;
use crate::bench::run::{machine, pages};
use crate::common::interrupt;
use crate::harness::group;
use crate::harness::work::rounded;

/// Times `open` and `backend` in one new process after another. `seconds` is the median.
pub fn join(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let data = pages::load(&store, pages::DATA, args.data_pages())?;
    pages::prime(&store, &data, args.pool_pages(), false)?;
    bench.repeat(|| {
        let (began, mut latency, mut joins) = (Instant::now(), Latency::default(), 0);
        while joins == 0 || began.elapsed() < args.duration {
            let mut newcomer = Team::empty(bench);
            newcomer.add(0)?;
            latency.merge(&newcomer.collect()?.latency);
            newcomer.dismiss()?;
            joins += 1;
        }
        let median = latency.percentile_us(0.5).map(|us| rounded(us / 1e6, 6));
        Ok(merged([
            json!({ "ops": joins, "seconds": median }),
            latency.figures(),
        ]))
    })
}

pub fn idle(bench: &Bench) -> Result<Vec<Value>> {
    let (args, store) = (bench.args, bench.open()?);
    let data = pages::load(&store, pages::DATA, args.data_pages())?;
    pages::touch(&store, &data)?;
    let pool_bytes = store.stats().pool_pages * PAGE_SIZE as u64;
    let segment_bytes = millpond::status(&bench.dir)?.segment_bytes;
    rest(args.warmup)?;
    let roles = group::roles(&bench.dir)?;
    let cpu_time = || {
        roles
            .iter()
            .map(|&(_, pid)| machine::cpu_time(pid))
            .sum::<Result<Duration>>()
    };
    bench.repeat(|| {
        bench.measure(&store, || {
            let (began, before) = (Instant::now(), cpu_time()?);
            rest(args.duration)?;
            let share = (cpu_time()? - before).div_duration_f64(began.elapsed());
            Ok(json!({
                "cpu_percent": rounded(share * 100.0, 3),
                "processes": roles.len(),
                "segment_bytes": segment_bytes,
                "segment_overhead_bytes": segment_bytes.saturating_sub(pool_bytes),
            }))
        })
    })
}

fn rest(time: Duration) -> Result<()> {
    let began = Instant::now();
    while let Some(left) = time.checked_sub(began.elapsed()) {
        interrupt::check()?;
        thread::sleep(left.min(Duration::from_millis(100)));
    }
    Ok(())
}
