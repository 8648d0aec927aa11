//! The native side of `warpquet.Table`.

mod filter;
mod foreign;
mod import;

use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use super::capsules::Export;
use super::column::Column;
use super::process::{destination, device_name};
use super::read::expression::Expression;
use super::schemas::ImportedSchema;
use super::sources::watched;
use super::tensor::Tensor;
use crate::compute::{self, Number};
use crate::cuda::Meter;
use crate::cuda::abi::compute::Scalar;
use crate::error::Result;
use crate::table;
use crate::table::Location;
use crate::table::geo;
use crate::table::metadata;

#[pyclass(frozen, module = "warpquet._native")]
pub struct Table(pub table::Table);

/// Runs work that allocates without the GIL, and lets it reuse the memory that consumers have given back.
pub fn allocating<T: Send>(
    py: Python,
    location: Location,
    work: impl FnOnce(&Arc<Meter>) -> Result<T> + Send,
) -> PyResult<T> {
    Ok(py.detach(|| after_reclaiming(location, work))?)
}

fn after_reclaiming<T>(location: Location, work: impl FnOnce(&Arc<Meter>) -> Result<T>) -> Result<T> {
    if let Some(device) = location {
        let _entered = device.enter()?;
        device.reclaim_exports()?;
    }
    work(&Arc::default())
}

#[pymethods]
impl Table {
    /// One after the other, where the first is.
    #[staticmethod]
    fn concat(py: Python, tables: Vec<Bound<Table>>) -> PyResult<Self> {
        let tables: Vec<_> = tables.iter().map(|table| &table.get().0).collect();
        let [first, _, ..] = tables[..] else { return Ok(Self(tables[0].clone())) };
        let moved = |meter: &_| tables.iter().map(|table| table.to(first.location, meter)).collect::<Result<Vec<_>>>();
        let extents_differ =
            geo::check_tables(tables.iter().map(|table| &table.schema.metadata), &first.schema.fields)?;
        let joined = allocating(py, first.location, |meter| compute::concat(&moved(meter)?, meter))?;
        Ok(if extents_differ { Self(joined).without_geo_extents() } else { Self(joined) })
    }

    /// For the first of several tables, whose geometry says nothing of the others'.
    fn without_geo_extents(&self) -> Self {
        let mut metadata = self.0.schema.metadata.clone();
        geo::forget_extents(&mut metadata);
        Self(self.0.clone().with_metadata(metadata))
    }

    /// For rows of several tables, which the stored labels of one would mislabel.
    fn without_range_index(&self) -> Self {
        Self(self.0.without_range_index())
    }

    /// The tables' columns side by side, under new names. They must be in one place.
    #[staticmethod]
    fn zip(names: Vec<String>, tables: Vec<Bound<Table>>) -> PyResult<Self> {
        let location = tables.first().and_then(|table| table.get().0.location);
        let mut columns: Vec<_> = tables.iter().flat_map(|table| table.get().0.columns.to_vec()).collect();
        let num_rows = columns.first().map_or(0, |column| column.len);
        for (column, name) in columns.iter_mut().zip(&names) {
            if column.len != num_rows {
                let message = format!("column {name:?} has {} rows, but {:?} has {num_rows}", column.len, names[0]);
                return Err(PyValueError::new_err(message));
            }
            let is_nullable = column.field.is_nullable() || column.null_count > 0;
            column.field = (*column.field).clone().with_name(name).with_nullable(is_nullable).into();
        }
        Ok(Self(table::Table::new(columns, Default::default(), num_rows, location)))
    }

    /// Like pyarrow, this drops the metadata, in which other libraries know the old names.
    fn renamed(&self, names: Vec<String>) -> PyResult<Self> {
        let mut columns = self.0.columns.to_vec();
        if names.len() != columns.len() {
            let message = format!("the table has {} columns, but {} names are given", columns.len(), names.len());
            return Err(PyValueError::new_err(message));
        }
        for (column, name) in columns.iter_mut().zip(names) {
            column.field = (*column.field).clone().with_name(name).into();
        }
        Ok(Self(table::Table::new(columns, Default::default(), self.0.num_rows, self.0.location)))
    }

