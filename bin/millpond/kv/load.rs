//! `kv load`. It reads all its input before it touches the store, so a bad line changes nothing.

use std::path::Path;

use anyhow::Context;
use millpond::kv::{Durability, Loader, MAX_KEY_BYTES, MAX_VALUE_BYTES, Map};
use millpond::{Backend, ErrorKind};

use super::sort::Sorter;
use super::{check_sizes, text};
use crate::common::{Lines, open_input};
use crate::target::{Target, retry};

const SORT_BYTES: usize = 64 << 20;
/// The largest entry with every byte escaped, and its tab.
const LINE_BYTES_MAX: usize = 4 * (MAX_KEY_BYTES + MAX_VALUE_BYTES) + 1;

/// Returns the number of distinct keys.
pub fn run(target: &Target, name: &str, file: &Path) -> anyhow::Result<u64> {
    let entries = read(file)?;
    let backend = target.create_for(name)?.backend()?;
    let mut sink = match Map::open_existing(&backend, name) {
        Ok(map) => Sink::Existing(map.with_durability(Durability::Deferred)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Sink::New(Box::new(Loader::new(backend.store(), name)?))
        }
        Err(error) => return Err(error.into()),
    };
    let mut keys = 0;
    entries.drain(|key, value| {
        keys += 1;
        Ok(sink.put(&backend, key, value)?)
    })?;
    sink.finish(&backend)?;
    Ok(keys)
}

fn read(file: &Path) -> anyhow::Result<Sorter> {
    let mut lines = Lines::new(open_input(file)?, LINE_BYTES_MAX);
    let mut entries = Sorter::new(SORT_BYTES);
    let (mut key, mut value) = (Vec::new(), Vec::new());
    while let Some(line) = lines.next_line()? {
        if text::is_blank(line.bytes) {
            continue;
        }
        (text::parse_line(line.bytes, &mut key, &mut value))
            .and_then(|()| check_sizes(&key, &value))
            .with_context(|| format!("cannot read line {}, so nothing was loaded", line.number))?;
        entries.push(&key, &value)?;
    }
    Ok(entries)
}

enum Sink {
    New(Box<Loader>),
    Existing(Map),
}

impl Sink {
    fn put(&mut self, backend: &Backend, key: &[u8], value: &[u8]) -> millpond::Result<()> {
        match self {
            Sink::New(loader) => loader.push(key, value),
            Sink::Existing(map) => retry(|| map.put(backend, key, value)),
        }
    }

    fn finish(self, backend: &Backend) -> millpond::Result<()> {
        match self {
            Sink::New(loader) => loader.finish().map(drop),
            Sink::Existing(_) => backend.store().flush(),
        }
    }
}
