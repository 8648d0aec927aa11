//! How dates and times change on their way into a file.

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::{LogicalType, TimeUnit as StoredUnit, Type as Physical};
use parquet::schema::types::ColumnDescriptor;

use crate::format::value::nanoseconds_in;

#[derive(Clone, Copy)]
pub enum TimeConversion {
    Multiply(u32),
    /// Rounds towards zero, as pyarrow does.
    Divide {
        divisor: u32,
        must_be_exact: bool,
    },
    /// The nanoseconds of the day in eight bytes, and the Julian day in four.
    Int96 {
        nanoseconds_per_unit: u32,
    },
}

impl TimeConversion {
    /// `None` if the values are stored as they are.
    pub fn of(data_type: &DataType, leaf: &ColumnDescriptor, may_truncate: bool) -> Option<Self> {
        let own = match data_type {
            DataType::Date64 => return Some(Self::Divide { divisor: 86_400_000, must_be_exact: false }),
            DataType::Timestamp(unit, _) | DataType::Time32(unit) => nanoseconds_in(*unit),
            _ => return None,
        };
        if leaf.physical_type() == Physical::INT96 {
            return Some(Self::Int96 { nanoseconds_per_unit: own });
        }
        let (LogicalType::Timestamp(time) | LogicalType::Time(time)) = leaf.logical_type_ref()? else { return None };
        let stored = nanoseconds_in(match time.unit {
            StoredUnit::MILLIS => TimeUnit::Millisecond,
            StoredUnit::MICROS => TimeUnit::Microsecond,
            StoredUnit::NANOS => TimeUnit::Nanosecond,
        });
        match own.cmp(&stored) {
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Greater => Some(Self::Multiply(own / stored)),
            std::cmp::Ordering::Less => Some(Self::Divide { divisor: stored / own, must_be_exact: !may_truncate }),
        }
    }
}
