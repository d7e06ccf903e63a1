//! Measures `millpond::kv` beside LMDB, SQLite and redb and, with their features, Berkeley DB and RocksDB.
//!
//! ```text
//! cargo run --release --manifest-path benches/kv-peers/Cargo.toml --features berkeley,rocksdb
//! ```

mod engine;
mod lmdb;
#[cfg(any(feature = "berkeley", feature = "rocksdb"))]
mod native;
mod pond;
mod redb;
mod sqlite;
mod worker;
mod workload;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use engine::{Connection, Engine, entries, key};
use worker::Tally;
use workload::{Cache, WORKLOADS, Workload};

/// Measures millpond::kv beside other stores, with keys of 16 bytes and values of 100.
///
/// The stores take turns. Each figure is the median of the rounds, in entries or transfers per second.
#[derive(Parser)]
struct Arguments {
    /// Where the stores are made; it must be on the disk to be measured
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target"))]
    dir: PathBuf,
    /// How many keys are loaded
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10..1 << 32))]
    keys: u64,
    /// How long each run is timed
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// How many runs each store gets of each workload
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these workloads
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    only: Vec<String>,
    /// The stores to compare with [default: all that are built in]
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    peers: Option<Vec<Engine>>,
    #[arg(long, hide = true)]
    worker: Option<Engine>,
}

fn name(engine: Engine) -> String {
    engine
        .to_possible_value()
        .expect("none is skipped")
        .get_name()
        .into()
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    ensure!(
        (0.01..=3600.0).contains(&arguments.seconds),
        "--seconds takes 0.01 to 3600"
    );
    let wanted = |workload: &&Workload| {
        arguments.only.is_empty() || arguments.only.iter().any(|name| name == workload.name)
    };
    let workloads: Vec<_> = WORKLOADS.iter().filter(wanted).collect();
    if let Some(engine) = arguments.worker {
        let (input, output) = (io::stdin().lock(), io::stdout());
        return worker::work(
            workloads[0],
            &arguments,
            &arguments.dir,
            engine,
            input,
            output,
        );
    }
    std::fs::create_dir_all(&arguments.dir)?;
    let scratch = tempfile::tempdir_in(&arguments.dir)?;
    let mut engines = vec![Engine::Millpond];
    let peers = arguments
        .peers
        .as_deref()
        .unwrap_or(Engine::value_variants());
    let is_peer = |engine: &&Engine| **engine != Engine::Millpond && peers.contains(engine);
    engines.extend(Engine::value_variants().iter().filter(is_peer));
    let bench = Bench {
        arguments: &arguments,
        dir: scratch.path(),
        engines,
    };
    let outcome = bench.run(&workloads);
    let stopped = bench.stop_millpond();
    outcome.and(stopped)
}

struct Bench<'a> {
    arguments: &'a Arguments,
    dir: &'a Path,
    /// millpond is the first.
    engines: Vec<Engine>,
}

impl Bench<'_> {
    fn run(&self, workloads: &[&Workload]) -> Result<()> {
        let names = self.engines.iter().map(|&engine| name(engine));
        print_row("entries/s", "procs", names, "to best peer");
        let mut stores = self.open(Cache::All)?;
        let mut rates = Vec::new();
        for store in &mut stores {
            let start = Instant::now();
            store.load(&mut entries(self.arguments.keys))?;
            rates.push(Some(
                self.arguments.keys as f64 / start.elapsed().as_secs_f64(),
            ));
        }
        print_rates("load", 1, &rates);
        print_sizes("MiB when loaded", &mut stores)?;

        for group in workloads.chunk_by(|a, b| a.cache == b.cache) {
            // The pool's size is set when the group starts.
            stores.clear();
            self.stop_millpond()?;
            stores = self.open(group[0].cache)?;
            for store in &mut stores {
                store.scan(&key(0), usize::MAX)?;
            }
            for workload in group {
                print_turns(workload, &self.turns(workload, &mut stores)?);
            }
        }
        Ok(())
    }

    fn open(&self, cache: Cache) -> Result<Vec<Box<dyn Connection>>> {
        let setup = cache.setup(self.arguments.keys);
        self.engines
            .iter()
            .map(|engine| engine.open(self.dir, setup))
            .collect()
    }

    fn stop_millpond(&self) -> Result<()> {
        Ok(millpond::stop(self.dir.join(name(Engine::Millpond)))?)
    }

    /// For each store, the workers' tallies in each of its turns.
    fn turns(
        &self,
        workload: &Workload,
        stores: &mut [Box<dyn Connection>],
    ) -> Result<Vec<Vec<Vec<Tally>>>> {
        let mut turns: Vec<_> = stores.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.arguments.rounds {
            for ((&engine, store), turns) in self.engines.iter().zip(&mut *stores).zip(&mut turns) {
                if workload.suits(engine) {
                    // Its pool may have shrunk during the others' turns.
                    if engine == Engine::Millpond && workload.cache == Cache::All {
                        workload::warm(&mut **store, self.arguments.keys)?;
                    }
                    let measure = || worker::measure(workload, self.arguments, self.dir, engine);
                    turns.push(
                        workload
                            .checking(&mut **store, measure)
                            .with_context(|| name(engine))?,
                    );
                    store.sync()?;
                }
            }
        }
        Ok(turns)
    }
}

fn print_turns(workload: &Workload, turns: &[Vec<Vec<Tally>>]) {
    let medians = |figure: fn(&[Tally]) -> f64| -> Vec<_> {
        let of_store =
            |turns: &Vec<Vec<Tally>>| median(turns.iter().map(|turn| figure(turn)).collect());
        turns.iter().map(of_store).collect()
    };
    let total = medians(|turn| turn.iter().map(|tally| tally.rate).sum());
    print_rates(workload.name, workload.processes, &total);
    if workload.is_transfer() {
        let slowest = medians(|turn| turn.iter().map(|tally| tally.rate).fold(f64::MAX, f64::min));
        print_rates("  slowest process", 1, &slowest);
    }
    if workload.is_one_transaction() {
        let memory = medians(|turn| turn[0].private_bytes / f64::from(1 << 20));
        print_row("  private MiB", "", memory.iter().map(cell), "");
    }
}

fn cell(figure: &Option<f64>) -> String {
    figure.map_or("-".into(), |figure| format!("{figure:.0}"))
}

fn median(mut rates: Vec<f64>) -> Option<f64> {
    rates.sort_by(f64::total_cmp);
    Some(
        rates
            .get(rates.len() / 2)?
            .midpoint(rates[(rates.len() - 1) / 2]),
    )
}

fn print_rates(label: &str, processes: usize, rates: &[Option<f64>]) {
    let best_peer = rates[1..].iter().flatten().copied().reduce(f64::max);
    let ratio = rates[0]
        .zip(best_peer)
        .map_or("-".into(), |(ours, best)| format!("{:.2}x", ours / best));
    print_row(
        label,
        &processes.to_string(),
        rates.iter().map(cell),
        &ratio,
    );
}

fn print_sizes(label: &str, stores: &mut [Box<dyn Connection>]) -> Result<()> {
    let sizes = stores
        .iter_mut()
        .map(|store| store.data_bytes())
        .collect::<Result<Vec<_>>>()?;
    let cells = sizes
        .into_iter()
        .map(|bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20)));
    print_row(label, "", cells, "");
    Ok(())
}

fn print_row(label: &str, processes: &str, cells: impl Iterator<Item = String>, ratio: &str) {
    let cells: String = cells.map(|cell| format!("{cell:>12}")).collect();
    println!("{label:<22}{processes:>6}{cells}{ratio:>14}");
}
