//! What a footer says about a column chunk's values, as far as it can be trusted.

use arrow_schema::DataType;
use parquet::basic::Type as Physical;

use super::footer::Footer;
use super::page_index::PageStatistics;
use super::schema::projection::{Node, Shape, Values};
use super::thrift::{BINARY, Cursor, I32, I64, LIST, Parsed, STRUCT, TRUE};
use super::value::{Scale, Value};

#[derive(Default)]
pub struct Statistics<'a> {
    /// In the order of the column's type.
    least: Option<&'a [u8]>,
    greatest: Option<&'a [u8]>,
    /// The deprecated bounds, which order everything as signed.
    signed_least: Option<&'a [u8]>,
    signed_greatest: Option<&'a [u8]>,
    is_greatest_exact: bool,
    pub null_count: Option<u64>,
    nan_count: Option<u64>,
    /// Of all strings, once they are decoded.
    pub string_bytes: Option<u64>,
    pub bloom_filter_position: Option<u64>,
    /// `None` if the writer has not counted its pages.
    pub data_pages: Option<DataPageCounts>,
}

#[derive(Clone, Copy, Default)]
pub struct DataPageCounts {
    /// Those that refer to the dictionary. Writers put them before the others.
    pub coded: u64,
    pub uncoded: u64,
}

impl DataPageCounts {
    /// Reads a list of `PageEncodingStats`.
    pub(super) fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        const DATA_PAGE_TYPES: [i32; 2] = [0, 3];
        const DICTIONARY_ENCODINGS: [i32; 2] = [2, 8];
        let mut counts = Self::default();
        cursor.list(|cursor| {
            let (mut page_type, mut encoding, mut count) = (0, 0, 0);
            cursor.fields(|cursor, id, kind| match (id, kind) {
                (1, I32) => cursor.int().map(|number| page_type = number),
                (2, I32) => cursor.int().map(|number| encoding = number),
                (3, I32) => cursor.int().map(|number| count = number.unsigned_abs()),
                _ => cursor.skip(kind),
            })?;
            if DATA_PAGE_TYPES.contains(&page_type) {
                let sum =
                    if DICTIONARY_ENCODINGS.contains(&encoding) { &mut counts.coded } else { &mut counts.uncoded };
                *sum += u64::from(count);
            }
            Ok(())
        })?;
        Ok(counts)
    }
}

/// No value but NaN lies outside.
pub struct Bounds {
    pub least: Value,
    pub greatest: Value,
    /// Whether values may be longer than `greatest`, and start with it.
    pub may_be_cut: bool,
}

impl Bounds {
    pub fn may_reach(&self, value: &Value) -> bool {
        let extends =
            matches!((value, &self.greatest), (Value::Bytes(long), Value::Bytes(cut)) if long.starts_with(cut));
        *value <= self.greatest || (self.may_be_cut && extends)
    }
}

/// What is known of the values of a column chunk or of a page.
pub struct Summary {
    pub bounds: Option<Bounds>,
    pub may_have_nulls: bool,
    pub may_have_nan: bool,
    /// Whether some value may be neither null nor NaN.
    pub may_have_ordered: bool,
}

impl Summary {
    pub const UNKNOWN: Self = Self { bounds: None, may_have_nulls: true, may_have_nan: true, may_have_ordered: true };
    pub const ONLY_NULLS: Self =
        Self { bounds: None, may_have_nulls: true, may_have_nan: false, may_have_ordered: false };

    /// Of values without nulls and NaN.
    pub fn within(bounds: Bounds) -> Self {
        Self { bounds: Some(bounds), may_have_nulls: false, may_have_nan: false, may_have_ordered: true }
    }

