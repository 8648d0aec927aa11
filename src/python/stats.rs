//! `warpquet.Stats`.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::engine;

/// What a read cost. The values of its diagnostics may change between releases.
#[pyclass(frozen, module = "warpquet")]
pub struct Stats(pub engine::Stats);

#[pymethods]
impl Stats {
    /// Who decoded: "gpu" or "cpu".
    #[getter]
    fn engine(&self) -> &str {
        self.0.engine
    }

    /// Of the footers and the selected column chunks.
    #[getter]
    fn bytes_read(&self) -> u64 {
        self.0.bytes_read
    }

    /// Over all files.
    #[getter]
    fn row_groups_read(&self) -> usize {
        self.0.row_groups_read
    }

    /// The most device memory that the read held at once, its result included.
    #[getter]
    fn peak_device_bytes(&self) -> u64 {
        self.0.meter.peak_device_bytes.load(Relaxed)
    }

    /// The wall time.
    #[getter]
    fn milliseconds(&self) -> f64 {
        self.0.phases.iter().map(|(_, milliseconds)| milliseconds).sum()
    }

    /// A diagnostic: pages decoded.
    #[getter]
    fn pages(&self) -> u64 {
        self.0.counts.pages.load(Relaxed)
    }

    /// A diagnostic: batches of pages on the GPU.
    #[getter]
    fn waves(&self) -> u64 {
        self.0.counts.waves.load(Relaxed)
    }

    /// A diagnostic: compressed pages that no kernel decompressed.
    #[getter]
    fn host_decompressed_pages(&self) -> u64 {
        self.0.counts.host_decompressed_pages.load(Relaxed)
    }

    /// A diagnostic.
    #[getter]
    fn kernel_launches(&self) -> u64 {
        self.0.meter.kernel_launches.load(Relaxed)
    }

    /// A diagnostic: times that the host blocked on kernels' results.
    #[getter]
    fn host_waits(&self) -> u64 {
        self.0.meter.host_waits.load(Relaxed)
    }

    /// A diagnostic: the milliseconds of each phase, in order.
    #[getter]
    fn phases<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.phases.clone().into_py_dict(py)
    }

    fn __repr__(&self) -> String {
        format!(
            "Stats(engine={:?}, bytes_read={}, row_groups_read={}, peak_device_bytes={}, milliseconds={:.3}, \
             pages={}, waves={}, host_decompressed_pages={}, kernel_launches={}, host_waits={})",
            self.engine(),
            self.bytes_read(),
            self.row_groups_read(),
            self.peak_device_bytes(),
            self.milliseconds(),
            self.pages(),
            self.waves(),
            self.host_decompressed_pages(),
            self.kernel_launches(),
            self.host_waits(),
        )
    }
}
