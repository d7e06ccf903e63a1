//! Iterators. Their position is a key, so they hold nothing between calls and outlive a fork or a restart.

use std::collections::VecDeque;
use std::sync::Mutex;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::Result;
use crate::connection::under_gil;
use crate::data::Range;
use crate::map::Map;

/// Each fetch takes four times the entries of the last, up to these.
const FETCH_ENTRIES_MAX: usize = 1024;
const FETCH_BYTES_MAX: usize = 256 << 10;

type Entry = (Vec<u8>, Vec<u8>);

#[pyclass(frozen, module = "millpond._native")]
pub struct Scan {
    map: Py<Map>,
    gives_keys: bool,
    gives_values: bool,
    reverse: bool,
    /// It is not held during a fetch, so threads can share an iterator, and a fork finds it free.
    position: Mutex<Position>,
}

struct Position {
    /// The keys that have not been given yet.
    range: Range,
    fetched: Fetched,
    is_exhausted: bool,
}

/// The first entries of a position's range.
#[derive(Default)]
struct Fetched {
    entries: VecDeque<Entry>,
    /// How many were asked for.
    wanted: usize,
    reaches_end: bool,
    /// The transaction's writes before the fetch.
    writes: u64,
}

impl Position {
    fn advance(&mut self, reverse: bool) -> Option<Entry> {
        let entry = self.fetched.entries.pop_front();
        match &entry {
            None => self.is_exhausted = true,
            Some((key, _)) if reverse => self.range.stop.get_or_insert_default().clone_from(key),
            Some((key, _)) => {
                self.range.start.clone_from(key);
                self.range.start.push(0);
            }
        }
        entry
    }
}

impl Scan {
    pub fn new(
        map: Py<Map>,
        range: Range,
        gives_keys: bool,
        gives_values: bool,
        reverse: bool,
    ) -> Scan {
        Scan {
            map,
            gives_keys,
            gives_values,
            reverse,
            position: Mutex::new(Position {
                range,
                fetched: Fetched::default(),
                is_exhausted: false,
            }),
        }
    }

    fn fetch(&self, py: Python<'_>, range: &Range, wanted: usize) -> Result<Fetched> {
        let writes = self.map.get().scope.get().writes();
        let (entries, reaches_end) = self.map.get().run(py, |map, via| {
            let mut scan = map.range::<Vec<u8>, _>(via, range.bounds());
            if !self.gives_values {
                scan = scan.keys_only();
            }
            let (mut entries, mut bytes) = (VecDeque::new(), 0);
            while entries.len() < wanted && bytes < FETCH_BYTES_MAX {
                let next = if self.reverse {
                    scan.next_back()
                } else {
                    scan.next()
                };
                let Some((key, value)) = next.transpose()? else {
                    return Ok((entries, true));
                };
                bytes += key.len() + value.len();
                entries.push_back((key, value));
            }
            Ok((entries, false))
        })?;
        Ok(Fetched {
            entries,
            wanted,
            reaches_end,
            writes,
        })
    }

    fn next_entry(&self, py: Python<'_>) -> Result<Option<Entry>> {
        let scope = self.map.get().scope.get();
        loop {
            scope.check()?;
            let mut position = under_gil(py, &self.position);
            if position.is_exhausted {
                return Ok(None);
            }
            if position.fetched.writes != scope.writes() {
                position.fetched = Fetched::default();
            }
            if !position.fetched.entries.is_empty() || position.fetched.reaches_end {
                return Ok(position.advance(self.reverse));
            }
            let range = position.range.clone();
            let wanted = (4 * position.fetched.wanted).clamp(1, FETCH_ENTRIES_MAX);
            drop(position);
            // A loop in C, such as that of `list`, looks for no signals by itself.
            py.check_signals()?;
            let fetched = self.fetch(py, &range, wanted)?;
            let mut position = under_gil(py, &self.position);
            // Another thread may have moved on meanwhile.
            if position.range == range && !position.is_exhausted {
                position.fetched = fetched;
                return Ok(position.advance(self.reverse));
            }
        }
    }
}

#[pymethods]
impl Scan {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        let Some((key, value)) = self.next_entry(py)? else {
            return Ok(None);
        };
        Ok(Some(match (self.gives_keys, self.gives_values) {
            (true, true) => {
                (PyBytes::new(py, &key), PyBytes::new(py, &value)).into_bound_py_any(py)?
            }
            (true, false) => PyBytes::new(py, &key).into_any(),
            (false, _) => PyBytes::new(py, &value).into_any(),
        }))
    }
}
