//! Reads rows by their ranks, in any order.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array as _, ArrayRef, UInt64Array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field};

use super::{Request, Stats, read};
use crate::compute;
use crate::error::{Result, bail};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{count_rows, rows_at};
use crate::runtime::profile::Phases;
use crate::table::{Array, RowSet, Table};

/// The plan has no filter, and `indices` is a table of one column. A null gives a row of nulls. There is no result if
/// an index is out of range.
pub fn take(plan: &ReadPlan, indices: &Table, request: Request, phases: Phases) -> Result<Option<(Table, Stats)>> {
    let meter = Arc::default();
    let indices = indices.to(None, &meter)?.columns[0].to_arrow();
    if !indices.data_type().is_integer() && !indices.is_empty() {
        bail!(WrongType, "indices must be integers, not {}", indices.data_type());
    }
    let refusing_negatives = CastOptions { safe: false, ..CastOptions::default() };
    let Ok(indices) = cast_with_options(&indices, &DataType::UInt64, &refusing_negatives) else { return Ok(None) };
    let indices = indices.as_primitive::<UInt64Type>();
    let mut ranks: Vec<_> = indices.iter().flatten().collect();
    ranks.sort_unstable();
    ranks.dedup();
    if ranks.last().is_some_and(|&last| last >= count_rows(&plan.selections)) {
        return Ok(None);
    }

    // Each row is read once, in the order of the files.
    let selections = rows_at(&plan.selections, &RowSet::of_ranges(ranks.iter().map(|&rank| rank..rank + 1)));
    let (table, stats) = read(&plan.with_selections(selections), request, None, phases)?;
    if indices.null_count() == 0 && **indices.values() == *ranks {
        return Ok(Some((table, stats)));
    }
    let places: UInt64Array = indices.unary(|index| ranks.partition_point(|&rank| rank < index) as u64);
    if places.null_count() == 0 {
        return Ok(Some((compute::take(&table, places.values(), &meter)?, stats)));
    }
    let places = Array::from_arrow(Field::new("", DataType::UInt64, true).into(), &(Arc::new(places) as ArrayRef))?;
    let places = places.moved(None, table.location, &meter)?;
    Ok(compute::take_by(&table, &places, &meter)?.map(|table| (table, stats)))
}
