//! `read_parquet`, and what it reports.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use arrow_schema::TimeUnit;
use bytes::Bytes;
use pyo3::prelude::*;
use pyo3_arrow::buffer::PyArrowBuffer;

use super::process::destination;
use super::table::Table;
use crate::cuda::Device;
use crate::engine::{self, Engine};
use crate::error::{Result, bail};
use crate::scan::{Scan, ScanOptions, SchemaOptions, metadata};
use crate::source::Input;

/// What a read cost. The fields from `pages` on are diagnostics, whose values may change between releases.
#[pyclass(frozen, get_all, module = "warpquet")]
pub struct Stats {
    engine: &'static str,
    bytes_read: u64,
    row_groups_read: usize,
    peak_device_bytes: u64,
    milliseconds: f64,
    pages: u64,
    waves: u64,
    host_decompressed_pages: u64,
    kernel_launches: u64,
    host_waits: u64,
}

#[pymethods]
impl Stats {
    fn __repr__(&self) -> String {
        let Self { engine, bytes_read, row_groups_read, peak_device_bytes, milliseconds, pages, waves, .. } = self;
        let Self { host_decompressed_pages, kernel_launches, host_waits, .. } = self;
        format!(
            "Stats(engine={engine:?}, bytes_read={bytes_read}, row_groups_read={row_groups_read}, \
             peak_device_bytes={peak_device_bytes}, milliseconds={milliseconds:.3}, pages={pages}, waves={waves}, \
             host_decompressed_pages={host_decompressed_pages}, kernel_launches={kernel_launches}, \
             host_waits={host_waits})"
        )
    }
}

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
    let engine::Stats { engine, bytes_read, row_groups_read, peak_device_bytes, milliseconds, pages, waves, .. } =
        stats;
    let engine::Stats { host_decompressed_pages, kernel_launches, host_waits, .. } = stats;
    let stats = Stats {
        engine,
        bytes_read,
        row_groups_read,
        peak_device_bytes,
        milliseconds,
        pages,
        waves,
        host_decompressed_pages,
        kernel_launches,
        host_waits,
    };
    Ok((Table(table), stats))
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

/// Milliseconds to read the files and upload their bytes, with nothing decoded. Benchmarks compare with it.
#[pyfunction]
pub fn time_upload(py: Python, sources: Vec<Source>) -> PyResult<f64> {
    let (inputs, device) = (inputs(sources), Device::get(Device::current_ordinal())?);
    let start = Instant::now();
    py.detach(|| crate::read::upload_only(inputs, device))?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
