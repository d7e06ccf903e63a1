//! LMDB. Deferred puts use `MDB_NOSYNC` without `MDB_WRITEMAP`: of its modes that skip the sync,
//! only that one can keep the file intact through a crash.

use std::path::Path;

use anyhow::{Context, Result};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags};

use crate::engine::{
    Connection, Key, Setup, Transfer, Value, allocated_bytes, balance, consume, copy, rewrite,
};

pub struct Lmdb {
    env: Env,
    table: Database<'static, Bytes, Bytes>,
}

impl Lmdb {
    pub fn open(dir: &Path, setup: Setup) -> Result<Lmdb> {
        let flags = if setup.durable {
            EnvFlags::empty()
        } else {
            EnvFlags::NO_SYNC
        };
        // SAFETY: only LMDB touches these files, and each process opens them once at a time.
        let env = unsafe {
            EnvOpenOptions::new()
                .map_size(64 << 30)
                .flags(flags)
                .open(dir)
        }?;
        let table = env
            .create_databases_and_commit(env.write_txn()?, |opener, transaction| {
                let table = opener.create_database::<Bytes, Bytes>(transaction, None);
                table.map(CommitOrAbort::<_, ()>::Commit)
            })?
            .unwrap_commit();
        Ok(Lmdb { env, table })
    }
}

impl Connection for Lmdb {
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        for (key, value) in entries {
            self.table
                .put_with_flags(&mut transaction, PutFlags::APPEND, &key, &value)?;
        }
        Ok(transaction.commit()?)
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        self.table.put(&mut transaction, key, value)?;
        Ok(transaction.commit()?)
    }

    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        let mut values = [[0; _]; 2];
        for (key, value) in transfer.keys.iter().zip(&mut values) {
            *value = copy(
                self.table
                    .get(&transaction, key)?
                    .context("a key is missing")?,
            );
        }
        transfer.apply(&mut values);
        for (key, value) in transfer.keys.iter().zip(&values) {
            self.table.put(&mut transaction, key, value)?;
        }
        Ok(transaction.commit()?)
    }

    fn rewrite(&mut self) -> Result<u64> {
        let mut transaction = self.env.write_txn()?;
        let (mut cursor, mut count) = (self.table.iter_mut(&mut transaction)?, 0);
        while let Some((key, value)) = cursor.next().transpose()? {
            let (key, value) = (Key::try_from(key)?, rewrite(value));
            // SAFETY: the key and the value are copies, so nothing borrows from the page.
            unsafe { cursor.put_current(&key, &value) }?;
            count += 1;
        }
        drop(cursor);
        transaction.commit()?;
        Ok(count)
    }

    fn balances(&mut self) -> Result<Vec<u64>> {
        let transaction = self.env.read_txn()?;
        let entries = self.table.iter(&transaction)?;
        entries.map(|entry| Ok(balance(entry?.1))).collect()
    }

    fn get(&mut self, keys: &[Key]) -> Result<u64> {
        let transaction = self.env.read_txn()?;
        keys.iter()
            .map(|key| Ok(self.table.get(&transaction, key)?.map_or(0, consume)))
            .sum()
    }

    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64> {
        let transaction = self.env.read_txn()?;
        let range = (
            std::ops::Bound::Included(&from[..]),
            std::ops::Bound::Unbounded,
        );
        let entries = self.table.range(&transaction, &range)?;
        entries.take(limit).map(|entry| Ok(consume(entry?.1))).sum()
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }

    fn data_bytes(&mut self) -> Result<u64> {
        allocated_bytes(&self.env.path().join("data.mdb"))
    }
}
