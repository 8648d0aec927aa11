//! The native side of `warpquet.Table`.

use pyo3::prelude::*;

use super::capsules::Export;
use super::column::Column;
use super::process::{destination, device_name};
use crate::scan::metadata;
use crate::table;

#[pyclass(frozen, module = "warpquet._native")]
pub struct Table(pub table::Table);

#[pymethods]
impl Table {
    #[getter]
    fn num_rows(&self) -> u64 {
        self.0.num_rows
    }

    #[getter]
    fn num_columns(&self) -> usize {
        self.0.columns.len()
    }

    #[getter]
    fn column_names(&self) -> Vec<&str> {
        self.0.schema.fields.iter().map(|field| field.name().as_str()).collect()
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.buffers().iter().map(|buffer| buffer.len()).sum()
    }

    #[getter]
    fn device(&self) -> String {
        device_name(self.0.location)
    }

    fn metadata(&self, key: &str) -> Option<Vec<u8>> {
        self.0.schema.metadata.get(key).map(|value| metadata::to_bytes(value))
    }

    fn column(&self, index: usize) -> Column {
        Column(self.0.select(&[index]))
    }

    fn select(&self, indices: Vec<usize>) -> Self {
        Self(self.0.select(&indices))
    }

    fn to(&self, py: Python, device: Option<&str>) -> PyResult<Self> {
        let locate = destination(device)?.locator();
        Ok(Self(py.detach(|| self.0.to(locate()?, &Default::default()))?))
    }

    fn head_on_host(&self, py: Python, num_rows: u64) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.head_on_host(num_rows))?))
    }

    fn export(&self) -> Export {
        Export::of_table(self.0.clone())
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Export>()?;
    module.add_class::<Column>()?;
    module.add_class::<Table>()?;
    module.add_class::<super::tensor::Tensor>()?;
    Ok(())
}
