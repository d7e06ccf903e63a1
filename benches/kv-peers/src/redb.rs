//! redb in its mode for several writing processes, which allows no deferred commits.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use redb::{ConcurrencyMode, Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::engine::{
    Connection, Key, Setup, Transfer, Value, allocated_bytes, balance, consume, copy, rewrite,
};

const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("data");

pub struct Redb {
    database: Database,
    file: PathBuf,
}

impl Redb {
    pub fn open(dir: &Path, setup: Setup) -> Result<Redb> {
        let file = dir.join("data.redb");
        let database = Database::builder()
            .set_concurrency_mode(ConcurrencyMode::MultiWriter)
            .set_cache_size(setup.cache_bytes as usize)
            .create(&file)?;
        Ok(Redb { database, file })
    }
}

impl Connection for Redb {
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        for (key, value) in entries {
            table.insert(&key[..], &value[..])?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.load(&mut std::iter::once((*key, *value)))
    }

    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        let read = |key: &Key| {
            anyhow::Ok(copy(
                table.get(&key[..])?.context("a key is missing")?.value(),
            ))
        };
        let mut values = [read(&transfer.keys[0])?, read(&transfer.keys[1])?];
        transfer.apply(&mut values);
        for (key, value) in transfer.keys.iter().zip(&values) {
            table.insert(&key[..], &value[..])?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn rewrite(&mut self) -> Result<u64> {
        // Its iterators do not write, so this one reads the state that the writer starts from.
        let transaction = self.database.begin_write()?;
        let before = self.database.begin_read()?.open_table(TABLE)?;
        let (mut table, mut count) = (transaction.open_table(TABLE)?, 0);
        for entry in before.iter()? {
            let (key, value) = entry?;
            table.insert(key.value(), &rewrite(value.value())[..])?;
            count += 1;
        }
        drop((table, before));
        transaction.commit()?;
        Ok(count)
    }

    fn balances(&mut self) -> Result<Vec<u64>> {
        let table = self.database.begin_read()?.open_table(TABLE)?;
        table
            .iter()?
            .map(|entry| Ok(balance(entry?.1.value())))
            .collect()
    }

    fn get(&mut self, keys: &[Key]) -> Result<u64> {
        let table = self.database.begin_read()?.open_table(TABLE)?;
        keys.iter()
            .map(|key| {
                Ok(table
                    .get(&key[..])?
                    .map_or(0, |value| consume(value.value())))
            })
            .sum()
    }

    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64> {
        let table = self.database.begin_read()?.open_table(TABLE)?;
        table
            .range(&from[..]..)?
            .take(limit)
            .map(|entry| Ok(consume(entry?.1.value())))
            .sum()
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn data_bytes(&mut self) -> Result<u64> {
        allocated_bytes(&self.file)
    }
}
