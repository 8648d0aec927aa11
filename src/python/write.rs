//! The native side of the writers.

use pyo3::prelude::*;

pub fn register(_module: &Bound<PyModule>) -> PyResult<()> {
    Ok(())
}
