//! The calls on a map that go straight to the library.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use millpond::ErrorKind;
use millpond::kv::{self, Batch};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::{Fault, Result, call};
use crate::connection::{Link, under_gil};
use crate::data::{Optional, Range, bytes, optional_bytes};
use crate::scan::Scan;
use crate::scope::{Scope, Via, durability};

#[pyclass(frozen, subclass, mapping, module = "millpond._native")]
pub struct Map {
    pub scope: Py<Scope>,
    /// The name by which it was opened.
    #[pyo3(get)]
    name: String,
    /// Whether a write through it, outside a transaction, is on disk when it returns.
    #[pyo3(get)]
    durable: bool,
    handle: Handle,
}

enum Handle {
    /// A view or transaction never outlives the opening of the store that it came from.
    Fixed(kv::Map),
    /// With the serial of its link. It is looked up again when either has gone stale.
    Renewable(Mutex<Option<(u64, Arc<kv::Map>)>>),
}

fn open(via: Via<'_>, name: &str, create: bool, durable: bool) -> millpond::Result<kv::Map> {
    let map = match create {
        true => kv::Map::open(via, name),
        false => kv::Map::open_existing(via, name),
    };
    Ok(map?.with_durability(durability(durable)))
}

impl Map {
    #[inline]
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&kv::Map, Via<'_>) -> millpond::Result<T> + Sync,
    ) -> Result<T> {
        let scope = self.scope.get();
        let known = match &self.handle {
            Handle::Fixed(map) => return scope.run(py, |via| work(map, via)),
            Handle::Renewable(known) => known,
        };
        let is_stale = |fault: &Fault| {
            (fault.library()).is_some_and(|error| {
                error.kind() == ErrorKind::StaleHandle
                    && error.outcome() == millpond::Outcome::NotApplied
            })
        };
        scope.connection.with_link(py, |link| {
            loop {
                let current = under_gil(py, known).clone();
                let map = match current {
                    Some((serial, map)) if serial == link.serial => map,
                    _ => self.look_up(py, link)?,
                };
                match call(py, || Ok(work(&map, Via::Store(&link.store))?)) {
                    // It was dropped. Another may have its name by now.
                    Err(fault) if is_stale(&fault) => *under_gil(py, known) = None,
                    result => return result,
                }
                py.check_signals()?;
            }
        })
    }

    #[cold]
    fn look_up(&self, py: Python<'_>, link: &Link) -> Result<Arc<kv::Map>> {
        let map = Arc::new(call(py, || {
            Ok(open(
                Via::Store(&link.store),
                &self.name,
                false,
                self.durable,
            )?)
        })?);
        if let Handle::Renewable(known) = &self.handle {
            *under_gil(py, known) = Some((link.serial, Arc::clone(&map)));
        }
        Ok(map)
    }

    #[inline]
    fn write<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Fn(&kv::Map, Via<'_>) -> millpond::Result<T> + Sync,
    ) -> Result<T> {
        self.scope.get().note_write()?;
        self.run(py, work)
    }

    #[inline]
    fn find<'py>(&self, key: &Bound<'py, PyAny>) -> Result<Option<Bound<'py, PyAny>>> {
        let (py, key) = (key.py(), bytes(key)?);
        let value = self.run(py, |map, via| map.get(via, &key))?;
        Ok(value.map(|value| PyBytes::new(py, &value).into_any()))
    }
}

fn missing(key: &Bound<'_, PyAny>) -> Fault {
    PyKeyError::new_err(key.clone().unbind()).into()
}

#[pymethods]
impl Map {
    #[new]
    fn new(
        py: Python<'_>,
        scope: Py<Scope>,
        name: String,
        create: bool,
        durable: bool,
    ) -> Result<Map> {
        let Scope {
            connection,
            session,
            ..
        } = scope.get();
        connection.expect_writes(durable);
        let handle = if session.is_some() {
            Handle::Fixed(
                scope
                    .get()
                    .run(py, |via| open(via, &name, create, durable))?,
            )
        } else {
            connection.with_link(py, |link| {
                let map = call(py, || {
                    Ok(open(Via::Store(&link.store), &name, create, durable)?)
                })?;
                Ok(Handle::Renewable(Mutex::new(Some((
                    link.serial,
                    Arc::new(map),
                )))))
            })?
        };
        Ok(Map {
            scope,
            name,
            durable,
            handle,
        })
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        self.find(key)?.ok_or_else(|| missing(key))
    }

    fn __setitem__(
        &self,
        py: Python<'_>,
        key: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let (key, value) = (bytes(key)?, bytes(value)?);
        self.write(py, |map, via| map.put(via, &key, &value))
    }