    /// `node` is a leaf outside any list, so it has a value or a null for each row.
    fn of_counts(node: &Node, num_rows: u64, null_count: Option<u64>, nan_count: Option<u64>) -> Self {
        let is_float = Scale::of(node.field.data_type()) == Scale::Float;
        let nan_count = if is_float { nan_count } else { Some(0) };
        Self {
            bounds: None,
            may_have_nulls: node.level > 0 && null_count != Some(0),
            may_have_nan: nan_count != Some(0) && null_count != Some(num_rows),
            may_have_ordered: null_count.unwrap_or(0).checked_add(nan_count.unwrap_or(0)) != Some(num_rows),
        }
    }

    /// Of the same values after a cast.
    pub fn cast(self, from: &DataType, to: &DataType) -> Self {
        let cast = |Bounds { least, greatest, may_be_cut }| {
            Some(Bounds {
                least: least.cast_bound(from, to, false)?,
                greatest: greatest.cast_bound(from, to, true)?,
                may_be_cut,
            })
        };
        // Text can become NaN, and NaN can become text.
        let may_have_values = self.may_have_nan || self.may_have_ordered;
        match (Scale::of(from), Scale::of(to)) {
            (Scale::Bytes, Scale::Float) => Self { bounds: None, may_have_nan: may_have_values, ..self },
            (Scale::Float, wanted) if wanted != Scale::Float => {
                Self { bounds: None, may_have_ordered: may_have_values, ..self }
            }
            _ => Self { bounds: self.bounds.and_then(cast), ..self },
        }
    }
}

fn count(cursor: &mut Cursor, to: &mut Option<u64>) -> Parsed<()> {
    cursor.long().map(|number| *to = number.try_into().ok())
}

impl<'a> Statistics<'a> {
    /// There are none if the footer's bytes were not kept.
    pub fn of(footer: &'a Footer, row_group: usize, column: usize) -> Self {
        const METADATA: i16 = 3;
        const STATISTICS: i16 = 12;
        const ENCODING_STATS: i16 = 13;
        const BLOOM_FILTER_OFFSET: i16 = 14;
        const SIZE_STATISTICS: i16 = 16;
        const UNENCODED_BYTE_ARRAY_DATA_BYTES: i16 = 1;
        let mut cursor = footer.chunk_fields(row_group, column);
        let mut found = Self::default();
        let parsed = cursor.fields(|cursor, id, kind| match (id, kind) {
            (METADATA, STRUCT) => cursor.fields(|cursor, id, kind| match (id, kind) {
                (STATISTICS, STRUCT) => found.parse_bounds(cursor),
                (ENCODING_STATS, LIST) => DataPageCounts::parse(cursor).map(|counts| found.data_pages = Some(counts)),
                (BLOOM_FILTER_OFFSET, I64) => count(cursor, &mut found.bloom_filter_position),
                (SIZE_STATISTICS, STRUCT) => cursor.fields(|cursor, id, kind| match (id, kind) {
                    (UNENCODED_BYTE_ARRAY_DATA_BYTES, I64) => count(cursor, &mut found.string_bytes),
                    _ => cursor.skip(kind),
                }),
                _ => cursor.skip(kind),
            }),
            _ => cursor.skip(kind),
        });
        parsed.map_or_else(|_| Self::default(), |()| found)
    }

    fn parse_bounds(&mut self, cursor: &mut Cursor<'a>) -> Parsed<()> {
        const MAX: i16 = 1;
        const MIN: i16 = 2;
        const NULL_COUNT: i16 = 3;
        const MAX_VALUE: i16 = 5;
        const MIN_VALUE: i16 = 6;
        const IS_MAX_VALUE_EXACT: i16 = 7;
        const NAN_COUNT: i16 = 9;
        cursor.fields(|cursor, id, kind| match (id, kind) {
            (MAX, BINARY) => cursor.binary().map(|bytes| self.signed_greatest = Some(bytes)),
            (MIN, BINARY) => cursor.binary().map(|bytes| self.signed_least = Some(bytes)),
            (MAX_VALUE, BINARY) => cursor.binary().map(|bytes| self.greatest = Some(bytes)),
            (MIN_VALUE, BINARY) => cursor.binary().map(|bytes| self.least = Some(bytes)),
            (NULL_COUNT, I64) => count(cursor, &mut self.null_count),
            (NAN_COUNT, I64) => count(cursor, &mut self.nan_count),
            _ => {
                self.is_greatest_exact |= (id, kind) == (IS_MAX_VALUE_EXACT, TRUE);
                cursor.skip(kind)
            }
        })
    }