    /// The other table must be where this one is.
    fn appended(&self, others: &Self) -> PyResult<Self> {
        let (Self(table), Self(others)) = (self, others);
        if others.num_rows != table.num_rows {
            let message = format!("the column has {} rows, but the table has {}", others.num_rows, table.num_rows);
            return Err(PyValueError::new_err(message));
        }
        Ok(Self(table.with_columns([&table.columns[..], &others.columns[..]].concat(), table.num_rows)))
    }

    /// The schema has a field for each column.
    fn converted(&self, py: Python, schema: ImportedSchema) -> PyResult<Self> {
        let ImportedSchema(fields, metadata) = schema;
        let converted = allocating(py, self.0.location, |meter| compute::convert(&self.0, &fields, meter))?;
        Ok(Self(converted.with_metadata(metadata)))
    }

    fn slice(&self, py: Python, start: u64, stop: u64) -> PyResult<Self> {
        allocating(py, self.0.location, |meter| compute::slice(&self.0, start..stop, meter)).map(Self)
    }

    /// By the only column of `indices`.
    fn take(&self, py: Python, indices: &Self) -> PyResult<Self> {
        let Self(table) = self;
        let take = |meter: &_| compute::take_by(table, &indices.0.to(table.location, meter)?.columns[0], meter);
        let out_of_range =
            || PyIndexError::new_err(format!("an index is negative, or not below the {} rows", table.num_rows));
        allocating(py, table.location, take)?.map(Self).ok_or_else(out_of_range)
    }

    fn filter(&self, py: Python, expression: &Expression) -> PyResult<Self> {
        let filter = |meter: &_| filter::filter(&self.0, &expression.tree, meter);
        watched(py, "Filtering", Some(false), |_| after_reclaiming(self.0.location, filter)).map(Self)
    }

    /// By the only column of `mask`.
    fn filter_by_mask(&self, py: Python, mask: &Self) -> PyResult<Self> {
        let Self(table) = self;
        let filter = |meter: &_| compute::filter_by_mask(table, &mask.0.to(table.location, meter)?.columns[0], meter);
        allocating(py, table.location, filter).map(Self)
    }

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
        self.0.num_bytes()
    }

    #[getter]
    fn device(&self) -> String {
        device_name(self.0.location)
    }

    fn metadata(&self, key: &str) -> Option<Vec<u8>> {
        self.0.schema.metadata.get(key).map(|value| metadata::to_bytes(value))
    }

    fn with_metadata(&self, key: String, value: String) -> Self {
        let mut metadata = self.0.schema.metadata.clone();
        metadata.insert(key, metadata::from_bytes(value.as_bytes()));
        Self(table::Table::new(self.0.columns.to_vec(), metadata, self.0.num_rows, self.0.location))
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
        allocating(py, self.0.location, |meter| compute::head_on_host(&self.0, num_rows, meter)).map(Self)
    }

    fn for_cudf(&self, py: Python) -> PyResult<Self> {
        allocating(py, self.0.location, |meter| compute::for_cudf(&self.0, meter)).map(Self)
    }

    fn to_tensor(&self, py: Python, dtype: Option<&str>, fills: Vec<Option<Number>>) -> PyResult<Tensor> {
        let scalar = dtype.map(Scalar::named).transpose()?;
        allocating(py, self.0.location, |meter| compute::tensor::matrix(&self.0, scalar, &fills, meter)).map(Tensor)
    }

    fn export(&self) -> Export {
        Export::of_table(self.0.clone())
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Export>()?;
    module.add_class::<Column>()?;
    module.add_class::<import::Import>()?;
    module.add_function(wrap_pyfunction!(import::import_tensor, module)?)?;
    module.add_class::<Table>()?;
    module.add_class::<Tensor>()?;
    Ok(())
}
