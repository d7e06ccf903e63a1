//! Iterators. Their position is a key, so they hold nothing between calls and outlive a fork or a restart.

use std::collections::VecDeque;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::Result;
use crate::data::Range;
use crate::map::Map;

/// Each fetch takes four times the entries of the last, up to these.
const FETCH_ENTRIES_MAX: usize = 1024;
const FETCH_BYTES_MAX: usize = 256 << 10;

type Entries = VecDeque<(Vec<u8>, Vec<u8>)>;

#[pyclass(module = "millpond._native")]
pub struct Scan {
    map: Py<Map>,
    /// The keys that have not been given yet.
    range: Range,
    gives_keys: bool,
    gives_values: bool,
    reverse: bool,
    fetched: Entries,
    /// Whether the last fetch reached the end of the range.
    is_last_fetch: bool,
    is_exhausted: bool,
    fetch_entries: usize,
    /// The transaction's writes as of the last fetch.
    writes: u64,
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
            range,
            gives_keys,
            gives_values,
            reverse,
            fetched: Entries::new(),
            is_last_fetch: false,
            is_exhausted: false,
            fetch_entries: 1,
            writes: 0,
        }
    }

    fn fetch(&mut self, py: Python<'_>) -> Result<()> {
        (self.fetched, self.is_last_fetch) = self.map.get().run(py, |map, via| {
            let mut scan = map.range::<Vec<u8>, _>(via, self.range.bounds());
            if !self.gives_values {
                scan = scan.keys_only();
            }
            let (mut entries, mut bytes) = (Entries::new(), 0);
            while entries.len() < self.fetch_entries && bytes < FETCH_BYTES_MAX {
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
        self.fetch_entries = (4 * self.fetch_entries).min(FETCH_ENTRIES_MAX);
        Ok(())
    }

    fn next_entry(&mut self, py: Python<'_>) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let scope = self.map.get().scope.get();
        scope.check()?;
        if self.is_exhausted {
            return Ok(None);
        }
        if self.writes != scope.writes() {
            self.writes = scope.writes();
            (self.fetched, self.is_last_fetch, self.fetch_entries) = (Entries::new(), false, 1);
        }
        if self.fetched.is_empty() && !self.is_last_fetch {
            // A loop in C, such as that of `list`, looks for no signals by itself.
            py.check_signals()?;
            self.fetch(py)?;
        }
        let entry = self.fetched.pop_front();
        self.is_exhausted = entry.is_none();
        Ok(entry)
    }
}

#[pymethods]
impl Scan {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        let Some((mut key, value)) = self.next_entry(py)? else {
            return Ok(None);
        };
        let item = match (self.gives_keys, self.gives_values) {
            (true, true) => {
                (PyBytes::new(py, &key), PyBytes::new(py, &value)).into_bound_py_any(py)?
            }
            (true, false) => PyBytes::new(py, &key).into_any(),
            (false, _) => PyBytes::new(py, &value).into_any(),
        };
        if self.reverse {
            self.range.stop = Some(key);
        } else {
            key.push(0);
            self.range.start = key;
        }
        Ok(Some(item))
    }
}