    /// `node` is a leaf outside any list.
    pub fn summary(&self, footer: &Footer, node: &Node, num_rows: u64) -> Summary {
        let order = StoredOrder::of(footer, node);
        let stored = match self.least.zip(self.greatest) {
            Some(stored) if order.is_that_of_type => Some(stored),
            _ => self.signed_least.zip(self.signed_greatest).filter(|_| order.is_signed),
        };
        let bounds = stored.and_then(|(least, greatest)| order.bounds(least, greatest, self.is_greatest_exact));
        Summary { bounds, ..Summary::of_counts(node, num_rows, self.null_count, self.nan_count) }
    }
}

impl PageStatistics {
    /// `node` is a leaf outside any list.
    pub fn summary(&self, footer: &Footer, node: &Node, num_rows: u64) -> Summary {
        if self.holds_only_nulls {
            // parquet-cpp has also marked pages that have values but no bounds, so a second source must agree.
            let is_confirmed = node.level > 0 && self.null_count == Some(num_rows);
            return if is_confirmed { Summary::ONLY_NULLS } else { Summary::UNKNOWN };
        }
        let order = StoredOrder::of(footer, node);
        let bounds = order.bounds(&self.least, &self.greatest, false).filter(|_| order.is_that_of_type);
        let null_count = self.null_count.filter(|&count| count < num_rows);
        Summary { bounds, ..Summary::of_counts(node, num_rows, null_count, self.nan_count) }
    }
}

/// How far a file's writer has ordered the values of a leaf as their type does.
struct StoredOrder<'a> {
    values: &'a Values,
    data_type: &'a DataType,
    is_that_of_type: bool,
    /// Whether the deprecated order, in which everything is signed, is that of the type too.
    is_signed: bool,
}

impl<'a> StoredOrder<'a> {
    fn of(footer: &Footer, node: &'a Node) -> Self {
        // Intervals are 12 bytes without an order.
        const INTERVAL: DataType = DataType::FixedSizeBinary(12);
        let Shape::Leaf(values) = &node.shape else { unreachable!("only a leaf has statistics") };
        let data_type = node.field.data_type();
        let is_signed = !is_bytes(values) && !data_type.is_unsigned_integer();
        let has_no_order =
            *data_type == INTERVAL || (is_bytes(values) && data_type.is_decimal() && footer.misorders_decimals);
        let is_stated = footer.has_type_order.get(values.column).copied().unwrap_or(is_signed);
        Self { values, data_type, is_that_of_type: is_stated && !has_no_order, is_signed }
    }

    fn bounds(&self, least: &[u8], greatest: &[u8], is_greatest_exact: bool) -> Option<Bounds> {
        let is_text = Scale::of(self.data_type) == Scale::Bytes;
        let value = |bytes: &[u8]| {
            // A decimal or a float that was cut short is no bound.
            let is_whole = is_text || !is_bytes(self.values) || bytes.len() == self.values.stride as usize;
            Value::of_plain(bytes, self.values.physical, self.data_type).filter(|_| is_whole)
        };
        let bounds =
            Bounds { least: value(least)?, greatest: value(greatest)?, may_be_cut: is_text && !is_greatest_exact };
        // This also refuses NaN.
        (bounds.least <= bounds.greatest).then_some(bounds)
    }
}

fn is_bytes(values: &Values) -> bool {
    matches!(values.physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY)
}