    fn __delitem__(&self, py: Python<'_>, key: &Bound<'_, PyAny>) -> Result<()> {
        let key_bytes = bytes(key)?;
        let was_there = self.write(py, |map, via| map.delete(via, &key_bytes))?;
        was_there.then_some(()).ok_or_else(|| missing(key))
    }

    fn __contains__(&self, py: Python<'_>, key: &Bound<'_, PyAny>) -> Result<bool> {
        let key = bytes(key)?;
        Ok(self
            .run(py, |map, via| map.get_with(via, &key, |_| ()))?
            .is_some())
    }

    fn __len__(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.run(py, |map, via| map.len(via))? as usize)
    }

    /// The key's value, or `default` if it has none.
    #[pyo3(signature = (key, default=None))]
    fn get<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        default: Option<Bound<'py, PyAny>>,
    ) -> Result<Option<Bound<'py, PyAny>>> {
        Ok(self.find(key)?.or(default))
    }

    fn _get_many<'py>(
        &self,
        py: Python<'py>,
        keys: Vec<Bound<'py, PyAny>>,
    ) -> Result<Vec<Option<Bound<'py, PyBytes>>>> {
        let keys = keys.iter().map(bytes).collect::<PyResult<Vec<_>>>()?;
        let values = self.run(py, |map, via| map.get_many(via, &keys))?;
        Ok(values
            .into_iter()
            .map(|value| Some(PyBytes::new(py, &value?)))
            .collect())
    }

    /// Sets the key to `new` if its value is `expected`, and says whether it was. `None` is an absent key.
    fn compare_and_swap(
        &self,
        py: Python<'_>,
        key: &Bound<'_, PyAny>,
        expected: Optional<'_, '_>,
        new: Optional<'_, '_>,
    ) -> Result<bool> {
        let (key, expected, new) = (bytes(key)?, optional_bytes(expected)?, optional_bytes(new)?);
        self.write(py, |map, via| {
            map.compare_and_swap(via, &key, expected.as_deref(), new.as_deref())
        })
    }

    /// Removes every entry at once, and gives the space back.
    fn clear(&self, py: Python<'_>) -> Result<()> {
        self.write(py, |map, via| map.clear(via))
    }

    /// Removes, all at once, the entries that `items` would give. Returns how many there were.
    #[pyo3(signature = (*, prefix=None, start=None, stop=None))]
    fn delete_range(
        &self,
        py: Python<'_>,
        prefix: Optional<'_, '_>,
        start: Optional<'_, '_>,
        stop: Optional<'_, '_>,
    ) -> Result<u64> {
        let range = Range::new(prefix, start, stop)?;
        self.write(py, |map, via| {
            map.delete_range::<Vec<u8>>(via, range.bounds())
        })
    }

    /// Gives the space of deleted entries back to the file system, while others read and write.
    fn compact(&self, py: Python<'_>) -> Result<()> {
        self.write(py, |map, via| map.compact(via))
    }

    /// Reads and checks the whole map, and counts its keys and pages.
    fn stats(&self, py: Python<'_>) -> Result<BTreeMap<&'static str, u64>> {
        let mut report = self.run(py, |map, via| map.check(via))?;
        if let Some(damage) = report.damage.drain(..).next() {
            return Err(damage.into());
        }
        Ok(BTreeMap::from([
            ("keys", report.keys),
            ("depth", report.depth.into()),
            ("leaf_pages", report.leaf_pages),
            ("inner_pages", report.inner_pages),
            ("value_pages", report.value_pages),
            ("free_pages", report.free_pages),
            ("pending_pages", report.pending_pages),
        ]))
    }

    fn _put_many(
        &self,
        py: Python<'_>,
        entries: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)>,
    ) -> Result<()> {
        let entries = entries
            .iter()
            .map(|(key, value)| Ok((bytes(key)?, bytes(value)?)));
        let entries = entries.collect::<PyResult<Vec<_>>>()?;
        self.write(py, |map, via| {
            let mut batch = Batch::new().with_durability(durability(self.durable));
            for (key, value) in &entries {
                batch.put(map, key, value);
            }
            batch.commit(via).map(drop)
        })
    }

    #[pyo3(signature = (keys, values, *, prefix=None, start=None, stop=None, reverse=false))]
    fn _scan(
        this: Py<Self>,
        keys: bool,
        values: bool,
        prefix: Optional<'_, '_>,
        start: Optional<'_, '_>,
        stop: Optional<'_, '_>,
        reverse: bool,
    ) -> Result<Scan> {
        this.get().scope.get().check()?;
        Ok(Scan::new(
            this,
            Range::new(prefix, start, stop)?,
            keys,
            values,
            reverse,
        ))
    }
}
