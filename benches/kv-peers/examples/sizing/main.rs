//! Measures millpond with every setting at its default, in whatever surroundings it is run in.
//! `benches/sizing` makes those surroundings, and runs each of these.

mod costs;
mod gets;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Arguments {
    /// Where the stores are; it must be on the disk to be measured
    dir: PathBuf,
    /// How many keys the large map has
    #[arg(long, default_value_t = 10_000_000)]
    keys: u64,
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// Load the large map into a store
    Load { store: gets::Kind },
    /// Random gets: 15 s from a cold start, and then in turns with a peer that is warm
    Gets { peer: gets::Kind },
    /// Gets that all hit, in turns with a pool of a fixed size
    Hits,
    /// The pool's size before and after one scan
    Scan,
    /// Random gets in the large map for some time, with the pool's size each second
    Read { seconds: u32 },
    /// Take this many MiB of memory, evenly over that time
    Hog { mib: u32, seconds: u32 },
    /// What a new store with one small map takes
    Small,
    /// The processor time of idle stores
    Idle { stores: usize, backends: usize },
    /// 48 tests that each use a temporary store
    Tests { threads: usize },
    /// `millpond kv get` with no group running, in turns with a process that asks LMDB
    Command { millpond: PathBuf },
    #[command(hide = true)]
    LmdbGet,
}

fn main() -> Result<()> {
    let Arguments { dir, keys, what } = Arguments::parse();
    let large = gets::Large { dir: &dir, keys };
    match what {
        What::Load { store } => large.load(store),
        What::Gets { peer } => large.gets(peer),
        What::Hits => large.hits(),
        What::Scan => large.scan(),
        What::Read { seconds } => large.read(seconds),
        What::Hog { mib, seconds } => {
            costs::hog(mib, seconds);
            Ok(())
        }
        What::Small => costs::small(&dir),
        What::Idle { stores, backends } => costs::idle(&dir, stores, backends),
        What::Tests { threads } => costs::tests(threads),
        What::Command { millpond } => costs::command(&dir, &millpond),
        What::LmdbGet => large.open(gets::Kind::Lmdb)?(&gets::key(1)),
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
