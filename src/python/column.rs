//! The native side of `warpquet.Column`.

use arrow_schema::{DataType, Field};
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;

use super::capsules::Export;
use super::table::Table;
use super::tensor::Tensor;
use crate::table::{self, Array};

/// A table of one column.
#[pyclass(frozen, module = "warpquet._native")]
pub struct Column(pub table::Table);

#[derive(IntoPyObject)]
enum Values {
    Elements(Column),
    Stored(Tensor),
}

fn signed_integer(num_bytes: u64) -> DataType {
    if num_bytes == 4 { DataType::Int32 } else { DataType::Int64 }
}

impl Column {
    fn array(&self) -> &Array {
        &self.0.columns[0]
    }

    fn holding(&self, array: Array) -> Self {
        let len = array.len;
        Self(table::Table::new(vec![array], Default::default(), len, self.0.location))
    }

    fn lacks(&self, what: &str) -> PyErr {
        let field = &self.array().field;
        PyTypeError::new_err(format!("column {:?} is of type {}, which has no {what}", field.name(), field.data_type()))
    }
}

#[pymethods]
impl Column {
    #[getter]
    fn table(&self) -> Table {
        Table(self.0.clone())
    }

    #[getter]
    fn null_count(&self) -> u64 {
        self.array().null_count
    }

    #[getter]
    fn validity(&self) -> Option<Tensor> {
        self.array().validity.as_ref().map(Tensor::of_bytes)
    }

    #[getter]
    fn values(&self) -> PyResult<Values> {
        use DataType::*;
        let Array { buffers, children, len, .. } = self.array();
        Ok(Values::Stored(match self.array().data_type() {
            List(_) | LargeList(_) | FixedSizeList(..) | ListView(_) | LargeListView(_) | Map(..) => {
                return Ok(Values::Elements(self.holding(children[0].clone())));
            }
            Utf8 | Binary | LargeUtf8 | LargeBinary => Tensor::of_bytes(&buffers[1]),
            Boolean => Tensor::of_bytes(&buffers[0]),
            FixedSizeBinary(width) => Tensor::new(&buffers[0], &UInt8, vec![*len, *width as u64]),
            Decimal128(..) => Tensor::new(&buffers[0], &Int64, vec![*len, 2]),
            Decimal256(..) => Tensor::new(&buffers[0], &Int64, vec![*len, 4]),
            number if number.is_integer() || number.is_floating() => Tensor::new(&buffers[0], number, vec![*len]),
            other => {
                let width = other.primitive_width().ok_or_else(|| self.lacks("single buffer of values"))?;
                Tensor::new(&buffers[0], &signed_integer(width as u64), vec![*len])
            }
        }))
    }

    #[getter]
    fn offsets(&self) -> PyResult<Tensor> {
        use DataType::*;
        let Array { buffers, len, .. } = self.array();
        match self.array().data_type() {
            Utf8 | Binary | LargeUtf8 | LargeBinary | List(_) | LargeList(_) | ListView(_) | LargeListView(_)
            | Map(..) => Ok(Tensor::new(&buffers[0], &signed_integer(buffers[0].offset_bytes(*len)), vec![len + 1])),
            _ => Err(self.lacks("offsets")),
        }
    }

    #[getter]
    fn indices(&self) -> PyResult<Self> {
        let array = self.array();
        let DataType::Dictionary(index, _) = array.data_type() else { return Err(self.lacks("indices")) };
        let field = Field::new(array.field.name(), (**index).clone(), array.field.is_nullable());
        Ok(self.holding(Array { field: field.into(), children: Vec::new(), ..array.clone() }))
    }

    #[getter]
    fn dictionary(&self) -> PyResult<Self> {
        let DataType::Dictionary(..) = self.array().data_type() else { return Err(self.lacks("dictionary")) };
        Ok(self.holding(self.array().children[0].clone()))
    }

    /// The field with the nulls of the struct, which the levels give to every field that may be null.
    fn field(&self, name: &str) -> PyResult<Self> {
        let array = self.array();
        let DataType::Struct(_) = array.data_type() else { return Err(self.lacks("fields")) };
        let Some(mut field) = array.children.iter().find(|child| child.field.name() == name).cloned() else {
            return Err(PyKeyError::new_err(format!("column {:?} has no field {name:?}", array.field.name())));
        };
        if field.null_count == 0 {
            (field.null_count, field.validity) = (array.null_count, array.validity.clone());
        }
        Ok(self.holding(field))
    }

    /// Numbers without nulls, or fixed-size lists of them, in their own memory. The error says why not.
    fn as_tensor(&self) -> PyResult<Tensor> {
        let (mut array, mut shape) = (self.array(), vec![self.array().len]);
        while let (DataType::FixedSizeList(_, size), 0) = (array.data_type(), array.null_count) {
            shape.push(*size as u64);
            array = &array.children[0];
        }
        let (name, data_type) = (self.array().field.name(), array.data_type());
        let reason = match array.null_count {
            0 if data_type.is_integer() || data_type.is_floating() => {
                return Ok(Tensor::new(&array.buffers[0], data_type, shape));
            }
            0 => format!("holds {data_type} values, which a tensor cannot"),
            count => format!("has {count} nulls, which a tensor cannot hold; see its values and validity"),
        };
        Err(pyo3::exceptions::PyValueError::new_err(format!("column {name:?} {reason}")))
    }

    fn export(&self) -> Export {
        Export::of_column(self.0.clone())
    }
}
