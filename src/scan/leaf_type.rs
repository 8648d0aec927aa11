//! The Arrow type of a Parquet leaf, as pyarrow chooses it, and how its values get there.

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::{self, ConvertedType, LogicalType, Type as Physical};
use parquet::schema::types::ColumnDescriptor;

use super::Output;
use crate::cuda::abi::Conversion;
use crate::error::Error;

pub fn int96_out_of_range() -> Error {
    Error::Limit(
        "an INT96 timestamp lies outside the range of its unit, which for nanoseconds is 1677 to 2262; \
         pass a coarser coerce_int96_timestamp_unit, such as \"us\""
            .into(),
    )
}

pub fn decimal_too_wide() -> Error {
    Error::Corrupt("a decimal is empty, or wider than its precision allows".into())
}

fn time_unit(unit: &basic::TimeUnit) -> TimeUnit {
    match unit {
        basic::TimeUnit::MILLIS => TimeUnit::Millisecond,
        basic::TimeUnit::MICROS => TimeUnit::Microsecond,
        basic::TimeUnit::NANOS => TimeUnit::Nanosecond,
    }
}

/// The type that the annotations give, and the name of its extension type. The `parquet` crate has checked that
/// they suit the physical type, and has filled in the converted type wherever the logical one has an equal.
pub fn annotated(column: &ColumnDescriptor, int96_unit: TimeUnit) -> (DataType, Option<&'static str>) {
    use {ConvertedType as Converted, DataType::*};
    let utc = || Some("UTC".into());
    let data_type = match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Unknown), _) => Null,
        (Some(LogicalType::Float16), _) => Float16,
        (Some(LogicalType::Uuid), _) => return (FixedSizeBinary(16), Some("arrow.uuid")),
        (_, Converted::JSON) => return (Utf8, Some("arrow.json")),
        (Some(LogicalType::Timestamp(time)), _) => {
            Timestamp(time_unit(&time.unit), utc().filter(|_| time.is_adjusted_to_u_t_c))
        }
        (Some(LogicalType::Time(time)), _) if column.physical_type() == Physical::INT64 => {
            Time64(time_unit(&time.unit))
        }
        (_, Converted::TIMESTAMP_MILLIS) => Timestamp(TimeUnit::Millisecond, utc()),
        (_, Converted::TIMESTAMP_MICROS) => Timestamp(TimeUnit::Microsecond, utc()),
        (_, Converted::TIME_MILLIS) => Time32(TimeUnit::Millisecond),
        (_, Converted::TIME_MICROS) => Time64(TimeUnit::Microsecond),
        (_, Converted::DATE) => Date32,
        (_, Converted::UTF8) => Utf8,
        (_, Converted::INT_8) => Int8,
        (_, Converted::INT_16) => Int16,
        (_, Converted::UINT_8) => UInt8,
        (_, Converted::UINT_16) => UInt16,
        (_, Converted::UINT_32) => UInt32,
        (_, Converted::UINT_64) => UInt64,
        (_, Converted::DECIMAL) if column.type_precision() <= 76 => {
            let (precision, scale) = (column.type_precision() as u8, column.type_scale().max(0) as i8);
            if precision <= 38 { Decimal128(precision, scale) } else { Decimal256(precision, scale) }
        }
        _ => match column.physical_type() {
            Physical::BOOLEAN => Boolean,
            Physical::INT32 => Int32,
            Physical::INT64 => Int64,
            Physical::INT96 => Timestamp(int96_unit, None),
            Physical::FLOAT => Float32,
            Physical::DOUBLE => Float64,
            Physical::BYTE_ARRAY => Binary,
            Physical::FIXED_LEN_BYTE_ARRAY => FixedSizeBinary(column.type_length()),
        },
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

pub fn output(data_type: &DataType, physical: Physical) -> Output {
    use DataType::*;
    let width = match data_type {
        Null => return Output::Null,
        Boolean => return Output::Boolean,
        Utf8 | Binary => return Output::Strings { is_large: false },
        LargeUtf8 | LargeBinary => return Output::Strings { is_large: true },
        Utf8View | BinaryView => return Output::Views,
        Dictionary(..) => return Output::Dictionary,
        FixedSizeBinary(width) => *width as u32,
        primitive => primitive.primitive_width().expect("a leaf has no other type") as u32,
    };
    let (conversion, parameter) = match (physical, data_type) {
        (Physical::INT96, Timestamp(TimeUnit::Second, _)) => (Conversion::Int96, 1_000_000_000),
        (Physical::INT96, Timestamp(TimeUnit::Millisecond, _)) => (Conversion::Int96, 1_000_000),
        (Physical::INT96, Timestamp(TimeUnit::Microsecond, _)) => (Conversion::Int96, 1_000),
        (Physical::INT96, _) => (Conversion::Int96, 1),
        (Physical::INT32, _) if width > 4 => (Conversion::SignExtend, 4),
        (Physical::INT64, _) if width > 8 => (Conversion::SignExtend, 8),
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, _) if data_type.is_decimal() => {
            (Conversion::BigEndian, 0)
        }
        _ => (Conversion::Copy, 0),
    };
    Output::Fixed { conversion, width, parameter }
}
