//! Follows the column chunks into the file, and serialises all that comes after them.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::page_index::PageIndexBuilder;
use parquet::file::metadata::{FileMetaData, ParquetMetaDataBuilder, ParquetMetaDataWriter, RowGroupMetaData};
use parquet::file::writer::TrackedWrite;

use super::Plan;

pub const MAGIC: &[u8] = b"PAR1";

pub struct Footer {
    /// Where the next chunk starts.
    pub position: u64,
    /// In file order, with offsets that count from the file's start.
    pub chunks: Vec<ColumnCloseResult>,
}

impl Footer {
    pub fn new() -> Self {
        Self { position: MAGIC.len() as u64, chunks: Vec::new() }
    }

    /// The chunk's offsets count from its first byte.
    pub fn add(&mut self, mut chunk: ColumnCloseResult) -> Result<()> {
        let start = self.position as i64;
        self.position += chunk.metadata.compressed_size() as u64;
        let (data, dictionary) = (chunk.metadata.data_page_offset(), chunk.metadata.dictionary_page_offset());
        let builder = chunk.metadata.into_builder().set_data_page_offset(start + data);
        chunk.metadata = builder.set_dictionary_page_offset(dictionary.map(|offset| start + offset)).build()?;
        chunk.offset_index.iter_mut().flat_map(|index| &mut index.page_locations).for_each(|page| page.offset += start);
        self.chunks.push(chunk);
        Ok(())
    }

    /// The rest of the file: bloom filters, page indexes and the footer proper.
    pub fn finish(self, plan: &Plan) -> Result<Vec<u8>> {
        let num_leaves = plan.descriptor.num_columns();
        let num_groups = self.chunks.len().checked_div(num_leaves).unwrap_or(0);
        let has_page_index = !plan.properties.offset_index_disabled();
        let mut page_index = has_page_index.then(|| PageIndexBuilder::try_new(num_groups, num_leaves)).transpose()?;
        let (mut tail, mut chunks, mut groups) = (Vec::new(), self.chunks.into_iter(), Vec::new());
        for group in 0..num_groups {
            let (num_rows, start) = (chunks.as_slice()[0].rows_written, chunks.as_slice()[0].metadata.byte_range().0);
            let mut columns = Vec::with_capacity(num_leaves);
            for (leaf, mut chunk) in chunks.by_ref().take(num_leaves).enumerate() {
                if let Some(filter) = chunk.bloom_filter.take() {
                    let (offset, len) = append(&filter, &mut tail)?;
                    let builder = chunk.metadata.into_builder().set_bloom_filter_length(Some(len as i32));
                    chunk.metadata =
                        builder.set_bloom_filter_offset(Some(self.position as i64 + offset as i64)).build()?;
                }
                if let Some(page_index) = &mut page_index {
                    chunk.column_index.map_or(Ok(()), |index| page_index.try_put_column_index(index, group, leaf))?;
                    chunk.offset_index.map_or(Ok(()), |index| page_index.try_put_offset_index(index, group, leaf))?;
                }
                columns.push(chunk.metadata);
            }
            let builder = RowGroupMetaData::builder(plan.descriptor.clone())
                .set_total_byte_size(columns.iter().map(|column| column.uncompressed_size()).sum())
                .set_column_metadata(columns)
                .set_num_rows(num_rows as i64)
                .set_sorting_columns(plan.properties.sorting_columns().cloned());
            groups.push(builder.set_ordinal(group as i32).set_file_offset(start as i64).build()?);
        }

        let (created_by, pairs) = (plan.properties.created_by().into(), plan.properties.key_value_metadata().cloned());
        let num_rows = groups.iter().map(RowGroupMetaData::num_rows).sum();
        let file = FileMetaData::new(2, num_rows, Some(created_by), pairs, plan.descriptor.clone(), None);
        let page_index = page_index.map(|builder| builder.try_build().map(|index| Arc::new(index) as _)).transpose()?;
        let metadata = ParquetMetaDataBuilder::new(file).set_row_groups(groups).set_page_index(page_index).build();
        // Only the page indexes need to know where they are.
        let start = if has_page_index { self.position as usize + tail.len() } else { 0 };
        ParquetMetaDataWriter::new_with_tracked(starting_at(start, &mut tail)?, &metadata).finish()?;
        declare_type_order(&mut tail, num_leaves);
        Ok(tail)
    }
}

/// Returns its offset and its length.
fn append(filter: &Sbbf, tail: &mut Vec<u8>) -> Result<(usize, usize)> {
    let offset = tail.len();
    filter.write(&mut *tail).map(|()| (offset, tail.len() - offset))
}

/// The crate learns a position only by counting, so it is given that many bytes to drop.
fn starting_at(position: usize, tail: &mut Vec<u8>) -> io::Result<TrackedWrite<impl Write>> {
    struct Skipping<'a>(usize, &'a mut Vec<u8>);

    impl Write for Skipping<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let skipped = self.0.min(bytes.len());
            self.0 -= skipped;
            self.1.extend_from_slice(&bytes[skipped..]);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    static FILLER: [u8; 1 << 16] = [0; _];
    let mut tracked = TrackedWrite::new(Skipping(position, tail));
    while tracked.bytes_written() < position {
        tracked.write_all(&FILLER[..FILLER.len().min(position - tracked.bytes_written())])?;
    }
    Ok(tracked)
}

/// The crate declares IEEE 754's total order for floats. Readers that predate it ignore such statistics, or refuse
/// the file. The orders are the footer's last field: for each leaf, a union that holds an empty struct.
fn declare_type_order(tail: &mut [u8], num_leaves: usize) {
    const TYPE_ORDER: u8 = 0x1c;
    const TOTAL_ORDER: u8 = 0x2c;
    let end = tail.len() - 1 - size_of::<u32>() - MAGIC.len();
    for order in tail[end - 3 * num_leaves..end].chunks_mut(3) {
        assert!(matches!(order, [TYPE_ORDER | TOTAL_ORDER, 0, 0]), "the footer does not end with column orders");
        order[0] = TYPE_ORDER;
    }
}
