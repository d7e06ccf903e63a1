//! The workloads, and what one worker does in each.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::engine::{Connection, Engine, KEY_SPACING, Key, Setup, Transfer, key};

const HOT_KEYS: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    /// This many random keys to a read transaction.
    Get(usize),
    GetInView(usize),
    GetMany(usize),
    /// This many entries from a random key.
    Scan(usize),
    ScanAll,
    Overwrite,
    Insert,
    Transfer(Among),
    /// Every key in one transaction, once.
    Rewrite,
}

/// The keys that transfers choose from.
#[derive(Clone, Copy, PartialEq)]
enum Among {
    All,
    /// A few, each in a page of its own.
    HotApart,
    /// A few in one page.
    HotTogether,
}

/// How much of the data a store may keep in its own memory.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    /// The peers are given enough, and millpond finds its own size.
    All,
    /// The kernel's cache may hold the rest. LMDB has no other.
    Tenth,
    /// The rest comes from the device, which only millpond can ask for.
    TenthDirect,
}

pub struct Workload {
    pub name: &'static str,
    operation: Operation,
    pub processes: usize,
    pub durable: bool,
    pub cache: Cache,
}

const fn workload(
    name: &'static str,
    operation: Operation,
    processes: usize,
    durable: bool,
    cache: Cache,
) -> Workload {
    Workload {
        name,
        operation,
        processes,
        durable,
        cache,
    }
}

/// Inserts come last, so that all the others meet the same number of keys.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    workload("tenth-direct-get",      Operation::Get(1),                       2, true,  Cache::TenthDirect),
    workload("tenth-direct-get-many", Operation::GetMany(1000),                2, true,  Cache::TenthDirect),
    workload("lone-direct-get",       Operation::Get(1),                       1, true,  Cache::TenthDirect),
    workload("lone-direct-get-many",  Operation::GetMany(1000),                1, true,  Cache::TenthDirect),
    workload("tenth-direct-scan",     Operation::ScanAll,                      1, true,  Cache::TenthDirect),
    workload("tenth-direct-put",      Operation::Overwrite,                    8, true,  Cache::TenthDirect),
    workload("tenth-get",             Operation::Get(1),                       2, true,  Cache::Tenth),
    workload("get",                   Operation::Get(1),                       2, true,  Cache::All),
    workload("get-1000",              Operation::Get(1000),                    2, true,  Cache::All),
    workload("view-get",              Operation::GetInView(1000),              2, true,  Cache::All),
    workload("get-many",              Operation::GetMany(1000),                2, true,  Cache::All),
    workload("scan-100",              Operation::Scan(100),                    2, true,  Cache::All),
    workload("scan-all",              Operation::ScanAll,                      1, true,  Cache::All),
    workload("deferred-put",          Operation::Overwrite,                    2, false, Cache::All),
    workload("deferred-put-8",        Operation::Overwrite,                    8, false, Cache::All),
    workload("durable-put",           Operation::Overwrite,                    8, true,  Cache::All),
    workload("transfer",              Operation::Transfer(Among::All),         8, true,  Cache::All),
    workload("transfer-hot",          Operation::Transfer(Among::HotApart),    8, true,  Cache::All),
    workload("transfer-hot-page",     Operation::Transfer(Among::HotTogether), 8, true,  Cache::All),
    workload("rewrite",               Operation::Rewrite,                      1, true,  Cache::All),
    workload("durable-insert",        Operation::Insert,                       8, true,  Cache::All),
    workload("deferred-insert",       Operation::Insert,                       2, false, Cache::All),
];

impl Cache {
    pub fn setup(self, keys: u64) -> Setup {
        let data_bytes = keys * 128;
        let cache_bytes = if self == Cache::All {
            (256 << 20) + 2 * data_bytes
        } else {
            data_bytes / 10
        };
        Setup {
            cache_bytes: cache_bytes.max(1 << 20),
            durable: true,
            cache: self,
            is_first: true,
        }
    }
}

impl Workload {
    pub fn suits(&self, engine: Engine) -> bool {
        match engine {
            Engine::Millpond => true,
            Engine::Lmdb => self.cache == Cache::All,
            _ => self.cache != Cache::TenthDirect && (self.durable || engine != Engine::Redb),
        }
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self.operation, Operation::Transfer(_))
    }

    pub fn is_one_transaction(&self) -> bool {
        self.operation == Operation::Rewrite
    }

    /// Runs `measure`, and checks that what it committed is in the store.
    pub fn checking<T>(
        &self,
        store: &mut dyn Connection,
        measure: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if !self.is_transfer() && !self.is_one_transaction() {
            return measure();
        }
        let (before, result, after) = (store.balances()?, measure()?, store.balances()?);
        if self.is_transfer() {
            let total = |balances: &[u64]| balances.iter().copied().fold(0, u64::wrapping_add);
            ensure!(before != after, "the transfers moved nothing");
            ensure!(
                total(&before) == total(&after),
                "the transfers changed the total"
            );
        } else {
            ensure!(
                before.iter().map(|old| !old).eq(after),
                "a value was not rewritten"
            );
        }
        Ok(result)
    }
}

