//! LMDB. Deferred puts use `MDB_NOSYNC` without `MDB_WRITEMAP`: of its modes that skip the sync,
//! only that one can keep the file intact through a crash.

use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags};

use crate::engine::{Connection, Key, Setup, Value, allocated_bytes, consume};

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
