//! Results: Arrow arrays whose buffers are on the host or on a GPU.

mod assemble;
mod buffer;
pub mod ffi;
mod ffi_schema;
mod head;
mod transfer;

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
pub use assemble::{Decoded, Finisher, assemble, code_bytes, wrong_list_size};
pub use buffer::{Buffer, HostMemory};

use crate::cuda::Device;

/// An array starts at its buffers' starts.
#[derive(Clone)]
pub struct Array {
    pub field: FieldRef,
    pub len: u64,
    pub null_count: u64,
    pub validity: Option<Buffer>,
    /// The rest, in Arrow's order.
    pub buffers: Vec<Buffer>,
    /// Of a dictionary array, its dictionary.
    pub children: Vec<Array>,
}

impl Array {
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

    pub fn select(&self, indices: &[usize]) -> Self {
        let columns = indices.iter().map(|&index| self.columns[index].clone()).collect();
        Self::new(columns, self.schema.metadata.clone(), self.num_rows, self.location)
    }

    pub fn buffers(&self) -> Vec<&Buffer> {
        let mut buffers = Vec::new();
        self.columns.iter().for_each(|column| column.for_each_buffer(&mut |buffer| buffers.push(buffer)));
        buffers
    }
}
