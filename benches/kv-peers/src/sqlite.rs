//! SQLite in WAL mode, with a clustered table, prepared statements and, where the data may all be
//! cached, memory-mapped reads. `synchronous` is `FULL`, or `NORMAL` for deferred puts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rusqlite::functions::FunctionFlags;
use rusqlite::{OptionalExtension, Row};

use crate::engine::{
    Connection, Key, Setup, Transfer, Value, allocated_bytes, balance, consume, copy, rewrite,
};

const PUT: &str = "INSERT INTO data VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
const GET: &str = "SELECT value FROM data WHERE key = ?1";

pub struct Sqlite {
    connection: rusqlite::Connection,
    file: PathBuf,
}

impl Sqlite {
    pub fn open(dir: &Path, setup: Setup) -> Result<Sqlite> {
        let file = dir.join("data.db");
        let connection = rusqlite::Connection::open(&file)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(
            None,
            "synchronous",
            if setup.durable { "FULL" } else { "NORMAL" },
        )?;
        connection.pragma_update(None, "cache_size", -(setup.cache_bytes as i64 >> 10))?;
        connection.pragma_update(None, "mmap_size", setup.cache_bytes as i64)?;
        connection.create_scalar_function("rewrite", 1, FunctionFlags::default(), |call| {
            Ok(rewrite(call.get_raw(0).as_blob()?))
        })?;
        Ok(Sqlite { connection, file })
    }

    fn run(&self, statement: &str) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute([])?;
        Ok(())
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<u64> {
    Ok(consume(row.get_ref(0)?.as_blob()?))
}

impl Connection for Sqlite {
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()> {
        self.run("CREATE TABLE data (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")?;
        self.run("BEGIN")?;
        for (key, value) in entries {
            self.put(&key, &value)?;
        }
        self.run("COMMIT")?;
        self.sync()
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.connection
            .prepare_cached(PUT)?
            .execute((&key[..], &value[..]))?;
        Ok(())
    }

    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        self.run("BEGIN IMMEDIATE")?;
        let mut values = [[0; _]; 2];
        for (key, value) in transfer.keys.iter().zip(&mut values) {
            let mut select = self.connection.prepare_cached(GET)?;
            *value = select.query_row([&key[..]], |row| Ok(copy(row.get_ref(0)?.as_blob()?)))?;
        }
        transfer.apply(&mut values);
        for (key, value) in transfer.keys.iter().zip(&values) {
            self.put(key, value)?;
        }
        self.run("COMMIT")
    }

    fn rewrite(&mut self) -> Result<u64> {
        let statement = "UPDATE data SET value = rewrite(value)";
        Ok(self.connection.execute(statement, [])? as u64)
    }

    fn balances(&mut self) -> Result<Vec<u64>> {
        let mut select = self
            .connection
            .prepare("SELECT value FROM data ORDER BY key")?;
        let balances = select.query_map([], |row| Ok(balance(row.get_ref(0)?.as_blob()?)))?;
        Ok(balances.collect::<Result<_, _>>()?)
    }

    fn get(&mut self, keys: &[Key]) -> Result<u64> {
        let several = keys.len() > 1;
        if several {
            self.run("BEGIN")?;
        }
        let mut select = self.connection.prepare_cached(GET)?;
        let mut found = 0;
        for key in keys {
            found += select.query_row([&key[..]], read).optional()?.unwrap_or(0);
        }
        if several {
            self.run("COMMIT")?;
        }
        Ok(found)
    }

    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64> {
        let mut select = self
            .connection
            .prepare_cached("SELECT value FROM data WHERE key >= ?1 ORDER BY key")?;
        Ok(select
            .query_map([&from[..]], read)?
            .take(limit)
            .sum::<Result<_, _>>()?)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self
            .connection
            .pragma_update(None, "wal_checkpoint", "FULL")?)
    }

    fn data_bytes(&mut self) -> Result<u64> {
        allocated_bytes(&self.file)
    }
}
