//! What is asked of every store, and the data that all of them get.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::{lmdb, pond, redb, sqlite};

pub type Key = [u8; 16];
pub type Value = [u8; 100];

/// Loaded keys are this far apart, which leaves room for new ones.
pub const KEY_SPACING: u64 = 1000;

/// Sixteen decimal digits.
pub fn key(mut number: u64) -> Key {
    let mut key = [0; 16];
    for digit in key.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    key
}

/// The sorted entries that every store starts with.
pub fn entries(keys: u64) -> impl Iterator<Item = (Key, Value)> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..keys).map(move |index| {
        let mut value = [0; 100];
        rng.fill(&mut value);
        (key(index * KEY_SPACING), value)
    })
}

/// Copies a value out, as every read must, and counts it.
pub fn consume(value: &[u8]) -> u64 {
    std::hint::black_box(Value::try_from(value).expect("every value has 100 bytes"));
    1
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub cache_bytes: u64,
    /// Whether a put is on disk when it returns.
    pub durable: bool,
    /// Whether millpond bypasses the kernel's cache. The others cannot.
    pub direct: bool,
}

/// One process's connection to a store.
pub trait Connection {
    /// Stores sorted entries in the empty store, durably, in its fastest way.
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()>;

    /// One transaction.
    fn put(&mut self, key: &Key, value: &Value) -> Result<()>;

    /// Reads the keys in one transaction, where there is such a thing. Returns how many it found.
    fn get(&mut self, keys: &[Key]) -> Result<u64>;

    /// Reads up to `limit` entries. Returns how many there were.
    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64>;

    /// Makes all puts durable, so that none is written during another store's turn.
    fn sync(&mut self) -> Result<()>;

    /// The space that the data takes on disk, without any log.
    fn data_bytes(&mut self) -> Result<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Engine {
    Millpond,
    Lmdb,
    Sqlite,
    Redb,
}

impl Engine {
    pub fn open(self, dir: &Path, setup: Setup) -> Result<Box<dyn Connection>> {
        let dir = dir.join(crate::name(self));
        std::fs::create_dir_all(&dir)?;
        Ok(match self {
            Engine::Millpond => Box::new(pond::Pond::open(&dir, setup)?),
            Engine::Lmdb => Box::new(lmdb::Lmdb::open(&dir, setup)?),
            Engine::Sqlite => Box::new(sqlite::Sqlite::open(&dir, setup)?),
            Engine::Redb => Box::new(redb::Redb::open(&dir, setup)?),
        })
    }
}

pub fn allocated_bytes(file: &Path) -> Result<u64> {
    Ok(std::os::unix::fs::MetadataExt::blocks(&file.metadata()?) * 512)
}
