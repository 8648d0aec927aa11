//! The Parquet schema and the stored metadata that pyarrow would write for an Arrow schema.
//! https://github.com/apache/parquet-format/blob/master/LogicalTypes.md

use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::basic::{LogicalType, Repetition, TimeUnit as Unit, Type as Physical};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::refusal;
use crate::error::{Result, bail};
use crate::table::metadata;
use crate::table::{child_fields, with_child_fields};

const STORED_SCHEMA: &str = "ARROW:schema";

pub fn descriptor(schema: &Schema, decimals_as_integers: bool) -> Result<SchemaDescriptor> {
    let column = |field: &FieldRef| {
        element(field.name(), field, decimals_as_integers)
            .map_err(|error| error.at(format!("column {:?}", field.name())))
    };
    let columns = schema.fields.iter().map(column).collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder("schema").with_fields(columns).build().map_err(refusal)?.into()))
}

fn element(name: &str, field: &Field, decimals_as_integers: bool) -> Result<TypePtr> {
    use DataType::*;
    let repetition = if field.is_nullable() { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let id = field.metadata().get("PARQUET:field_id").and_then(|id| id.parse().ok()).filter(|&id| id >= 0);
    let inner = |name: &str, field: &Field| element(name, field, decimals_as_integers);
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
            let (physical, length, logical) = leaf(flat, field.extension_type_name(), decimals_as_integers)?;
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

/// The physical type, its length or -1, and the logical type.
fn leaf(
    data_type: &DataType,
    extension: Option<&str>,
    decimals_as_integers: bool,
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
        UInt32 => annotated(INT32, L::integer(32, false)),
        UInt64 => annotated(INT64, L::integer(64, false)),
        Float16 => (FIXED_LEN_BYTE_ARRAY, 2, Some(L::Float16)),
        Float32 => plain(FLOAT),
        Float64 => plain(DOUBLE),
        Date32 | Date64 => annotated(INT32, L::Date),
        Time32(of) => annotated(INT32, L::time(false, unit(of))),
        Time64(of) => annotated(INT64, L::time(false, unit(of))),
        Timestamp(of, zone) => {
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
                ..=9 if decimals_as_integers => annotated(INT32, logical),
                ..=18 if decimals_as_integers => annotated(INT64, logical),
                _ => (
                    FIXED_LEN_BYTE_ARRAY,
                    ((f64::from(precision) * 10f64.log2() + 1.0) / 8.0).ceil() as i32,
                    Some(logical),
                ),
            }
        }
        Dictionary(_, values) if !values.is_nested() && !matches!(**values, Dictionary(..)) => {
            leaf(values, None, decimals_as_integers)?
        }
        other => bail!(Unsupported, "Parquet has no type for {other}; cast it to another, or drop it"),
    })
}

/// The schema's own metadata, and the whole schema for Arrow's readers.
pub fn key_values(schema: &Schema) -> Vec<KeyValue> {
    let pairs = raw(&schema.metadata).into_iter().filter(|(key, _)| key != STORED_SCHEMA);
    let pairs = pairs.map(|(key, value)| KeyValue::new(key, value));
    pairs.chain([KeyValue::new(STORED_SCHEMA.into(), stored(schema))]).collect()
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
