//! The extension module, `warpquet._native`. The public classes and their documentation are in Python.

mod capsules;
mod column;
mod errors;
mod process;
mod read;
mod sources;
mod stats;
mod table;
mod tensor;
mod write;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    process::register(module)?;
    read::register(module)?;
    sources::register(module)?;
    table::register(module)?;
    write::register(module)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}
