//! The Parquet schema and the stored metadata that pyarrow would write for an Arrow schema.
//! https://github.com/apache/parquet-format/blob/master/LogicalTypes.md

use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::basic::{LogicalType, Repetition, TimeUnit as Unit, Type as Physical};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::refusals::refusal;
use crate::error::{Result, bail};
use crate::format::footer::STORED_SCHEMA;
use crate::format::schema::convert::FIELD_ID_KEY;
use crate::format::schema::geometry::{self, Geometry};
use crate::table::{child_fields, code_bytes, geo, metadata, with_child_fields};

/// The `version` of the writers: the oldest readers that a file is meant for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum FormatVersion {
    /// It has no unsigned 32-bit integers, and no nanoseconds.
    V1_0,
    /// It has no nanoseconds.
    V2_4,
    V2_6,
}

/// The options that decide which Parquet type stores an Arrow type.
#[derive(Clone, Copy)]
pub struct TypeOptions {
    pub version: FormatVersion,
    pub decimals_as_integers: bool,
    pub timestamps_as_int96: bool,
    /// The unit of all timestamps that are not INT96.
    pub timestamp_unit: Option<TimeUnit>,
    pub may_truncate_timestamps: bool,
    /// Where `geoarrow.wkb` is not registered, pyarrow takes a field that names it for plain bytes.
    pub annotates_geometry: bool,
}

/// Replaces the characters that older versions of Spark refuse in a column's name.
pub fn with_names_for_spark(schema: &Schema) -> Schema {
    let renamed = |field: &FieldRef| {
        let name = field.name().replace([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='], "_");
        Field::clone(field).with_name(name)
    };
    let fields: Fields = schema.fields.iter().map(renamed).collect();
    // Metadata, such as that of pandas, would go on naming the old columns.
    if fields == schema.fields { schema.clone() } else { Schema::new(fields) }
}

pub fn descriptor(schema: &Schema, options: TypeOptions) -> Result<SchemaDescriptor> {
    let column = |field: &FieldRef| {
        element(field.name(), field, options).map_err(|error| error.at(format!("column {:?}", field.name())))
    };
    let columns = schema.fields.iter().map(column).collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder("schema").with_fields(columns).build().map_err(refusal)?.into()))
}

fn element(name: &str, field: &Field, options: TypeOptions) -> Result<TypePtr> {
    use DataType::*;
    let repetition = if field.is_nullable() { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let id = field.metadata().get(FIELD_ID_KEY).and_then(|id| id.parse().ok()).filter(|&id| id >= 0);
    let inner = |name: &str, field: &Field| element(name, field, options);
    let repeated = |name, fields| {
        let group = Type::group_type_builder(name).with_repetition(Repetition::REPEATED).with_fields(fields);
        group.build().map(|group| vec![group.into()]).map_err(refusal)
    };
    let (logical, fields) = match field.data_type() {
        Struct(fields) if fields.is_empty() => bail!(Unsupported, "Parquet has no struct without fields; drop it"),
        Struct(fields) => (None, fields.iter().map(|field| inner(field.name(), field)).collect::<Result<_>>()?),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            (Some(LogicalType::List), repeated("list", vec![inner("element", item)?])?)
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 && !pair[0].is_nullable() && !entries.is_nullable() => (
                Some(LogicalType::Map),
                repeated("key_value", vec![inner("key", &pair[0])?, inner("value", &pair[1])?])?,
            ),
            _ => bail!(Unsupported, "the entries and keys of a map must not be nullable"),
        },
        Null if !field.is_nullable() => bail!(Argument, "a field of the null type must be nullable"),
        flat => {
            let (physical, length, logical) = leaf(flat, field.extension_type_name(), options)?;
            let logical = logical.or_else(|| geometry_type(field).filter(|_| options.annotates_geometry));
            let mut leaf = Type::primitive_type_builder(name, physical).with_length(length);
            if let Some(LogicalType::Decimal(decimal)) = &logical {
                leaf = leaf.with_precision(decimal.precision).with_scale(decimal.scale);
            }
            return Ok(leaf
                .with_logical_type(logical)
                .with_repetition(repetition)
                .with_id(id)
                .build()
                .map_err(refusal)?
                .into());
        }
    };
    let group = Type::group_type_builder(name).with_logical_type(logical).with_fields(fields);
    Ok(group.with_repetition(repetition).with_id(id).build().map_err(refusal)?.into())
}

