//! `kv load`. It reads all its input before it touches the store, so a bad line changes nothing.

use std::path::Path;

use anyhow::Context;
use millpond::kv::{Durability, Loader, Map};
use millpond::{Backend, Error, ErrorKind};

use super::formats::{Entries, Entry, Reading};
use super::sort::Sorter;
use crate::cli::target::{Target, retry};
use crate::common::lines::open_input;

const SORT_BYTES: usize = 64 << 20;

/// Returns the number of distinct keys.
pub fn run(target: &Target, name: &str, file: &Path, reading: Reading) -> anyhow::Result<u64> {
    let mut entries = read(file, reading).context("nothing was loaded")?;
    let backend = target.create_for(name)?.backend()?;
    let kind = |error: &anyhow::Error| error.downcast_ref().map(Error::kind);
    match put_all(&backend, name, &mut entries) {
        Err(error) if kind(&error) == Some(ErrorKind::NotFound) => {}
        outcome => return outcome,
    }
    match build(&backend, name, &mut entries) {
        // Somebody else made the map meanwhile.
        Err(error) if kind(&error) == Some(ErrorKind::AlreadyExists) => {
            put_all(&backend, name, &mut entries)
        }
        outcome => outcome,
    }
}

fn build(backend: &Backend, name: &str, entries: &mut Sorter) -> anyhow::Result<u64> {
    let mut loader = Loader::new(backend.store(), name)?;
    let mut keys = 0;
    entries.for_each(|key, value| {
        keys += 1;
        Ok(loader.push(key, value)?)
    })?;
    loader.finish()?;
    Ok(keys)
}

fn put_all(backend: &Backend, name: &str, entries: &mut Sorter) -> anyhow::Result<u64> {
    let map = Map::open_existing(backend, name)?.with_durability(Durability::Deferred);
    let mut keys = 0;
    entries.for_each(|key, value| {
        keys += 1;
        Ok(retry(|| map.put(backend, key, value))?)
    })?;
    backend.store().flush()?;
    Ok(keys)
}

fn read(file: &Path, reading: Reading) -> anyhow::Result<Sorter> {
    let mut sorter = Sorter::new(SORT_BYTES);
    for entry in Entries::new(open_input(file)?, reading)? {
        let Entry { key, value } = entry?;
        sorter.push(&key, &value)?;
    }
    Ok(sorter)
}
