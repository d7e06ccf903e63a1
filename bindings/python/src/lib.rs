//! The extension module of the Python package. `python/millpond` builds the public classes on it.
//!
//! A process can fork while its other threads are anywhere but in Python. So every mutex here is
//! taken only for a moment under the GIL, except that of [`confined::Confined`], which a child never touches.
//!
//! No Python code runs above Rust's frames, except the main thread's signal handlers. An interpreter that is
//! exiting ends its daemon threads with `pthread_exit`, which aborts the process if it unwinds through Rust.

mod archive;
mod attempts;
mod call;
mod confined;
mod connection;
mod data;
mod lock;
mod map;
mod scan;
mod scope;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        archive::restore, attempts::Attempts, connection::stop, lock::Hold, map::Map, scope::Scope,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::confined::count_forks()?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("MAX_KEY_BYTES", millpond::kv::MAX_KEY_BYTES)?;
        module.add("MAX_VALUE_BYTES", millpond::kv::MAX_VALUE_BYTES)
    }
}