fn geometry_type(field: &Field) -> Option<LogicalType> {
    let is_binary = matches!(field.data_type(), DataType::Binary | DataType::LargeBinary | DataType::BinaryView);
    field.extension_type_name().filter(|&name| is_binary && name == geometry::EXTENSION_NAME)?;
    let Geometry { crs, algorithm } =
        Geometry::from_geoarrow(&metadata::to_bytes(field.extension_type_metadata().unwrap_or_default()))?;
    let crs = Some(crs).filter(|crs| !crs.is_empty());
    Some(match algorithm {
        Some(algorithm) => LogicalType::geography(crs, Some(algorithm)),
        None => LogicalType::geometry(crs),
    })
}

/// The physical type, its length or -1, and the logical type.
fn leaf(
    data_type: &DataType,
    extension: Option<&str>,
    options: TypeOptions,
) -> Result<(Physical, i32, Option<LogicalType>)> {
    use {DataType::*, LogicalType as L, Physical::*};
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second | TimeUnit::Millisecond => Unit::MILLIS,
        TimeUnit::Microsecond => Unit::MICROS,
        TimeUnit::Nanosecond => Unit::NANOS,
    };
    let plain = |physical| (physical, -1, None);
    let annotated = |physical, logical| (physical, -1, Some(logical));
    Ok(match data_type {
        Null => annotated(INT32, L::Unknown),
        Boolean => plain(BOOLEAN),
        Int8 => annotated(INT32, L::integer(8, true)),
        Int16 => annotated(INT32, L::integer(16, true)),
        Int32 => plain(INT32),
        Int64 | Duration(_) => plain(INT64),
        UInt8 => annotated(INT32, L::integer(8, false)),
        UInt16 => annotated(INT32, L::integer(16, false)),
        UInt32 if options.version == FormatVersion::V1_0 => plain(INT64),
        UInt32 => annotated(INT32, L::integer(32, false)),
        UInt64 => annotated(INT64, L::integer(64, false)),
        Float16 => (FIXED_LEN_BYTE_ARRAY, 2, Some(L::Float16)),
        Float32 => plain(FLOAT),
        Float64 => plain(DOUBLE),
        Date32 | Date64 => annotated(INT32, L::Date),
        Time32(of) => annotated(INT32, L::time(false, unit(of))),
        Time64(of) => annotated(INT64, L::time(false, unit(of))),
        Timestamp(..) if options.timestamps_as_int96 => plain(INT96),
        Timestamp(own, zone) => {
            let lacks_unit = *own == TimeUnit::Nanosecond && options.version < FormatVersion::V2_6;
            let of = &options.timestamp_unit.unwrap_or(if lacks_unit { TimeUnit::Microsecond } else { *own });
            annotated(INT64, L::timestamp(zone.as_ref().is_some_and(|zone| !zone.is_empty()), unit(of)))
        }
        Utf8 | LargeUtf8 | Utf8View if extension == Some("arrow.json") => annotated(BYTE_ARRAY, L::Json),
        Utf8 | LargeUtf8 | Utf8View => annotated(BYTE_ARRAY, L::String),
        Binary | LargeBinary | BinaryView => plain(BYTE_ARRAY),
        FixedSizeBinary(16) if extension == Some("arrow.uuid") => (FIXED_LEN_BYTE_ARRAY, 16, Some(L::Uuid)),
        FixedSizeBinary(width @ 1..) => (FIXED_LEN_BYTE_ARRAY, *width, None),
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale))
            if u8::try_from(scale).is_ok_and(|scale| scale <= precision) =>
        {
            let logical = L::decimal(scale.into(), precision.into());
            match precision {
                ..=9 if options.decimals_as_integers => annotated(INT32, logical),
                ..=18 if options.decimals_as_integers => annotated(INT64, logical),
                _ => (
                    FIXED_LEN_BYTE_ARRAY,
                    ((f64::from(precision) * 10f64.log2() + 1.0) / 8.0).ceil() as i32,
                    Some(logical),
                ),
            }
        }
        Dictionary(_, values) if !values.is_nested() && !matches!(**values, Dictionary(..)) => {
            leaf(values, None, options)?
        }
        other => bail!(Unsupported, "Parquet has no type for {other}; cast it to another, or drop it"),
    })
}

