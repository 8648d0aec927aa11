//! Reads from a footer what a read needs.
//! https://github.com/apache/parquet-format/blob/master/src/main/thrift/parquet.thrift
//!
//! The `parquet` crate refuses footers that real writers make and pyarrow reads: decimals without a scale, fields
//! without a repetition, annotations that disagree, fields of a wrong Thrift type, and metadata that is not UTF-8.

use parquet::basic::{CompressionCodec, Repetition, Type as Physical};

use super::encryption::{ChunkCipher, EncryptedChunk, FileEncryption, OpenedChunk, needs_decryption};
use super::schema::annotation::Annotation;
use super::schema::geometry::Geometry;
use super::statistics::DataPageCounts;
use super::thrift::{BINARY, Cursor, I32, I64, LIST, Parsed, Problem, STRUCT};
use crate::error::{Result, bail};
use crate::runtime::host_room::{make_host_room, no_host_room};

/// The key under which writers store the Arrow schema.
pub const STORED_SCHEMA: &str = "ARROW:schema";

/// A field of the schema.
#[derive(PartialEq)]
pub struct Element {
    pub name: String,
    pub repetition: Repetition,
    pub annotation: Annotation,
    pub geometry: Option<Box<Geometry>>,
    pub id: Option<i32>,
    /// A group has no physical type.
    pub physical: Option<Physical>,
    pub fixed_length: i32,
    pub fields: Vec<Element>,
    /// The indices of the leaves below it, among all of the file.
    pub leaves: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct ChunkMetadata {
    codec: i32,
    /// An encrypted chunk's other fields may be blank. `Footer::chunk` gives the real ones.
    encrypted: Option<Box<EncryptedChunk>>,
    /// How far before the footer's end this chunk's entry starts. Statistics are parsed from there only when they are needed.
    pub distance_from_end: u32,
    /// For estimates. It is 0 if the footer does not say.
    pub num_data_pages: u32,
    pub num_levels: i64,
    pub uncompressed_bytes: i64,
    pub stored_bytes: i64,
    pub data_offset: i64,
    pub dictionary_offset: i64,
}

#[derive(Default)]
pub struct RowGroup {
    pub num_rows: i64,
    /// As the footer states it for the whole group.
    uncompressed_bytes: i64,
    chunks: Vec<ChunkMetadata>,
}

#[derive(Default)]
pub struct Footer {
    pub columns: Vec<Element>,
    pub row_groups: Vec<RowGroup>,
    pub metadata: Vec<(Vec<u8>, Vec<u8>)>,
    /// parquet-mr before 1.2.9 left the dictionary page's header out of a chunk's size.
    pub understates_chunks: bool,
    /// parquet-cpp before 4.0 ordered decimals as plain bytes (PARQUET-1655).
    pub misorders_decimals: bool,
    /// Whether the writer is known to begin each page with a row when it writes an offset index, as the format
    /// demands. arrow-go, hyparquet and parquet-rs before 49 have let a list go on in the next page.
    pub indexes_whole_rows: bool,
    /// Whether the writer is known to count a list that is empty or null among its leaf's nulls.
    pub counts_empty_lists_as_nulls: bool,
    pub has_geometry: bool,
    /// For each leaf, whether its statistics follow the order of its type. Old files do not say.
    pub has_type_order: Vec<bool>,
    /// The footer as it is stored. It is left empty for a read that needs no statistics.
    pub bytes: Vec<u8>,
    /// It is there if the file is encrypted, and the user has given keys.
    pub encryption: Option<Box<FileEncryption>>,
}

impl Footer {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        const SCHEMA: i16 = 2;
        const ROW_GROUPS: i16 = 4;
        const KEY_VALUE_METADATA: i16 = 5;
        const CREATED_BY: i16 = 6;
        const COLUMN_ORDERS: i16 = 7;
        let mut footer = Self::default();
        let mut elements = Vec::new();
        let mut cursor = Cursor::new(bytes);
        let parsed = cursor.fields(|cursor, id, kind| match (id, kind) {
            (SCHEMA, LIST) => cursor.list(element).map(|list| elements = list),
            (ROW_GROUPS, LIST) => cursor.long_list(usize::MAX, row_group).map(|list| footer.row_groups = list),
            (KEY_VALUE_METADATA, LIST) => cursor.list(pair).map(|list| footer.metadata = list),
            (CREATED_BY, BINARY) => cursor.binary().map(|writer| {
                footer.understates_chunks = is_older(writer, "parquet-mr", [1, 2, 9]);
                footer.indexes_whole_rows = !is_older(writer, "parquet-rs", [49, 0, 0])
                    && ["parquet-cpp", "parquet-mr", "parquet-rs", "warpquet"]
                        .iter()
                        .any(|name| writer.starts_with(name.as_bytes()));
                footer.counts_empty_lists_as_nulls = footer.indexes_whole_rows
                    && !is_older(writer, "parquet-cpp", [8, 0, 0])
                    && !is_older(writer, "parquet-mr", [1, 10, 0]);
                footer.misorders_decimals = is_older(writer, "parquet-cpp", [4, 0, 0]);
            }),
            (COLUMN_ORDERS, LIST) => cursor.list(is_type_order).map(|list| footer.has_type_order = list),
            _ => cursor.skip(kind),
        });
        if let Err(Problem::NoRoom) = parsed {
            return Err(no_host_room(cursor.list_bytes));
        }
        // The tree holds the elements again, in vectors that grow by doubling.
        make_host_room(2 * size_of_val(&elements[..]) as u64)?;
        footer.has_geometry = elements.iter().any(|(element, _)| element.geometry.is_some());
        let mut elements = elements.into_iter();
        let (Ok(()), Some((_, num_columns))) = (parsed, elements.next()) else {
            bail!(Corrupt, "the footer is damaged");
        };
        let mut num_leaves = 0;
        footer.columns = tree(&mut elements, num_columns, &mut num_leaves, 0)?;
        if footer.row_groups.iter().any(|group| group.num_rows != 0 && group.chunks.len() != num_leaves) {
            bail!(Corrupt, "the footer is damaged: a row group does not have the schema's {num_leaves} columns");
        }
        Ok(footer)
    }

