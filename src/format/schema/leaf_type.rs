//! The Arrow type of a Parquet leaf, as pyarrow chooses it, and how its values get there.

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::Type as Physical;

use super::annotation::Annotation;
use super::projection::{Conversion, INT96_IS_EXACT, Output};
use crate::error::Error;
use crate::format::value::nanoseconds_in;

pub fn int96_out_of_range() -> Error {
    Error::Limit(
        "an INT96 timestamp lies outside the range of its unit, which for nanoseconds is 1677 to 2262, \
         or is finer than the unit of the schema or of the other files; pass coerce_int96_timestamp_unit, such as \"us\""
            .into(),
    )
}

pub fn decimal_too_wide() -> Error {
    Error::Corrupt("a decimal is empty, or wider than its precision allows".into())
}

/// The type that the annotation gives, and the name of its extension type. An annotation that does not suit the
/// physical type is ignored.
pub fn annotated(
    annotation: Annotation,
    physical: Physical,
    stride: u32,
    int96_unit: TimeUnit,
) -> (DataType, Option<&'static str>) {
    use {Annotation as A, DataType::*, Physical::*, TimeUnit::Millisecond};
    let data_type = match (annotation, physical) {
        (A::Null, _) => Null,
        (A::String, BYTE_ARRAY) => Utf8,
        (A::Json, BYTE_ARRAY) => return (Utf8, Some("arrow.json")),
        (A::Uuid, FIXED_LEN_BYTE_ARRAY) if stride == 16 => return (FixedSizeBinary(16), Some("arrow.uuid")),
        (A::Float16, FIXED_LEN_BYTE_ARRAY) if stride == 2 => Float16,
        (A::Timestamp { unit, is_utc }, INT64) => Timestamp(unit, is_utc.then(|| "UTC".into())),
        (A::Time(Millisecond), INT32) => Time32(Millisecond),
        (A::Time(unit), INT64) if unit != Millisecond => Time64(unit),
        (A::Date, INT32) => Date32,
        (A::Signed(8), INT32) => Int8,
        (A::Signed(16), INT32) => Int16,
        (A::Unsigned(8), INT32) => UInt8,
        (A::Unsigned(16), INT32) => UInt16,
        (A::Unsigned(32), INT32) => UInt32,
        (A::Unsigned(64), INT64) => UInt64,
        (
            A::Decimal { precision: precision @ 1..=76, scale: scale @ 0..=76 },
            INT32 | INT64 | BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY,
        ) => (if precision <= 38 { Decimal128 } else { Decimal256 })(precision as u8, scale as i8),
        (_, BOOLEAN) => Boolean,
        (_, INT32) => Int32,
        (_, INT64) => Int64,
        (_, INT96) => Timestamp(int96_unit, None),
        (_, FLOAT) => Float32,
        (_, DOUBLE) => Float64,
        (_, BYTE_ARRAY) => Binary,
        (_, FIXED_LEN_BYTE_ARRAY) => FixedSizeBinary(stride as i32),
    };
    (data_type, None)
}

/// Brings back what the stored Arrow type says and Parquet cannot.
pub fn restored(annotated: DataType, stored: &DataType) -> DataType {
    use DataType::*;
    match (&annotated, stored) {
        (Timestamp(unit, Some(_)), Timestamp(_, Some(zone))) => Timestamp(*unit, Some(zone.clone())),
        (Utf8 | Binary, Dictionary(index, _)) => Dictionary(index.clone(), Box::new(annotated)),
        (Int64, Duration(_)) | (Utf8, LargeUtf8 | Utf8View) | (Binary, LargeBinary | BinaryView) => stored.clone(),
        (Decimal128(precision, scale), Decimal32(p, s) | Decimal64(p, s) | Decimal256(p, s))
            if (precision, scale) == (p, s) =>
        {
            stored.clone()
        }
        _ => annotated,
    }
}

/// For INT96 timestamps in a unit that the user has not chosen to round them to.
pub fn exact_int96(unit: TimeUnit) -> Output {
    Output::Fixed {
        conversion: Conversion::Int96,
        width: 8,
        parameter: u64::from(nanoseconds_in(unit)) | INT96_IS_EXACT,
    }
}

pub fn output(data_type: &DataType, physical: Physical) -> Output {
    use DataType::*;
    let width = match data_type {
        Null => return Output::Null,
        Boolean => return Output::Boolean,
        Utf8 | Binary => return Output::Strings { offset_bytes: 4 },
        LargeUtf8 | LargeBinary => return Output::Strings { offset_bytes: 8 },
        Utf8View | BinaryView => return Output::Views,
        Dictionary(..) => return Output::Dictionary,
        FixedSizeBinary(width) => *width as u32,
        primitive => primitive.primitive_width().expect("a leaf has no other type") as u32,
    };
    let (conversion, parameter) = match (physical, data_type) {
        (Physical::INT96, Timestamp(unit, _)) => (Conversion::Int96, nanoseconds_in(*unit).into()),
        (Physical::INT32, _) if width > 4 => (Conversion::SignExtend, 4),
        (Physical::INT64, _) if width > 8 => (Conversion::SignExtend, 8),
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, _) if data_type.is_decimal() => {
            (Conversion::BigEndian, 0)
        }
        _ => (Conversion::Copy, 0),
    };
    Output::Fixed { conversion, width, parameter }
}
