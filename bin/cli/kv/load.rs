//! `kv load`. It reads all its input before it touches the store, and then loads it in one
//! step, so neither a bad line nor a kill changes anything.

use std::path::Path;

use anyhow::Context;
use millpond::kv::{Loader, Map};
use millpond::{Error, ErrorKind, Store};

use super::formats::{Entries, Entry, Reading};
use super::sort::Sorter;
use crate::cli::target::Target;
use crate::common::lines::open_input;

const SORT_BYTES: usize = 64 << 20;

/// Returns the number of distinct keys.
pub fn run(target: &Target, name: &str, file: &Path, reading: Reading) -> anyhow::Result<u64> {
    let mut entries = read(file, reading).context("nothing was loaded")?;
    let store = target.create_for(name)?;
    let kind = |error: &anyhow::Error| error.downcast_ref().map(Error::kind);
    match build(&store, name, &mut entries) {
        Err(error) if kind(&error) == Some(ErrorKind::AlreadyExists) => {
            put_all(&store, name, &mut entries)
        }
        outcome => outcome,
    }
}

fn build(store: &Store, name: &str, entries: &mut Sorter) -> anyhow::Result<u64> {
    let mut loader = Loader::new(store, name)?;
    let mut keys = 0;
    entries.for_each(|key, value| {
        keys += 1;
        Ok(loader.push(key, value)?)
    })?;
    loader.finish()?;
    Ok(keys)
}

fn put_all(store: &Store, name: &str, entries: &mut Sorter) -> anyhow::Result<u64> {
    store.transaction(|tx| {
        let (map, mut keys) = (Map::open(tx, name)?, 0);
        entries.for_each(|key, value| {
            keys += 1;
            Ok(map.put(tx, key, value)?)
        })?;
        Ok(keys)
    })
}

fn read(file: &Path, reading: Reading) -> anyhow::Result<Sorter> {
    let mut sorter = Sorter::new(SORT_BYTES);
    for entry in Entries::new(open_input(file)?, reading)? {
        let Entry { key, value } = entry?;
        sorter.push(&key, &value)?;
    }
    Ok(sorter)
}
