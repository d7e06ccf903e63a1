//! millpond with its default settings, unless the workload limits its cache.

use std::path::Path;

use anyhow::{Context, Result};
use millpond::kv::{Durability, Loader, Map};
use millpond::{Backend, IoMode, Options, PAGE_SIZE};

use crate::engine::{Connection, Key, Setup, Transfer, Value, balance, consume, copy, rewrite};
use crate::workload::Cache;

const NAME: &str = "data";

pub struct Pond {
    backend: Backend,
    /// `None` until it is loaded.
    map: Option<Map>,
}

impl Pond {
    pub fn open(dir: &Path, setup: Setup) -> Result<Pond> {
        let limited = Options::new().pool_size(setup.cache_bytes);
        let options = match setup.cache {
            Cache::All => Options::new(),
            Cache::Tenth => limited.io(IoMode::Buffered),
            Cache::TenthDirect => limited.io(IoMode::Direct),
        };
        let store = options.open(dir)?;
        let backend = store.backend()?;
        let durability = if setup.durable {
            Durability::Immediate
        } else {
            Durability::Deferred
        };
        let map = Map::open_existing(&backend, NAME)
            .ok()
            .map(|map| map.with_durability(durability));
        Ok(Pond { backend, map })
    }

    fn map(&self) -> Result<&Map> {
        self.map.as_ref().context("the map is not loaded")
    }
}

fn get_each(map: &Map, backend: &Backend, keys: &[Key]) -> Result<u64> {
    keys.iter()
        .map(|key| Ok(map.get_with(backend, key, consume)?.unwrap_or(0)))
        .sum()
}

impl Connection for Pond {
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()> {
        let mut loader = Loader::new(self.backend.store(), NAME)?;
        for (key, value) in entries {
            loader.push(key, value)?;
        }
        self.map = Some(loader.finish()?);
        Ok(())
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        Ok(self.map()?.put(&self.backend, key, value)?)
    }

    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let map = self.map()?;
        self.backend.transaction(|tx| {
            let mut values = [[0; _]; 2];
            for (key, value) in transfer.keys.iter().zip(&mut values) {
                *value = map.get_with(tx, key, copy)?.context("a key is missing")?;
            }
            transfer.apply(&mut values);
            for (key, value) in transfer.keys.iter().zip(values) {
                map.put(tx, key, value)?;
            }
            Ok(())
        })
    }

    fn rewrite(&mut self) -> Result<u64> {
        let map = self.map()?;
        self.backend.transaction(|tx| {
            let (mut scan, mut count) = (map.iter(tx), 0);
            while let Some((key, value)) = scan.next_borrowed()? {
                map.put(tx, key, rewrite(value))?;
                count += 1;
            }
            Ok(count)
        })
    }

    fn balances(&mut self) -> Result<Vec<u64>> {
        let entries = self.map()?.iter(&self.backend);
        entries.map(|entry| Ok(balance(&entry?.1))).collect()
    }

    fn get(&mut self, keys: &[Key]) -> Result<u64> {
        get_each(self.map()?, &self.backend, keys)
    }

    fn get_in_view(&mut self, keys: &[Key]) -> Result<u64> {
        get_each(self.map()?, &*self.backend.view()?, keys)
    }

    fn get_many(&mut self, keys: &[Key]) -> Result<u64> {
        let mut count = 0;
        self.map()?
            .get_many_with(&self.backend, keys, |_, value| count += consume(value))?;
        Ok(count)
    }

    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64> {
        let (mut scan, mut count) = (self.map()?.range(&self.backend, *from..), 0);
        while count < limit as u64
            && let Some((_, value)) = scan.next_borrowed()?
        {
            count += consume(value);
        }
        Ok(count)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.backend.store().flush()?)
    }

    fn data_bytes(&mut self) -> Result<u64> {
        Ok(self.map()?.relation().pages()? * PAGE_SIZE as u64)
    }
}