    /// For estimates. It is blank, or lacks statistics, if the chunk is encrypted with a key that cannot be had.
    pub fn chunk(&self, row_group: usize, column: usize) -> &ChunkMetadata {
        self.opened(row_group, column).map_or(&self.row_groups[row_group].chunks[column], |opened| &opened.metadata)
    }

    pub(super) fn cipher(&self, row_group: usize, column: usize) -> Result<Option<&ChunkCipher>> {
        let Some(encrypted) = &self.row_groups[row_group].chunks[column].encrypted else { return Ok(None) };
        let encryption = self.encryption.as_ref().ok_or_else(needs_decryption)?;
        Ok(Some(&encrypted.open(encryption, row_group, column)?.cipher))
    }

    fn opened(&self, row_group: usize, column: usize) -> Option<&OpenedChunk> {
        let encrypted = self.row_groups[row_group].chunks[column].encrypted.as_ref()?;
        encrypted.try_open(self.encryption.as_ref()?, row_group, column)
    }

    /// The footer's bytes for another library, with the columns' metadata decrypted as far as the keys reach.
    pub fn plain_bytes(&self) -> Vec<u8> {
        let mut plain = Vec::with_capacity(self.bytes.len());
        let mut copied = 0;
        for (row_group, group) in self.row_groups.iter().enumerate() {
            for (column, chunk) in group.chunks.iter().enumerate() {
                let Some(encrypted) = &chunk.encrypted else { continue };
                let start = self.bytes.len() - chunk.distance_from_end as usize;
                plain.extend_from_slice(&self.bytes[copied..start]);
                plain.extend(
                    self.opened(row_group, column)
                        .map_or_else(|| encrypted.plain_entry(None), |opened| opened.entry.clone()),
                );
                copied = start + encrypted.stored_entry().len();
            }
        }
        plain.extend_from_slice(&self.bytes[copied..]);
        plain
    }

    /// The stored `ColumnChunk`, for the fields that are parsed only when they are needed. It is empty if the
    /// footer's bytes were not kept.
    pub fn chunk_fields(&self, row_group: usize, column: usize) -> Cursor<'_> {
        if let Some(opened) = self.opened(row_group, column) {
            return Cursor::new(&opened.entry);
        }
        let distance = self.row_groups[row_group].chunks[column].distance_from_end as usize;
        Cursor::new(&self.bytes[self.bytes.len().saturating_sub(distance)..])
    }

    pub fn stored_schema(&self) -> Option<&[u8]> {
        self.value(STORED_SCHEMA)
    }

    /// Of its key-value metadata.
    pub fn value(&self, key: &str) -> Option<&[u8]> {
        self.metadata.iter().find(|(own, _)| own == key.as_bytes()).map(|(_, value)| &value[..])
    }
}

