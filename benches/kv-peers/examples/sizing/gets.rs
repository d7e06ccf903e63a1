//! A large map, with keys of 16 bytes and values of 100. Each get is a transaction of its own.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvOpenOptions, PutFlags};
use millpond::kv::{Loader, Map};
use millpond::{Options, PAGE_SIZE, Store};

use crate::{median, mib};

pub const MAP: &str = "data";
const WARMING: Duration = Duration::from_secs(15);
const TURN: Duration = Duration::from_millis(500);
const TURNS: usize = 9;

type Key = [u8; 16];
/// Copies the key's value out, and fails if there is none.
type Get = Box<dyn Fn(&Key) -> Result<()>>;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Millpond,
    Lmdb,
    Sqlite,
}

pub fn key(mut number: u64) -> Key {
    let mut digits = [b'0'; 16];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    digits
}

fn consume(value: &[u8]) {
    black_box(<[u8; 100]>::try_from(value).expect("every value has 100 bytes"));
}

fn lmdb(dir: &Path) -> Result<(Env, Database<'static, Bytes, Bytes>)> {
    // SAFETY: only LMDB touches these files, and this process opens them once at a time.
    let env = unsafe { EnvOpenOptions::new().map_size(64 << 30).open(dir) }?;
    let opened = env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
        (opener.create_database(transaction, None)).map(CommitOrAbort::<_, ()>::Commit)
    })?;
    Ok((env, opened.unwrap_commit()))
}

fn get_from(store: &Store) -> Result<Get> {
    let backend = store.backend()?;
    let map = Map::open_existing(&backend, MAP)?;
    Ok(Box::new(move |key| {
        (map.get_with(&backend, key, consume)?).context("a key is missing")
    }))
}

fn describe(store: &Store) -> Result<String> {
    let io = store.settings().into_iter().find(|it| it.key == "io");
    Ok(format!(
        "pool {:.0} MiB, shared memory {:.0} MiB, {} I/O",
        mib(store.stats().pool_pages * PAGE_SIZE as u64),
        mib(millpond::status(store.path())?.segment_bytes),
        io.context("no such setting")?.value
    ))
}

pub struct Large<'a> {
    pub dir: &'a Path,
    pub keys: u64,
}

