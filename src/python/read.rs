//! `read_parquet`, and the other calls that open sources.

use std::collections::HashSet;
use std::path::PathBuf;

use arrow_schema::TimeUnit;
use bytes::Bytes;
use pyo3::prelude::*;
use pyo3_arrow::buffer::PyArrowBuffer;

use super::process::destination;
use super::stats::Stats;
use super::table::Table;
use crate::cuda::Device;
use crate::engine::{self, Engine};
use crate::error::{Result, bail};
use crate::scan::{Scan, ScanOptions, SchemaOptions, metadata};
use crate::source::Input;

#[derive(FromPyObject)]
pub enum Source {
    Path(PathBuf),
    Memory(PyArrowBuffer),
}

fn inputs(sources: Vec<Source>) -> Vec<Input> {
    let input = |source| match source {
        Source::Path(path) => Input::Path(path),
        Source::Memory(buffer) => Input::Memory(Bytes::from_owner(buffer)),
    };
    sources.into_iter().map(input).collect()
}

fn engine_named(name: &str) -> Result<Engine> {
    Ok(match name {
        "auto" => Engine::Auto,
        "gpu" => Engine::Gpu,
        "cpu" => Engine::Cpu,
        _ => bail!(Argument, "engine must be \"auto\", \"gpu\" or \"cpu\", not {name:?}"),
    })
}

fn unit_named(name: Option<&str>) -> Result<TimeUnit> {
    Ok(match name.unwrap_or("ns") {
        "s" => TimeUnit::Second,
        "ms" => TimeUnit::Millisecond,
        "us" => TimeUnit::Microsecond,
        "ns" => TimeUnit::Nanosecond,
        other => bail!(Argument, "coerce_int96_timestamp_unit must be \"s\", \"ms\", \"us\" or \"ns\", not {other:?}"),
    })
}

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are those of read_parquet")]
pub fn read(
    py: Python,
    sources: Vec<Source>,
    columns: Option<Vec<String>>,
    row_groups: Option<Vec<Vec<i64>>>,
    device: Option<&str>,
    engine: &str,
    read_dictionary: Vec<String>,
    int96_unit: Option<&str>,
    verify_checksums: bool,
    narrow_limit: u64,
    wave_bytes: Option<u64>,
) -> PyResult<(Table, Stats)> {
    let schema =
        SchemaOptions { read_dictionary: HashSet::from_iter(read_dictionary), int96_unit: unit_named(int96_unit)? };
    let options = ScanOptions { schema, columns, row_groups, verify_checksums, narrow_limit, wave_bytes };
    let (inputs, engine, destination) = (inputs(sources), engine_named(engine)?, destination(device)?);
    let (table, stats) = py.detach(|| engine::read(inputs, &options, engine, destination))?;
    Ok((Table(table), Stats(stats)))
}

/// A value of the schema's metadata, from the footers alone.
#[pyfunction]
pub fn read_metadata(py: Python, sources: Vec<Source>, key: &str) -> PyResult<Option<Vec<u8>>> {
    let schema = SchemaOptions { read_dictionary: HashSet::new(), int96_unit: TimeUnit::Nanosecond };
    let options = ScanOptions {
        schema,
        columns: Some(vec![]),
        row_groups: None,
        verify_checksums: false,
        narrow_limit: 0,
        wave_bytes: None,
    };
    let inputs = inputs(sources);
    Ok(py.detach(|| Scan::new(inputs, &options))?.layout.metadata.get(key).map(|value| metadata::to_bytes(value)))
}

/// Reads the files and uploads their bytes, with nothing decoded. Benchmarks compare with it.
#[pyfunction]
pub fn upload_only(py: Python, sources: Vec<Source>) -> PyResult<()> {
    let inputs = inputs(sources);
    Ok(py.detach(|| crate::read::upload_only(inputs, Device::get(Device::current_ordinal())?))?)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Stats>()?;
    module.add_function(wrap_pyfunction!(read, module)?)?;
    module.add_function(wrap_pyfunction!(read_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(upload_only, module)?)?;
    Ok(())
}