/// The schema's own metadata, and the whole schema for Arrow's readers.
pub fn key_values(schema: &Schema) -> Vec<KeyValue> {
    let mut kept = metadata::without_stale_schemas(schema);
    geo::drop_absent_coverings(&mut kept, &schema.fields);
    let schema = &Schema::new_with_metadata(schema.fields.clone(), kept);
    let pairs = raw(&schema.metadata).into_iter().filter(|(key, _)| key != STORED_SCHEMA);
    let pairs = pairs.map(|(key, value)| KeyValue::new(key, value));
    pairs.chain([KeyValue::new(STORED_SCHEMA.into(), stored(schema))]).collect()
}

/// The schema with codes that can number each leaf's `num_entries`, unless it has those already.
///
/// A row group merges the dictionaries of its batches, and pyarrow cannot read one that has outgrown its codes.
pub fn with_wider_codes(schema: &Schema, num_entries: &[u64]) -> Option<Schema> {
    fn widened(field: &FieldRef, num_entries: &mut std::slice::Iter<u64>) -> FieldRef {
        let data_type = if field.data_type().is_nested() {
            let children = child_fields(field.data_type());
            with_child_fields(field.data_type(), children.iter().map(|child| widened(child, num_entries)))
        } else {
            let needed = num_entries.next().copied().unwrap_or(0);
            let DataType::Dictionary(codes, values) = field.data_type() else { return field.clone() };
            let wider = match code_bytes(codes, needed) as usize {
                width if Some(width) == codes.primitive_width() => return field.clone(),
                2 => DataType::Int16,
                _ => DataType::Int32,
            };
            DataType::Dictionary(wider.into(), values.clone())
        };
        Field::clone(field).with_data_type(data_type).into()
    }
    let mut num_entries = num_entries.iter();
    let fields: Fields = schema.fields.iter().map(|field| widened(field, &mut num_entries)).collect();
    (fields != schema.fields).then(|| Schema::new_with_metadata(fields, schema.metadata.clone()))
}

fn stored(schema: &Schema) -> String {
    let fields: Vec<_> = schema.fields.iter().map(with_raw_metadata).collect();
    let schema = Schema::new_with_metadata(fields, raw(&schema.metadata));
    let (mut dictionaries, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
    let mut message = IpcDataGenerator::default()
        .schema_to_bytes_with_dictionary_tracker(&schema, &mut dictionaries, &options)
        .ipc_message;
    message.resize(message.len().next_multiple_of(8), 0);
    BASE64_STANDARD.encode([&[0xff; 4], &(message.len() as u32).to_le_bytes(), &message[..]].concat())
}

/// The crates take strings, and metadata may be any bytes.
fn raw(pairs: &Metadata) -> Metadata {
    // SAFETY: these strings are only compared, and copied into a message, both as bytes.
    let raw = |text: &str| unsafe { String::from_utf8_unchecked(metadata::to_bytes(text)) };
    pairs.iter().map(|(key, value)| (raw(key), raw(value))).collect()
}

fn with_raw_metadata(field: &FieldRef) -> FieldRef {
    let data_type = with_child_fields(field.data_type(), child_fields(field.data_type()).iter().map(with_raw_metadata));
    Field::clone(field).with_data_type(data_type).with_metadata(raw(field.metadata())).into()
}
