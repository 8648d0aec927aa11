//! The first rows of a table on the host, for previews. Nothing else is downloaded.

use arrow_buffer::bit_chunk_iterator::UnalignedBitChunk;
use arrow_schema::DataType;

use super::{Array, Buffer, Table};
use crate::error::Result;

impl Table {
    pub fn head_on_host(&self, num_rows: u64) -> Result<Self> {
        let num_rows = num_rows.min(self.num_rows);
        let columns = self.columns.iter().map(|column| head(column, num_rows)).collect::<Result<_>>()?;
        Ok(Self::new(columns, self.schema.metadata.clone(), num_rows, None))
    }
}

fn fetch(buffer: &Buffer, first: u64, num_bytes: u64) -> Result<Buffer> {
    buffer.slice(first, num_bytes).copy_to(None)
}

fn integer(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn head(array: &Array, len: u64) -> Result<Array> {
    use DataType::*;
    let items = |index: usize, count: u64, width: u64| fetch(&array.buffers[index], 0, count * width);
    let offset_bytes = || array.buffers[0].offset_bytes(array.len);
    let offsets = || {
        let offsets = items(0, len + 1, offset_bytes())?;
        Ok::<_, crate::error::Error>((integer(&offsets.host()[(len * offset_bytes()) as usize..]), offsets))
    };
    let child = |len: u64| head(&array.children[0], len).map(|child| vec![child]);
    let (buffers, children) = match array.data_type() {
        Null => (vec![], vec![]),
        Boolean => (vec![items(0, len.div_ceil(8), 1)?], vec![]),
        Struct(_) => (vec![], array.children.iter().map(|field| head(field, len)).collect::<Result<_>>()?),
        FixedSizeList(_, size) => (vec![], child(len * *size as u64)?),
        Utf8View | BinaryView => (views(array, len)?, vec![]),
        Utf8 | Binary | LargeUtf8 | LargeBinary => {
            let (end, offsets) = offsets()?;
            (vec![offsets, items(1, end, 1)?], vec![])
        }
        List(_) | LargeList(_) | Map(..) | ListView(_) | LargeListView(_) => {
            let (end, offsets) = offsets()?;
            let sizes = (array.buffers.len() > 1).then(|| items(1, len, offset_bytes())).transpose()?;
            ([offsets].into_iter().chain(sizes).collect(), child(end)?)
        }
        Dictionary(index, _) => {
            let width = index.primitive_width().unwrap();
            let codes = items(0, len, width as u64)?;
            let num_entries = codes.host().chunks(width).map(|code| integer(code) + 1).max().unwrap_or(0);
            (vec![codes], child(num_entries.min(array.children[0].len))?)
        }
        _ => (vec![items(0, len, array.buffers[0].len() / array.len.max(1))?], vec![]),
    };
    let validity = array.validity.as_ref().map(|bits| fetch(bits, 0, len.div_ceil(8))).transpose()?;
    let null_count = match &validity {
        Some(bits) => len - UnalignedBitChunk::new(bits.host(), 0, len as usize).count_ones() as u64,
        None => array.null_count.min(len),
    };
    Ok(Array { field: array.field.clone(), len, null_count, validity, buffers, children })
}

/// Each long string gets a buffer of its own.
fn views(array: &Array, len: u64) -> Result<Vec<Buffer>> {
    let mut views: Vec<u32> = fetch(&array.buffers[0], 0, 16 * len)?.host().typed_data().to_vec();
    let mut strings = Vec::new();
    for [size, _, buffer, offset] in views.as_chunks_mut().0.iter_mut().filter(|view| view[0] > 12) {
        strings.push(fetch(&array.buffers[1 + *buffer as usize], (*offset).into(), (*size).into())?);
        (*buffer, *offset) = (strings.len() as u32 - 1, 0);
    }
    Ok([Buffer::Host(arrow_buffer::Buffer::from_vec(views))].into_iter().chain(strings).collect())
}
