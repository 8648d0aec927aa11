//! The Arrow PyCapsule protocol, for a table or for one column.
//! https://arrow.apache.org/docs/format/CDataInterface/PyCapsuleInterface.html

use arrow_schema::{DataType, Field, FieldRef};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::table::ffi::{ArrowArray, ArrowArrayStream, ArrowDeviceArray, ArrowDeviceArrayStream, ArrowSchema};
use crate::table::{Location, Table};

pub type Capsule<'py> = Bound<'py, PyCapsule>;

pub struct Export {
    field: FieldRef,
    array: ArrowArray,
    location: Location,
}

pub fn table_field(table: &Table) -> FieldRef {
    let fields = DataType::Struct(table.schema.fields.clone());
    Field::new("", fields, false).with_metadata(table.schema.metadata.clone()).into()
}

pub fn schema<'py>(py: Python<'py>, field: &Field) -> PyResult<Capsule<'py>> {
    PyCapsule::new_with_value(py, ArrowSchema::new(field)?, c"arrow_schema")
}

impl Export {
    pub fn of_table(table: &Table) -> Self {
        Self { field: table_field(table), array: ArrowArray::of_table(table), location: table.location }
    }

    /// Of a table's only column.
    pub fn of_column(table: &Table) -> Self {
        let column = &table.columns[0];
        Self { field: column.field.clone(), array: ArrowArray::of_array(column), location: table.location }
    }

    /// The data keeps its own types, which the protocol allows, but a request for other fields is refused.
    pub fn for_request(self, requested: Option<Capsule>) -> PyResult<Self> {
        if let (Some(capsule), DataType::Struct(fields)) = (requested, self.field.data_type()) {
            // SAFETY: a capsule of this name holds such a struct.
            let schema = unsafe { capsule.pointer_checked(Some(c"arrow_schema"))?.cast::<ArrowSchema>().as_ref() };
            let (wanted, own) = (schema.n_children as usize, fields.len());
            if wanted != own {
                return Err(PyValueError::new_err(format!("the requested schema has {wanted} fields, and not {own}")));
            }
        }
        Ok(self)
    }

    pub fn array(self, py: Python, on_device: bool) -> PyResult<(Capsule, Capsule)> {
        let array = if on_device {
            PyCapsule::new_with_value(py, ArrowDeviceArray::new(self.array, self.location), c"arrow_device_array")
        } else {
            PyCapsule::new_with_value(py, self.array, c"arrow_array")
        };
        Ok((schema(py, &self.field)?, array?))
    }

    pub fn stream(self, py: Python, on_device: bool) -> PyResult<Capsule> {
        let Self { field, array, location } = self;
        if on_device {
            PyCapsule::new_with_value(
                py,
                ArrowDeviceArrayStream::new(field, array, location),
                c"arrow_device_array_stream",
            )
        } else {
            PyCapsule::new_with_value(py, ArrowArrayStream::new(field, array, location), c"arrow_array_stream")
        }
    }
}