impl Large<'_> {
    pub fn path(&self, kind: Kind) -> PathBuf {
        self.dir.join(format!("{kind:?}").to_lowercase())
    }

    pub fn load(&self, kind: Kind) -> Result<()> {
        let (dir, mut rng) = (self.path(kind), fastrand::Rng::with_seed(1));
        std::fs::create_dir_all(&dir)?;
        let mut entries = (0..self.keys).map(|number| {
            let mut value = [0; 100];
            rng.fill(&mut value);
            (key(number), value)
        });
        match kind {
            Kind::Millpond => {
                let mut loader = Loader::new(&Store::open(&dir)?, MAP)?;
                entries.try_for_each(|(key, value)| loader.push(key, value))?;
                loader.finish()?;
                millpond::stop(&dir)?;
            }
            Kind::Lmdb => {
                let (env, table) = lmdb(&dir)?;
                let mut all = env.write_txn()?;
                entries.try_for_each(|(key, value)| {
                    table.put_with_flags(&mut all, PutFlags::APPEND, &key, &value)
                })?;
                all.commit()?;
            }
            Kind::Sqlite => {
                let db = rusqlite::Connection::open(dir.join("db"))?;
                db.execute_batch(
                    "CREATE TABLE data (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID; BEGIN",
                )?;
                let mut insert = db.prepare("INSERT INTO data VALUES (?1, ?2)")?;
                entries.try_for_each(|entry| insert.execute(entry).map(drop))?;
                db.execute_batch("COMMIT")?;
            }
        }
        Ok(())
    }

    pub fn open(&self, kind: Kind) -> Result<Get> {
        Ok(match kind {
            Kind::Millpond => get_from(&Store::open(self.path(kind))?)?,
            Kind::Lmdb => {
                let (env, table) = lmdb(&self.path(kind))?;
                Box::new(move |key| {
                    let reading = env.read_txn()?;
                    (table.get(&reading, key)?.map(consume)).context("a key is missing")
                })
            }
            Kind::Sqlite => {
                let db = rusqlite::Connection::open(self.path(kind).join("db"))?;
                Box::new(move |key| {
                    let mut select = db.prepare_cached("SELECT value FROM data WHERE key = ?1")?;
                    Ok(select.query_row([key], |row| {
                        row.get_ref(0)?.as_blob().map(consume).map_err(Into::into)
                    })?)
                })
            }
        })
    }

    /// Starts the store with nothing to warm its pool from.
    fn open_cold(&self, options: Options) -> Result<Store> {
        let dir = self.path(Kind::Millpond);
        millpond::stop(&dir)?;
        let _ = std::fs::remove_file(dir.join("resident"));
        Ok(options.open(dir)?)
    }

    fn rate(&self, get: &Get, time: Duration) -> Result<f64> {
        let (began, mut rng, mut gets) = (Instant::now(), fastrand::Rng::new(), 0);
        while began.elapsed() < time {
            (0..64).try_for_each(|_| get(&key(rng.u64(..self.keys))))?;
            gets += 64;
        }
        Ok(f64::from(gets) / began.elapsed().as_secs_f64())
    }

    fn turns(&self, ours: &Get, theirs: &Get, their_name: &str) -> Result<()> {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..TURNS {
            rates[0].push(self.rate(ours, TURN)?);
            rates[1].push(self.rate(theirs, TURN)?);
        }
        let [ours, theirs] = rates.map(median);
        println!(
            "gets/s: millpond {ours:.0}, {their_name} {theirs:.0}: {:.2}x",
            ours / theirs
        );
        Ok(())
    }

    pub fn gets(&self, peer: Kind) -> Result<()> {
        let theirs = self.open(peer)?;
        (0..self.keys)
            .step_by(16)
            .try_for_each(|number| theirs(&key(number)))?;
        let store = self.open_cold(Options::new())?;
        let ours = get_from(&store)?;
        self.rate(&ours, WARMING)?;
        self.turns(&ours, &theirs, &format!("{peer:?}"))?;
        println!("{}", describe(&store)?);
        Ok(millpond::stop(store.path())?)
    }

    /// It needs two stores at once, so it has a map of its own.
    pub fn hits(&self) -> Result<()> {
        let scratch = tempfile::tempdir_in(self.dir)?;
        let (mut stores, mut gets) = (Vec::new(), Vec::new());
        let fixed = Options::new().pool_size((self.keys * 160).max(1 << 20));
        for (name, options) in [("auto", Options::new()), ("fixed", fixed)] {
            let dir = &scratch.path().join(name);
            let large = Large { dir, ..*self };
            large.load(Kind::Millpond)?;
            let store = large.open_cold(options)?;
            let (get, misses) = (get_from(&store)?, || {
                store.stats().io.iter().map(|io| io.misses).sum::<u64>()
            });
            let mut before = u64::MAX;
            while std::mem::replace(&mut before, misses()) != before {
                self.rate(&get, TURN)?;
            }
            gets.push(get);
            stores.push(store);
        }
        self.turns(&gets[0], &gets[1], "with a fixed pool")?;
        Ok(stores
            .iter()
            .try_for_each(|store| millpond::stop(store.path()))?)
    }

    pub fn scan(&self) -> Result<()> {
        let store = self.open_cold(Options::new())?;
        let (backend, began) = (store.backend()?, Instant::now());
        println!("before a scan: {}", describe(&store)?);
        let map = Map::open_existing(&backend, MAP)?;
        let (mut scan, mut count) = (map.iter(&backend), 0);
        while scan.next_borrowed()?.is_some() {
            count += 1;
        }
        ensure!(count == self.keys, "the scan found {count} keys");
        println!("after {:.1?}: {}", began.elapsed(), describe(&store)?);
        Ok(millpond::stop(store.path())?)
    }

    pub fn read(&self, seconds: u32) -> Result<()> {
        let store = self.open_cold(Options::new())?;
        let get = get_from(&store)?;
        for second in 1..=seconds {
            let rate = self.rate(&get, Duration::from_secs(1))?;
            println!("{second:3} s: {rate:8.0} gets/s, {}", describe(&store)?);
        }
        ensure!(store.stats().reaped == 0, "a role was killed");
        Ok(millpond::stop(store.path())?)
    }
}
