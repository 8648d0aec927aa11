//! Results: Arrow arrays whose buffers are on the host or on a GPU.

mod buffer;
pub mod ffi;
mod ffi_import;
mod ffi_schema;
pub mod geo;
mod layout;
pub mod metadata;
pub mod row_set;
mod sharing;
mod transfer;

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
pub use buffer::{Buffer, HostMemory, integer_at};
pub use layout::{Layout, child_fields, code_bytes, has_order, retyped, values_of, with_child_fields};
pub use row_set::RowSet;
pub use sharing::ReadOnly;

use crate::cuda::Device;

/// An array starts at its buffers' starts. It has an offset for each row and one more, which rise from 0 to the length
/// of its child or data. What lies under a null is arbitrary, and buffers are aligned only to their items.
#[derive(Clone)]
pub struct Array {
    pub field: FieldRef,
    pub len: u64,
    pub null_count: u64,
    pub validity: Option<Buffer>,
    /// The buffers after the validity bitmap, in Arrow's order.
    pub buffers: Vec<Buffer>,
    /// A dictionary array's only child is its dictionary.
    pub children: Vec<Array>,
}

impl Array {
    /// An array without rows, buffers or children, for a caller to fill in.
    pub fn blank(field: FieldRef) -> Self {
        Self { field, len: 0, null_count: 0, validity: None, buffers: Vec::new(), children: Vec::new() }
    }

    pub fn layout(&self) -> Layout {
        Layout::of(self.data_type())
    }

    /// Drops bitmaps without nulls, and makes each type agree with its children's.
    pub fn settle(&mut self) {
        self.validity.take_if(|_| self.null_count == 0);
        if !self.children.is_empty() {
            self.children.iter_mut().for_each(Self::settle);
            let fields = self.children.iter().map(|child| child.field.clone());
            self.field = retyped(&self.field, with_child_fields(self.data_type(), fields));
        }
    }

    /// The array must be on the host. The result shares its memory.
    pub fn to_arrow(&self) -> ArrayRef {
        arrow_array::make_array(self.to_data())
    }

    fn to_data(&self) -> ArrayData {
        let builder = ArrayData::builder(self.data_type().clone())
            .len(self.len as usize)
            .null_bit_buffer(self.validity.as_ref().map(|bitmap| bitmap.host().clone()))
            .buffers(self.buffers.iter().map(|buffer| buffer.host().clone()).collect())
            .child_data(self.children.iter().map(Self::to_data).collect());
        // SAFETY: arrays are valid, as they were decoded or imported.
        unsafe { builder.align_buffers(true).build_unchecked() }
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub fn for_each_buffer<'a>(&'a self, visit: &mut impl FnMut(&'a Buffer)) {
        self.validity.iter().chain(&self.buffers).for_each(&mut *visit);
        self.children.iter().for_each(|child| child.for_each_buffer(visit));
    }

    /// Replaces the buffers, in the order of `for_each_buffer`.
    fn with_buffers(&self, buffers: &mut impl Iterator<Item = Buffer>) -> Self {
        Self {
            field: self.field.clone(),
            validity: self.validity.as_ref().and_then(|_| buffers.next()),
            buffers: buffers.by_ref().take(self.buffers.len()).collect(),
            children: self.children.iter().map(|child| child.with_buffers(buffers)).collect(),
            ..*self
        }
    }
}

/// Where memory is. `None` is the host.
pub type Location = Option<&'static Device>;

#[derive(Clone)]
pub struct Table {
    pub schema: SchemaRef,
    pub num_rows: u64,
    pub columns: Arc<Vec<Array>>,
    pub location: Location,
}

impl Table {
    pub fn new(columns: Vec<Array>, metadata: arrow_schema::Metadata, num_rows: u64, location: Location) -> Self {
        let fields: arrow_schema::Fields = columns.iter().map(|column| column.field.clone()).collect();
        Self { schema: Schema::new_with_metadata(fields, metadata).into(), num_rows, columns: columns.into(), location }
    }

    pub fn of_column(column: Array, location: Location) -> Self {
        let num_rows = column.len;
        Self::new(vec![column], Default::default(), num_rows, location)
    }

    /// A table of other columns, with this table's metadata and location.
    pub fn with_columns(&self, columns: Vec<Array>, num_rows: u64) -> Self {
        Self::new(columns, self.schema.metadata.clone(), num_rows, self.location)
    }

    pub fn with_metadata(self, metadata: arrow_schema::Metadata) -> Self {
        Self { schema: Schema::new_with_metadata(self.schema.fields.clone(), metadata).into(), ..self }
    }

    /// For rows that are about to leave their order, which a stored RangeIndex would no longer describe.
    pub fn without_range_index(&self) -> Self {
        let metadata = metadata::without_range_index(&self.schema.metadata);
        self.clone().with_metadata(metadata)
    }

    pub fn select(&self, indices: &[usize]) -> Self {
        self.with_columns(indices.iter().map(|&index| self.columns[index].clone()).collect(), self.num_rows)
    }

    /// The memory of its buffers.
    pub fn num_bytes(&self) -> u64 {
        self.buffers().iter().map(|buffer| buffer.len()).sum()
    }

    /// Of an average row, and at least 1. The table must have rows.
    pub fn row_bytes(&self) -> u64 {
        self.num_bytes().div_ceil(self.num_rows).max(1)
    }

    pub fn buffers(&self) -> Vec<&Buffer> {
        let mut buffers = Vec::new();
        self.columns.iter().for_each(|column| column.for_each_buffer(&mut |buffer| buffers.push(buffer)));
        buffers
    }
}