impl RowGroup {
    /// A rough size of all its columns once they are decoded. It needs no column's key.
    pub fn rough_bytes(&self) -> f64 {
        let of_chunk = |chunk: &ChunkMetadata| (chunk.uncompressed_bytes as f64).max(4.0 * chunk.num_levels as f64);
        let sum: f64 = self.chunks.iter().map(of_chunk).sum();
        let is_encrypted = self.chunks.iter().any(|chunk| chunk.encrypted.is_some());
        if is_encrypted { sum.max(self.uncompressed_bytes as f64).max(4.0 * self.num_rows as f64) } else { sum }
    }
}

impl ChunkMetadata {
    /// Reads a `ColumnChunk`.
    pub fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        const META_DATA: i16 = 3;
        const CRYPTO_METADATA: i16 = 8;
        let entry = cursor.rest;
        let mut chunk = Self { distance_from_end: entry.len() as u32, ..Self::default() };
        let mut is_encrypted = false;
        cursor.fields(|cursor, id, kind| match (id, kind) {
            (META_DATA, STRUCT) => column_metadata(cursor, &mut chunk),
            _ => {
                is_encrypted |= id == CRYPTO_METADATA;
                cursor.skip(kind)
            }
        })?;
        chunk.encrypted = is_encrypted.then(|| EncryptedChunk::new(&entry[..entry.len() - cursor.rest.len()]).into());
        Ok(chunk)
    }

    /// Where the footer places the chunk's pages in the file.
    pub fn byte_range(&self) -> std::ops::Range<u64> {
        // A missing dictionary may be given as 0, and old DuckDB's data offset lies inside the dictionary.
        let has_dictionary = (1..self.data_offset).contains(&self.dictionary_offset);
        let start = if has_dictionary { self.dictionary_offset } else { self.data_offset } as u64;
        start..start.saturating_add(self.stored_bytes as u64)
    }

    pub fn codec(&self) -> Result<CompressionCodec> {
        use CompressionCodec::*;
        match [UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTD, LZ4_RAW].get(self.codec as usize) {
            Some(LZO) => bail!(Unsupported, "LZO compression is not supported; have the writer use Snappy or zstd"),
            Some(&codec) => Ok(codec),
            None => bail!(Unsupported, "compression codec {} is unknown to this reader", self.codec),
        }
    }
}

fn is_older(writer: &[u8], name: &str, than: [u32; 3]) -> bool {
    writer.strip_prefix(name.as_bytes()).is_some_and(|version| {
        let version = String::from_utf8_lossy(version);
        version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse::<u32>().ok()).lt(than)
    })
}

/// Elements are stored in pre-order, each with the number of its fields.
fn tree(
    elements: &mut std::vec::IntoIter<(Element, i32)>,
    count: i32,
    num_leaves: &mut usize,
    depth: u32,
) -> Result<Vec<Element>> {
    // This only guards the stack. Selected columns meet a lower limit later.
    const DEEPEST: u32 = 512;
    if depth > DEEPEST {
        bail!(Limit, "the schema is nested more than {DEEPEST} levels deep");
    }
    let mut fields = Vec::with_capacity((count.max(0) as usize).min(if depth == 0 { elements.len() } else { 4 }));
    for _ in 0..count {
        let Some((mut element, num_fields)) = elements.next() else {
            bail!(Corrupt, "the footer is damaged: the schema lacks some of its fields");
        };
        element.physical = element.physical.filter(|_| num_fields <= 0);
        element.leaves.start = *num_leaves;
        *num_leaves += usize::from(element.physical.is_some());
        if num_fields > 0 {
            element.fields = tree(elements, num_fields, num_leaves, depth + 1)?;
        }
        element.leaves.end = *num_leaves;
        fields.push(element);
    }
    Ok(fields)
}

fn element(cursor: &mut Cursor) -> Parsed<(Element, i32)> {
    use Physical::*;
    use parquet::basic::FieldRepetitionType::*;
    const NAME: i16 = 4;
    const LOGICAL_TYPE: i16 = 10;
    // The other fields are all integers, and are kept by their ids.
    let mut numbers = [None; 10];
    let mut name = &[][..];
    let mut logical = None;
    let mut geometry = None;
    cursor.fields(|cursor, id, kind| match (id, kind) {
        (1..=9, I32) => cursor.int_into(&mut numbers[id as usize]),
        (NAME, BINARY) => cursor.binary().map(|bytes| name = bytes),
        (LOGICAL_TYPE, STRUCT) => {
            let union = cursor.rest;
            logical = Some(Annotation::parse_logical(cursor)?);
            if logical == Some(Annotation::Geometry) {
                geometry = Some(Geometry::parse(&mut Cursor::new(union))?.into());
            }
            Ok(())
        }
        _ => cursor.skip(kind),
    })?;
    let [_, physical, fixed_length, repetition, _, num_fields, converted, scale, precision, id] = numbers;
    let types = [BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY];
    let element = Element {
        name: String::from_utf8_lossy(name).into(),
        repetition: one_of(&[REQUIRED, OPTIONAL, REPEATED], repetition.unwrap_or(0))?,
        annotation: Annotation::choose(logical, converted, precision.unwrap_or(0), scale.unwrap_or(0)),
        geometry,
        id: id.filter(|&id| id >= 0),
        physical: physical.map(|number| one_of(&types, number)).transpose()?,
        fixed_length: fixed_length.unwrap_or(0),
        fields: Vec::new(),
        leaves: 0..0,
    };
    Ok((element, num_fields.unwrap_or(0)))
}

