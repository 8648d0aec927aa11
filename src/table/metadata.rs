//! The metadata of schemas, and what other libraries keep in it.
//!
//! Keys and values of metadata may be any bytes, such as a pickle, but arrow-rs holds strings.
//! So in a field's or a schema's metadata, each character stands for one byte.

use std::ops::Range;

use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema, TimeUnit};
use serde_json::Value;

pub fn from_bytes(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() => text.into(),
        _ => bytes.iter().map(|&byte| char::from(byte)).collect(),
    }
}

pub fn to_bytes(text: &str) -> Vec<u8> {
    if text.is_ascii() { text.into() } else { text.chars().map(|character| character as u8).collect() }
}

/// Keys under which other writers store a schema as JSON. Their readers trust it more than the Parquet schema.
pub const FOREIGN_SCHEMAS: [&str; 4] = [SPARK_SCHEMA, "parquet.avro.schema", "avro.schema", "iceberg.schema"];
const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";

/// A value in pandas' metadata, and where its text is. The rest is not parsed: it may be long, or hold a NaN.
pub fn pandas_value(pandas: &[u8], key: &str) -> Option<(Range<usize>, Value)> {
    let key = format!("\"{key}\":");
    let start = pandas.windows(key.len()).position(|window| window == key.as_bytes())? + key.len();
    let mut values = serde_json::Deserializer::from_slice(&pandas[start..]).into_iter();
    let value = values.next()?.ok()?;
    Some((start..start + values.byte_offset(), value))
}

pub fn pandas_list(pandas: &[u8], key: &str) -> Option<Vec<Value>> {
    serde_json::from_value(pandas_value(pandas, key)?.1).ok()
}

/// The metadata stays as it is unless `edit` changes the value.
pub fn edit_pandas_value(metadata: &mut Metadata, key: &str, edit: impl FnOnce(&mut Value)) {
    let Some(mut pandas) = metadata.get("pandas").map(|text| to_bytes(text)) else { return };
    let Some((place, before)) = pandas_value(&pandas, key) else { return };
    let mut after = before.clone();
    edit(&mut after);
    if after != before {
        pandas.splice(place, after.to_string().into_bytes());
        metadata.insert("pandas", from_bytes(&pandas));
    }
}

pub fn edit_pandas_list(metadata: &mut Metadata, key: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    edit_pandas_value(metadata, key, |value| {
        if let Value::Array(list) = value {
            edit(list);
        }
    });
}

/// For rows in another order, or of several files. pandas would label any rows with a stored range of their length.
pub fn without_range_index(metadata: &Metadata) -> Metadata {
    let mut metadata = metadata.clone();
    // The default range says no more than the lack of an index does.
    let is_default = |range: &Value| range["start"] == 0 && range["step"] == 1 && range["name"].is_null();
    edit_pandas_list(&mut metadata, "index_columns", |index| {
        index.retain(|level| level["kind"] != "range" || is_default(level));
    });
    metadata
}

/// The schema's metadata, less other writers' schemas that no longer describe its columns.
pub fn without_stale_schemas(schema: &Schema) -> Metadata {
    let mut metadata = schema.metadata.clone();
    metadata.retain(|key, text| {
        !FOREIGN_SCHEMAS.contains(&key.as_str())
            || serde_json::from_slice(&to_bytes(text))
                .is_ok_and(|record| describes_fields(&record, &schema.fields, key == SPARK_SCHEMA))
    });
    metadata
}

fn describes_fields(record: &Value, fields: &Fields, is_spark: bool) -> bool {
    let describes = |(described, field): (&Value, &FieldRef)| {
        described["name"] == **field.name()
            && (!is_spark || describes_field(&described["type"], &described["nullable"], field))
    };
    record["fields"].as_array().is_some_and(|all| all.len() == fields.len() && all.iter().zip(fields).all(describes))
}

/// By the JSON form of Spark's types.
fn describes_field(spark: &Value, is_nullable: &Value, field: &Field) -> bool {
    use DataType::*;
    let spark = spark.get("sqlType").unwrap_or(spark);
    let data_type = super::values_of(field.data_type());
    let is_named = |names: &[&str]| spark.as_str().is_some_and(|own| names.iter().any(|name| own.starts_with(name)));
    let has_type = match data_type {
        Struct(fields) => spark == "variant" || describes_fields(spark, fields, true),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            describes_field(&spark["elementType"], &spark["containsNull"], item)
        }
        Map(entries, _) => matches!(entries.data_type(), Struct(pair)
            if describes_field(&spark["keyType"], &Value::Null, &pair[0])
                && describes_field(&spark["valueType"], &spark["valueContainsNull"], &pair[1])),
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            *spark == format!("decimal({precision},{scale})")
        }
        Boolean => is_named(&["boolean"]),
        Int8 => is_named(&["byte"]),
        Int16 => is_named(&["short"]),
        Int32 => is_named(&["integer", "interval year", "interval month"]),
        Int64 => is_named(&["long", "interval day", "interval hour", "interval minute", "interval second"]),
        Float32 => is_named(&["float"]),
        Float64 => is_named(&["double"]),
        Utf8 | LargeUtf8 | Utf8View => is_named(&["string", "char", "varchar"]),
        Binary | LargeBinary | BinaryView => is_named(&["binary"]),
        Date32 => is_named(&["date"]),
        Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, _) => is_named(&["timestamp"]),
        _ => false,
    };
    has_type && (*is_nullable != false || !field.is_nullable())
}
