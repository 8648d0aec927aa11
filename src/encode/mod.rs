//! The GPU engine of the writer: it plans launches, and touches no value.

use std::ops::Range;
use std::sync::Arc;

use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;

use crate::cuda::Meter;
use crate::error::{Result, bail};
use crate::table::{Buffer, Table};

/// Column chunks that follow each other in the file. The offsets in each result count from that chunk's first byte.
pub struct Encoded {
    pub bytes: Buffer,
    pub chunks: Vec<ColumnCloseResult>,
}

pub struct Encode<'a> {
    /// On a GPU.
    pub table: &'a Table,
    /// None is empty.
    pub row_groups: &'a [Range<u64>],
    pub schema: &'a SchemaDescriptor,
    pub properties: &'a WriterProperties,
    pub page_checksums: bool,
    /// Whether host threads compress even the codecs that have kernels, to honour a level.
    pub compresses_on_host: bool,
    pub meter: &'a Arc<Meter>,
}

impl Encode<'_> {
    /// Emits all chunks in file order, from one thread at a time, while later ones are encoded.
    pub fn run(&self, _emit: &mut (dyn FnMut(Encoded) -> Result<()> + Send)) -> Result<()> {
        bail!(Unsupported, "the GPU engine cannot write yet; pass engine=\"cpu\"")
    }
}
