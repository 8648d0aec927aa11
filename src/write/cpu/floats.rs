//! The `parquet` crate bounds floats in IEEE 754's total order, and our footers declare the type's own order.
//! There NaN is never a bound, and a bound of zero covers both signs.

use parquet::basic::LogicalType;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{AsBytes, FixedLenByteArray};
use parquet::errors::Result;
use parquet::file::page_index::column_index::ColumnIndexMetaData as Index;
use parquet::file::statistics::{Statistics, ValueStatistics};

pub fn in_type_order(mut chunk: ColumnCloseResult) -> Result<ColumnCloseResult> {
    let is_half = chunk.metadata.column_descr().logical_type_ref() == Some(&LogicalType::Float16);
    let statistics = match chunk.metadata.statistics() {
        Some(Statistics::Float(own)) => Statistics::Float(bounds(own, [-0.0, 0.0])),
        Some(Statistics::Double(own)) => Statistics::Double(bounds(own, [-0.0, 0.0])),
        Some(Statistics::FixedLenByteArray(own)) if is_half => {
            Statistics::FixedLenByteArray(bounds(own, [0x80, 0].map(|sign| FixedLenByteArray::from(vec![0, sign]))))
        }
        _ => return Ok(chunk),
    };
    chunk.metadata = chunk.metadata.into_builder().set_statistics(statistics).build()?;
    // A page of NaNs alone has no bounds, and a column index must have them all.
    chunk.column_index.take_if(|index| match index {
        Index::FLOAT(pages) => pages.min_values_iter().flatten().any(|min| min.is_nan()),
        Index::DOUBLE(pages) => pages.min_values_iter().flatten().any(|min| min.is_nan()),
        Index::FIXED_LEN_BYTE_ARRAY(pages) => pages.min_values_iter().flatten().any(|min| number(min).is_nan()),
        _ => false,
    });
    Ok(chunk)
}

fn bounds<T: AsBytes + Clone>(own: &ValueStatistics<T>, [low_zero, high_zero]: [T; 2]) -> ValueStatistics<T> {
    let bound = |value: Option<&T>, zero| {
        let value = value.filter(|value| !number(value.as_bytes()).is_nan())?;
        Some(if number(value.as_bytes()) == 0.0 { zero } else { value.clone() })
    };
    let (min, max) = (bound(own.min_opt(), low_zero), bound(own.max_opt(), high_zero));
    ValueStatistics::new(min, max, None, own.null_count_opt(), false).with_nan_count(own.nan_count_opt())
}

fn number(bytes: &[u8]) -> f64 {
    match *bytes {
        [a, b] => half::f16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()),
    }
}