fn one_of<T: Copy>(values: &[T], number: i32) -> Parsed<T> {
    values.get(number as usize).copied().ok_or(Problem::Malformed)
}

fn row_group(cursor: &mut Cursor) -> Parsed<RowGroup> {
    const COLUMNS: i16 = 1;
    const TOTAL_BYTE_SIZE: i16 = 2;
    const NUM_ROWS: i16 = 3;
    // It bounds how far beyond each row group the threads look.
    const USUAL_CHUNK_BYTES: usize = 200;
    let mut group = RowGroup { num_rows: -1, ..RowGroup::default() };
    cursor.fields(|cursor, id, kind| match (id, kind) {
        (COLUMNS, LIST) => cursor.long_list(USUAL_CHUNK_BYTES, ChunkMetadata::parse).map(|list| group.chunks = list),
        (TOTAL_BYTE_SIZE, I64) => cursor.long().map(|number| group.uncompressed_bytes = number),
        (NUM_ROWS, I64) => cursor.long().map(|number| group.num_rows = number),
        _ => cursor.skip(kind),
    })?;
    Ok(group)
}

fn column_metadata(cursor: &mut Cursor, chunk: &mut ChunkMetadata) -> Parsed<()> {
    const CODEC: i16 = 4;
    const NUM_VALUES: i16 = 5;
    const TOTAL_UNCOMPRESSED_SIZE: i16 = 6;
    const TOTAL_COMPRESSED_SIZE: i16 = 7;
    const DATA_PAGE_OFFSET: i16 = 9;
    const DICTIONARY_PAGE_OFFSET: i16 = 11;
    const ENCODING_STATS: i16 = 13;
    cursor.fields(|cursor, id, kind| match (id, kind) {
        (CODEC, I32) => cursor.int().map(|number| chunk.codec = number),
        (NUM_VALUES, I64) => cursor.long().map(|number| chunk.num_levels = number),
        (TOTAL_UNCOMPRESSED_SIZE, I64) => cursor.long().map(|number| chunk.uncompressed_bytes = number),
        (TOTAL_COMPRESSED_SIZE, I64) => cursor.long().map(|number| chunk.stored_bytes = number),
        (DATA_PAGE_OFFSET, I64) => cursor.long().map(|number| chunk.data_offset = number),
        (DICTIONARY_PAGE_OFFSET, I64) => cursor.long().map(|number| chunk.dictionary_offset = number),
        (ENCODING_STATS, LIST) if cursor.is_at_structs() => DataPageCounts::parse(cursor)
            .map(|counts| chunk.num_data_pages = (counts.coded + counts.uncoded).min(u32::MAX.into()) as u32),
        _ => cursor.skip(kind),
    })
}

fn is_type_order(cursor: &mut Cursor) -> Parsed<bool> {
    const TYPE_ORDER: i16 = 1;
    // Its bounds leave NaN out too, and differ only in the sign of zero.
    const IEEE_754_TOTAL_ORDER: i16 = 2;
    let mut member = 0;
    cursor.fields(|cursor, id, kind| cursor.skip(kind).map(|()| member = id))?;
    Ok(matches!(member, TYPE_ORDER | IEEE_754_TOTAL_ORDER))
}

fn pair(cursor: &mut Cursor) -> Parsed<(Vec<u8>, Vec<u8>)> {
    const KEY: i16 = 1;
    const VALUE: i16 = 2;
    let (mut key, mut value) = (Vec::new(), Vec::new());
    cursor.fields(|cursor, id, kind| match (id, kind) {
        (KEY, BINARY) => cursor.binary().map(|bytes| key = bytes.into()),
        (VALUE, BINARY) => cursor.binary().map(|bytes| value = bytes.into()),
        _ => cursor.skip(kind),
    })?;
    Ok((key, value))
}
