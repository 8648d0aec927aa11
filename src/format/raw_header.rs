//! Parses the Thrift of a page header, and checks nothing else.

use super::thrift::{Cursor, FALSE, I32, Parsed, STRUCT};

/// The numbers of `Encoding` in parquet.thrift.
pub mod encoding_id {
    pub const PLAIN: i32 = 0;
    pub const PLAIN_DICTIONARY: i32 = 2;
    pub const RLE: i32 = 3;
    pub const BIT_PACKED: i32 = 4;
    pub const DELTA_BINARY_PACKED: i32 = 5;
    pub const DELTA_LENGTH_BYTE_ARRAY: i32 = 6;
    pub const DELTA_BYTE_ARRAY: i32 = 7;
    pub const RLE_DICTIONARY: i32 = 8;
    pub const BYTE_STREAM_SPLIT: i32 = 9;
    pub const ALP: i32 = 10;
}

/// The numbers of `PageType` in parquet.thrift.
pub mod page_type {
    pub const DATA_V1: i32 = 0;
    pub const DICTIONARY: i32 = 2;
    pub const DATA_V2: i32 = 3;
}

/// A header's fields as they are stored, by their names in parquet.thrift.
#[derive(Default)]
pub struct RawHeader {
    pub page_type: Option<i32>,
    pub uncompressed_page_size: Option<i32>,
    pub compressed_page_size: Option<i32>,
    pub crc: Option<i32>,
    pub num_values: Option<i32>,
    pub num_nulls: Option<i32>,
    pub num_rows: Option<i32>,
    pub encoding: Option<i32>,
    pub definition_level_encoding: Option<i32>,
    pub repetition_level_encoding: Option<i32>,
    pub definition_levels_byte_length: Option<i32>,
    pub repetition_levels_byte_length: Option<i32>,
    pub is_left_uncompressed: bool,
}

/// The header at the front of `bytes`, and its length.
pub fn parse(bytes: &[u8]) -> Parsed<(RawHeader, usize)> {
    const TYPE: i16 = 1;
    const UNCOMPRESSED_PAGE_SIZE: i16 = 2;
    const COMPRESSED_PAGE_SIZE: i16 = 3;
    const CRC: i16 = 4;
    const V1: i16 = 5;
    const DICTIONARY: i16 = 7;
    const V2: i16 = 8;
    let mut raw = RawHeader::default();
    let mut cursor = Cursor::new(bytes);
    cursor.fields(|cursor, id, kind| match (id, kind) {
        (TYPE, I32) => cursor.int_into(&mut raw.page_type),
        (UNCOMPRESSED_PAGE_SIZE, I32) => cursor.int_into(&mut raw.uncompressed_page_size),
        (COMPRESSED_PAGE_SIZE, I32) => cursor.int_into(&mut raw.compressed_page_size),
        (CRC, I32) => cursor.int_into(&mut raw.crc),
        (V1 | DICTIONARY | V2, STRUCT) => cursor.fields(|cursor, member, kind| match (id, member, kind) {
            (_, 1, I32) => cursor.int_into(&mut raw.num_values),
            (V1 | DICTIONARY, 2, I32) | (V2, 4, I32) => cursor.int_into(&mut raw.encoding),
            (V1, 3, I32) => cursor.int_into(&mut raw.definition_level_encoding),
            (V1, 4, I32) => cursor.int_into(&mut raw.repetition_level_encoding),
            (V2, 2, I32) => cursor.int_into(&mut raw.num_nulls),
            (V2, 3, I32) => cursor.int_into(&mut raw.num_rows),
            (V2, 5, I32) => cursor.int_into(&mut raw.definition_levels_byte_length),
            (V2, 6, I32) => cursor.int_into(&mut raw.repetition_levels_byte_length),
            (V2, 7, FALSE) => {
                raw.is_left_uncompressed = true;
                Ok(())
            }
            _ => cursor.skip(kind),
        }),
        _ => cursor.skip(kind),
    })?;
    Ok((raw, bytes.len() - cursor.rest.len()))
}
