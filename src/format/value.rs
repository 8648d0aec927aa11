//! Literals and the bounds of statistics, in one form in which they compare.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::i256;
use arrow_schema::{DataType, TimeUnit};
use parquet::basic::Type as Physical;

#[derive(Clone, PartialEq, PartialOrd)]
pub enum Value {
    /// Also booleans, decimals without their point, and times in their unit.
    Integer(i256),
    Float(f64),
    Bytes(Vec<u8>),
}

/// Two types of one scale give the same `Value` for the same thing.
#[derive(PartialEq)]
pub enum Scale<'a> {
    Integer {
        digits_after_point: i8,
    },
    Float,
    Bytes,
    /// `unit` is in nanoseconds.
    Time {
        kind: TimeKind,
        unit: i64,
    },
    Own(&'a DataType),
}

/// Times of one kind compare with each other.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TimeKind {
    /// A timestamp with a zone, which counts in UTC.
    Instant,
    /// A timestamp without a zone, or a date.
    LocalTimestamp,
    TimeOfDay,
    Duration,
}

impl<'a> Scale<'a> {
    pub fn of(data_type: &'a DataType) -> Self {
        use DataType::*;
        const DAY_NANOSECONDS: i64 = 86_400_000_000_000;
        let time = |kind, unit: TimeUnit| Self::Time { kind, unit: nanoseconds_in(unit).into() };
        match *data_type {
            Timestamp(unit, Some(_)) => time(TimeKind::Instant, unit),
            Timestamp(unit, None) => time(TimeKind::LocalTimestamp, unit),
            Date32 => Self::Time { kind: TimeKind::LocalTimestamp, unit: DAY_NANOSECONDS },
            Date64 => time(TimeKind::LocalTimestamp, TimeUnit::Millisecond),
            Time32(unit) | Time64(unit) => time(TimeKind::TimeOfDay, unit),
            Duration(unit) => time(TimeKind::Duration, unit),
            Dictionary(_, ref values) => Self::of(values),
            Decimal32(_, digits) | Decimal64(_, digits) | Decimal128(_, digits) | Decimal256(_, digits) => {
                Self::Integer { digits_after_point: digits }
            }
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            _ if data_type.is_integer() => Self::Integer { digits_after_point: 0 },
            _ if data_type.is_floating() => Self::Float,
            _ => Self::Own(data_type),
        }
    }
}

/// The nearest value of a type of floats.
pub fn round_float(number: f64, data_type: &DataType) -> f64 {
    match data_type {
        DataType::Dictionary(_, values) => round_float(number, values),
        DataType::Float16 => half::f16::from_f64(number).into(),
        DataType::Float32 => (number as f32).into(),
        _ => number,
    }
}

/// A bound of the rounded number. Halves are rounded by way of single precision in some places and at once in others,
/// so their bound covers both.
fn round_outward(number: f64, data_type: &DataType, is_upper: bool) -> f64 {
    let at_once = round_float(number, data_type);
    if !rounds(&DataType::Float32, data_type) || at_once == number {
        return at_once;
    }
    let single = number as f32;
    round_float(if is_upper { single.next_up() } else { single.next_down() }.into(), data_type)
}

/// Whether a cast between two types of one scale may give different values the same result.
pub fn rounds(from: &DataType, to: &DataType) -> bool {
    let tenth = round_float(0.1, from);
    Scale::of(to) == Scale::Float && round_float(tenth, to) != tenth
}

fn integer(little_endian: &[u8], is_signed: bool) -> Option<Value> {
    let mut wide = [if is_signed && *little_endian.last()? >= 128 { 255 } else { 0 }; 32];
    wide.get_mut(..little_endian.len())?.copy_from_slice(little_endian);
    Some(Value::Integer(i256::from_le_bytes(wide)))
}

impl Value {
    /// Those that are not null. `None` if the type has no order here.
    pub fn of_literals(literals: &ArrayRef) -> Option<Vec<Self>> {
        let data_type = literals.data_type();
        let valid = (0..literals.len()).filter(|&index| literals.is_valid(index));
        match Scale::of(data_type) {
            Scale::Bytes => {
                let strings = arrow_cast::cast(literals, &DataType::LargeBinary).ok()?;
                Some(strings.as_binary::<i64>().iter().flatten().map(|bytes| Self::Bytes(bytes.into())).collect())
            }
            Scale::Float => {
                let numbers = arrow_cast::cast(literals, &DataType::Float64).ok()?;
                Some(numbers.as_primitive::<Float64Type>().iter().flatten().map(Self::Float).collect())
            }
            _ if *data_type == DataType::Boolean => {
                valid.map(|index| integer(&[literals.as_boolean().value(index).into()], false)).collect()
            }
            _ => {
                let width = data_type.primitive_width()?;
                let data = literals.to_data();
                let bytes = &data.buffers()[0][data.offset() * width..];
                valid.map(|index| integer(&bytes[index * width..][..width], !data_type.is_unsigned_integer())).collect()
            }
        }
    }

