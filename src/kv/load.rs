//! Building a new map from sorted entries, past the pool and the WAL.

use std::fmt;

use super::chain::{self, Chain, DATA_BYTES, Large};
use super::entries::Entries;
use super::header;
use super::limits::{check_key, check_value};
use super::map::Map;
use super::node::{Entry, Span};
use super::pack::{self, Fill};
use super::tree::{HEADER, ROOT, Tree};
use crate::{Builder, Error, ErrorKind, PAYLOAD_SIZE, Result, Store};

/// Fills a new map from entries in ascending order, much faster than puts and with full leaves.
///
/// It keeps one node per level in memory. The map appears, whole and durable, at
/// [`Loader::finish`]; dropping the loader, or a kill, leaves nothing.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let store = millpond::Store::open(dir.path())?;
/// let mut loader = millpond::kv::Loader::new(&store, "squares")?;
/// for n in 0..1000u32 {
///     loader.push(n.to_be_bytes(), (n * n).to_string())?;
/// }
/// let squares = loader.finish()?;
/// assert_eq!(squares.get(&store.backend()?, 12u32.to_be_bytes())?.unwrap(), b"144");
/// # millpond::stop(dir.path())?;
/// # Ok::<(), millpond::Error>(())
/// ```
#[must_use = "nothing is kept unless it is finished"]
pub struct Loader {
    name: String,
    builder: Builder,
    /// The rightmost node of each level, from the leaves up.
    levels: Vec<Open>,
    /// The first block not yet given out.
    end: u32,
    /// A write failed, so entries are missing.
    broken: bool,
}

#[derive(Default)]
struct Open {
    low: Vec<u8>,
    entries: Entries,
    entry_bytes: usize,
}

impl Open {
    fn span(&self, level: usize) -> Span<'_> {
        Span {
            level: level as u8,
            low: &self.low,
            high: None,
        }
    }

    fn push(&mut self, entry: Entry<'_>) {
        self.entries.push(entry);
        self.entry_bytes += entry.bytes();
    }
}

impl Loader {
    /// Starts a map called `name`. If that name is taken, this or [`Loader::finish`] fails with
    /// [`ErrorKind::AlreadyExists`].
    pub fn new(store: &Store, name: &str) -> Result<Loader> {
        Ok(Loader {
            name: name.to_owned(),
            builder: store.build(name)?,
            levels: vec![Open::default()],
            end: ROOT + 1,
            broken: false,
        })
    }

    /// Adds an entry. One that is too large, or whose key does not sort after the last
    /// ([`ErrorKind::InvalidInput`]), is refused and the loader can go on.
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let (key, value) = (key.as_ref(), value.as_ref());
        self.check_unbroken()?;
        check_key(key)?;
        check_value(value)?;
        if let Some(last) = self.levels[0]
            .entries
            .iter()
            .next_back()
            .filter(|last| last.key >= key)
        {
            let message = format!(
                "key \"{}\" does not sort after \"{}\"; load keys in ascending order, once each",
                key.escape_ascii(),
                last.key.escape_ascii(),
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let added = if chain::pages_for(key, value) == 0 {
            self.add(0, Entry::inline(key, value))
        } else {
            self.write_large(value)
                .and_then(|large| self.add(0, Entry::chained(key, &large.encode())))
        };
        self.broken = added.is_err();
        added
    }

    /// Makes the map durable and gives it its name.
    pub fn finish(mut self) -> Result<Map> {
        self.check_unbroken()?;
        for level in 0.. {
            let open = std::mem::take(&mut self.levels[level]);
            let entries: Vec<_> = open.entries.iter().collect();
            if level + 1 == self.levels.len() {
                self.builder
                    .write(ROOT, &pack::build(open.span(level), &entries))?;
                break;
            }
            self.close(open.span(level), &entries)?;
        }
        self.builder.write(HEADER, &header::build(self.end))?;
        Ok(Map::new(Tree::new(self.builder.publish()?, ROOT)))
    }

    fn check_unbroken(&self) -> Result<()> {
        if self.broken {
            let message = format!(
                "an earlier write to map {:?} failed; load it again",
                self.name
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn add(&mut self, level: usize, entry: Entry<'_>) -> Result<()> {
        if level == self.levels.len() {
            self.levels.push(Open::default());
        }
        let open = &mut self.levels[level];
        open.push(entry);
        if pack::overhead(open.span(level)) + open.entry_bytes <= PAYLOAD_SIZE {
            return Ok(());
        }
        let full = std::mem::take(open);
        let entries: Vec<_> = full.entries.iter().collect();
        let [left, right] = pack::split(full.span(level), &entries, Fill::Left)
            .expect("a node and one more entry fit in two nodes");
        open.low = right.span.low.to_vec();
        right.entries.iter().for_each(|&entry| open.push(entry));
        self.close(left.span, left.entries)
    }

    /// Writes a node and enters it in its parent.
    fn close(&mut self, span: Span<'_>, entries: &[Entry<'_>]) -> Result<()> {
        let number = self.append(&pack::build(span, entries))?;
        self.add(
            usize::from(span.level) + 1,
            Entry::inline(span.low, &number.to_le_bytes()),
        )
    }

    fn write_large(&mut self, value: &[u8]) -> Result<Large> {
        let mut chain = Chain::default();
        for data in value.chunks(DATA_BYTES) {
            let link = chain::link(self.end.wrapping_add(1));
            chain = chain.then(Chain::single(self.append(&[&link, data].concat())?));
        }
        Ok(Large {
            chain,
            len: value.len(),
        })
    }

    fn append(&mut self, payload: &[u8]) -> Result<u32> {
        let number = self.end;
        self.end = number
            .checked_add(1)
            .ok_or_else(|| header::full(&self.name))?;
        self.builder.write(number, payload)?;
        Ok(number)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Loader")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
