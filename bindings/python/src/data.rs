//! Keys, values and ranges as Python gives them.

use std::borrow::Cow;
use std::ops::Bound as Edge;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView, PyString};

/// An object's bytes. Those that another thread could change are copied.
#[inline]
pub fn bytes<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_str()?.as_bytes().into())
    } else if let Ok(array) = object.cast::<PyByteArray>() {
        Ok(array.to_vec().into())
    } else if object.is_instance_of::<PyMemoryView>() {
        Ok(bytes(&object.call_method0("tobytes")?)?.into_owned().into())
    } else {
        Err(PyTypeError::new_err(format!(
            "keys and values are bytes, bytearray, memoryview or str, not {}",
            object.get_type().name()?
        )))
    }
}

pub type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

pub fn optional_bytes<'a>(object: Optional<'a, '_>) -> PyResult<Option<Cow<'a, [u8]>>> {
    object.map(bytes).transpose()
}

/// The keys from `start` up to but not including `stop`.
#[derive(Clone, PartialEq)]
pub struct Range {
    pub start: Vec<u8>,
    pub stop: Option<Vec<u8>>,
}

impl Range {
    /// The keys that meet all three conditions.
    pub fn new(
        prefix: Optional<'_, '_>,
        start: Optional<'_, '_>,
        stop: Optional<'_, '_>,
    ) -> PyResult<Range> {
        let prefix = optional_bytes(prefix)?.unwrap_or_default();
        let past_prefix = (prefix.iter().rposition(|&byte| byte < u8::MAX))
            .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        let stop = optional_bytes(stop)?.map(Cow::into_owned);
        Ok(Range {
            start: optional_bytes(start)?
                .unwrap_or_default()
                .max(prefix)
                .into(),
            stop: stop.into_iter().chain(past_prefix).min(),
        })
    }

    pub fn bounds(&self) -> (Edge<&Vec<u8>>, Edge<&Vec<u8>>) {
        let stop = self.stop.as_ref().map_or(Edge::Unbounded, Edge::Excluded);
        (Edge::Included(&self.start), stop)
    }
}
