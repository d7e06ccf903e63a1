//! What is asked of every store, and the data that all of them get.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

#[cfg(any(feature = "berkeley", feature = "rocksdb"))]
use crate::native::Native;
use crate::workload::Cache;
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
    std::hint::black_box(copy(value));
    1
}

pub fn copy(value: &[u8]) -> Value {
    value.try_into().expect("every value has 100 bytes")
}

/// A value's first eight bytes. Balances wrap around, so any value is an account.
pub fn balance(value: &[u8]) -> u64 {
    u64::from_le_bytes(*value.first_chunk().expect("every value has 100 bytes"))
}

/// The value with every byte changed.
pub fn rewrite(value: &[u8]) -> Value {
    copy(value).map(|byte| !byte)
}

pub struct Transfer {
    /// Distinct and ascending, so that stores which lock as they read do not deadlock.
    pub keys: [Key; 2],
    pub amount: u64,
}

impl Transfer {
    pub fn apply(&self, values: &mut [Value; 2]) {
        for (value, amount) in values
            .iter_mut()
            .zip([self.amount.wrapping_neg(), self.amount])
        {
            let balance = balance(value).wrapping_add(amount);
            value[..8].copy_from_slice(&balance.to_le_bytes());
        }
    }
}

/// `native/peer.h` has its twin.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub cache_bytes: u64,
    /// Whether a put is on disk when it returns.
    pub durable: bool,
    pub cache: Cache,
    /// Whether nobody else has the store open.
    pub is_first: bool,
}

/// One process's connection to a store.
pub trait Connection {
    /// Stores sorted entries in the empty store, durably, in its fastest way.
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()>;

    /// One transaction.
    fn put(&mut self, key: &Key, value: &Value) -> Result<()>;

    /// One serializable transaction of two reads and two writes, run until it commits.
    fn transfer(&mut self, transfer: &Transfer) -> Result<()>;

    /// Passes every value through [`rewrite`], in one transaction. Returns how many there were.
    fn rewrite(&mut self) -> Result<u64>;

    /// Reads the keys in one transaction, where there is such a thing. Returns how many it found.
    fn get(&mut self, keys: &[Key]) -> Result<u64>;

    /// The same as of one moment, which a read transaction gives already.
    fn get_in_view(&mut self, keys: &[Key]) -> Result<u64> {
        self.get(keys)
    }

    /// The same in one call, where there is such a thing.
    fn get_many(&mut self, keys: &[Key]) -> Result<u64> {
        self.get(keys)
    }

    /// Every value's [`balance`], in key order.
    fn balances(&mut self) -> Result<Vec<u64>>;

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
    #[cfg(feature = "berkeley")]
    Berkeley,
    /// RocksDB's transactions that lock
    #[cfg(feature = "rocksdb")]
    Rocksdb,
    /// RocksDB's optimistic transactions
    #[cfg(feature = "rocksdb")]
    RocksdbOcc,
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
            #[cfg(feature = "berkeley")]
            Engine::Berkeley => Box::new(Native::berkeley(&dir, setup)?),
            #[cfg(feature = "rocksdb")]
            Engine::Rocksdb => Box::new(Native::rocksdb(&dir, setup, false)?),
            #[cfg(feature = "rocksdb")]
            Engine::RocksdbOcc => Box::new(Native::rocksdb(&dir, setup, true)?),
        })
    }

    /// Whether only one process can have it open.
    pub fn needs_threads(self) -> bool {
        match self {
            #[cfg(feature = "rocksdb")]
            Engine::Rocksdb | Engine::RocksdbOcc => true,
            _ => false,
        }
    }
}

pub fn allocated_bytes(file: &Path) -> Result<u64> {
    Ok(std::os::unix::fs::MetadataExt::blocks(&file.metadata()?) * 512)
}
