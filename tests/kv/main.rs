//! The key-value map. `MILLPOND_KV_CASES` and `MILLPOND_KV_KILLS` make the runs longer.

#[path = "../common/mod.rs"]
mod common;

mod anomalies;
mod cli;
mod compaction;
mod concurrent;
mod damage;
mod dumps;
mod examples;
mod formats;
mod history;
mod kills;
mod limits;
mod linearizable;
mod model;
mod serializable;
mod space;
mod transactions;
mod visibility;
mod wal_bytes;

use millpond::kv::{Durability, Loader, Map, Report, Scan, Source};
use millpond::{Backend, Options, Store};

use common::Scratch;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// A running store and a backend on it.
struct Pond {
    backend: Backend,
    store: Store,
    scratch: Scratch,
}

impl Pond {
    fn new() -> Pond {
        Pond::with_pool(16 << 20)
    }

    fn with_pool(bytes: u64) -> Pond {
        Pond::open(Options::new().pool_size(bytes))
    }

    /// A small store, with `settings` on top.
    fn with(settings: &str) -> Pond {
        Pond::open(common::pond::small(settings))
    }

    fn open(options: Options) -> Pond {
        let scratch = Scratch::new();
        let store = options.open(scratch.store()).unwrap();
        Pond {
            backend: store.backend().unwrap(),
            store,
            scratch,
        }
    }

    fn map(&self, name: &str) -> Map {
        deferred(&self.backend, name)
    }

    fn load(
        &self,
        name: &str,
        entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Map {
        let mut loader = Loader::new(&self.store, name).unwrap();
        for (key, value) in entries {
            loader.push(key, value).unwrap();
        }
        loader
            .finish()
            .unwrap()
            .with_durability(Durability::Deferred)
    }

    /// Checks the map, which must be sound.
    #[track_caller]
    fn check(&self, map: &Map) -> Report {
        let report = map.check(&self.backend).unwrap();
        assert!(report.damage.is_empty(), "{:?}", report.damage);
        report
    }
}

fn deferred(backend: &Backend, name: &str) -> Map {
    Map::open(backend, name)
        .unwrap()
        .with_durability(Durability::Deferred)
}

#[track_caller]
fn pairs(scan: Scan<'_, impl Source>) -> Pairs {
    scan.collect::<Result<_, _>>().unwrap()
}

/// `number` in `width` digits. Wide keys differ only at their ends, which makes a tall tree.
fn key(number: usize, width: usize) -> Vec<u8> {
    format!("{number:0width$}").into_bytes()
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