/// Gives a pool that sizes itself the random gets that make it grow, as a scan does not.
pub fn warm(store: &mut dyn Connection, keys: u64) -> Result<()> {
    for _ in 0..keys / 3 {
        store.get(&[key(fastrand::u64(..keys) * KEY_SPACING)])?;
    }
    Ok(())
}

pub struct Driver<'a> {
    operation: Operation,
    store: &'a mut dyn Connection,
    keys: u64,
    rng: Rng,
    batch: Vec<Key>,
}

impl<'a> Driver<'a> {
    pub fn ready(workload: &Workload, store: &'a mut dyn Connection, keys: u64) -> Result<Self> {
        let mut driver = Driver {
            operation: workload.operation,
            store,
            keys,
            rng: Rng::new(),
            batch: Vec::new(),
        };
        let is_put = matches!(workload.operation, Operation::Overwrite | Operation::Insert);
        if !is_put && !workload.is_transfer() && workload.cache == Cache::All {
            // Fills this process's own cache and page tables.
            driver.perform(Operation::ScanAll)?;
        }
        Ok(driver)
    }

    /// What [`Driver::perform`] counts, per second.
    pub fn rate(&mut self, seconds: f64) -> Result<f64> {
        let mut now = Instant::now();
        if self.operation == Operation::Rewrite {
            return Ok(self.perform(self.operation)? as f64 / now.elapsed().as_secs_f64());
        }
        // An untimed stretch first, by the end of which all the workers are running.
        let start = now + Duration::from_secs_f64(seconds / 5.0);
        let end = start + Duration::from_secs_f64(seconds);
        // Reading the clock costs too much to do at every get.
        let stride = if self.operation == Operation::Get(1) {
            32
        } else {
            1
        };
        let mut entries = 0.0;
        while now < end {
            let done = (0..stride).map(|_| self.perform(self.operation));
            let done = done.sum::<Result<u64>>()?;
            // A long operation counts for the part of it that was timed.
            let began = std::mem::replace(&mut now, Instant::now());
            let timed = now.min(end).saturating_duration_since(began.max(start));
            entries += done as f64 * timed.div_duration_f64(now - began);
        }
        Ok(entries / seconds)
    }

    /// Returns the number of entries read or written, or 1 for a transfer.
    fn perform(&mut self, operation: Operation) -> Result<u64> {
        let Driver {
            store,
            keys,
            rng,
            batch,
            ..
        } = self;
        let mut loaded = || rng.u64(..*keys) * KEY_SPACING;
        match operation {
            Operation::Get(count) | Operation::GetInView(count) | Operation::GetMany(count) => {
                batch.clear();
                batch.extend((0..count).map(|_| key(loaded())));
                let found = match operation {
                    Operation::GetInView(_) => store.get_in_view(batch)?,
                    Operation::GetMany(_) => store.get_many(batch)?,
                    _ => store.get(batch)?,
                };
                ensure!(found == count as u64, "a key is missing");
                Ok(found)
            }
            Operation::Scan(limit) => store.scan(&key(loaded()), limit),
            Operation::ScanAll => {
                let count = store.scan(&key(0), usize::MAX)?;
                ensure!(count >= *keys, "a scan found only {count} keys");
                Ok(count)
            }
            Operation::Overwrite | Operation::Insert => {
                let mut number = loaded();
                if operation == Operation::Insert {
                    number += rng.u64(1..KEY_SPACING);
                }
                let mut value = [0; 100];
                rng.fill(&mut value);
                store.put(&key(number), &value).map(|()| 1)
            }
            Operation::Transfer(among) => {
                let (count, step) = match among {
                    Among::All => (*keys, 1),
                    Among::HotApart => (HOT_KEYS, *keys / HOT_KEYS),
                    Among::HotTogether => (HOT_KEYS, 1),
                };
                let one = rng.u64(..count);
                let other = (one + rng.u64(1..count)) % count;
                let keys =
                    [one.min(other), one.max(other)].map(|index| key(index * step * KEY_SPACING));
                let amount = rng.u64(1..100);
                store.transfer(&Transfer { keys, amount }).map(|()| 1)
            }
            Operation::Rewrite => store.rewrite(),
        }
    }
}