    /// From the PLAIN encoding, without a length in front.
    pub fn of_plain(bytes: &[u8], physical: Physical, data_type: &DataType) -> Option<Self> {
        use Physical::*;
        match (physical, bytes.len(), Scale::of(data_type)) {
            (BOOLEAN, 1, _) => integer(&[bytes[0] & 1], false),
            (INT32, 4, _) | (INT64, 8, _) => {
                // A narrow integer is read from its low bytes, so bits beyond those make it another number.
                let narrow_bytes =
                    data_type.primitive_width().filter(|_| data_type.is_integer()).unwrap_or(bytes.len());
                let read = |bytes| integer(bytes, !data_type.is_unsigned_integer());
                read(bytes)
                    .filter(|whole| narrow_bytes >= bytes.len() || read(&bytes[..narrow_bytes]).as_ref() == Some(whole))
            }
            (FLOAT, ..) => Some(Self::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())),
            (DOUBLE, ..) => Some(Self::Float(f64::from_le_bytes(bytes.try_into().ok()?))),
            (FIXED_LEN_BYTE_ARRAY, _, Scale::Float) => {
                Some(Self::Float(half::f16::from_le_bytes(bytes.try_into().ok()?).into()))
            }
            (FIXED_LEN_BYTE_ARRAY, _, Scale::Integer { .. }) => {
                integer(&bytes.iter().rev().copied().collect::<Vec<_>>(), true)
            }
            (BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY, _, Scale::Bytes) => Some(Self::Bytes(bytes.into())),
            _ => None,
        }
    }

    /// `None` if equal values may have other bytes.
    pub fn to_plain(&self, physical: Physical, stride: u32) -> Option<Vec<u8>> {
        use Physical::*;
        Some(match (self, physical) {
            (Self::Integer(number), INT32 | INT64) => number.to_le_bytes()[..stride as usize].into(),
            (Self::Integer(number), FIXED_LEN_BYTE_ARRAY) => {
                number.to_be_bytes()[32usize.checked_sub(stride as usize)?..].into()
            }
            (&Self::Float(number), _) if number == 0.0 || number.is_nan() => return None,
            (&Self::Float(number), FLOAT) => (number as f32).to_le_bytes().into(),
            (&Self::Float(number), DOUBLE) => number.to_le_bytes().into(),
            (Self::Bytes(bytes), _) => bytes.clone(),
            _ => return None,
        })
    }

    /// Given an upper or a lower bound of some values, the same bound of their casts. `None` if the cast may not keep
    /// their order.
    pub fn cast_bound(self, from: &DataType, to: &DataType, is_upper: bool) -> Option<Self> {
        let ten = i256::from_i128(10);
        let (count, multiplier, divisor) = match (self, Scale::of(from), Scale::of(to)) {
            (Self::Float(number), _, Scale::Float) => return Some(Self::Float(round_outward(number, to, is_upper))),
            (Self::Integer(count), Scale::Integer { digits_after_point: 0 }, Scale::Float) => {
                let count = count.to_i128()?;
                let rough = count as f64;
                let outward = if is_upper { rough.next_up() } else { rough.next_down() };
                return Some(Self::Float(round_outward(
                    if rough as i128 == count { rough } else { outward },
                    to,
                    is_upper,
                )));
            }
            (value, own, wanted) if own == wanted => return Some(value),
            (
                Self::Integer(count),
                Scale::Integer { digits_after_point: own },
                Scale::Integer { digits_after_point },
            ) => {
                let added = i32::from(digits_after_point) - i32::from(own);
                let power = ten.checked_pow(added.unsigned_abs())?;
                if added > 0 { (count, power, i256::ONE) } else { (count, i256::ONE, power) }
            }
            (Self::Integer(count), Scale::Time { kind: own_kind, unit: own }, Scale::Time { kind, unit })
                if own_kind == kind =>
            {
                (count, i256::from_i128(own.into()), i256::from_i128(unit.into()))
            }
            _ => return None,
        };
        let scaled = count.checked_mul(multiplier)?;
        let remainder = scaled % divisor;
        let is_cut_inward = if is_upper { remainder.is_positive() } else { remainder.is_negative() };
        Some(Self::Integer(scaled / divisor + if is_cut_inward { remainder.signum() } else { i256::ZERO }))
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(number) if number.is_nan())
    }
}

pub fn nanoseconds_in(unit: TimeUnit) -> u32 {
    [1_000_000_000, 1_000_000, 1_000, 1][unit as usize]
}
