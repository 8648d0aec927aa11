//! Gives what some files store the columns and the types of the whole scan.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, FieldRef, Fields};
use indexmap::IndexMap;

use crate::compute::{self, Made};
use crate::cuda::Meter;
use crate::error::{Error, Result, bail};
use crate::plan::columns::Origin;
use crate::plan::fit::{Identity, stands_in};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{RowSelection, count_rows};
use crate::table::{Array, Location, Table, child_fields, retyped};

pub fn reshape(plan: &ReadPlan, selections: &[RowSelection], stored: Table, meter: &Arc<Meter>) -> Result<Table> {
    let columns = &plan.columns;
    let schema_group = columns.schema_group(selections.first().map_or(0, |selection| selection.file));
    if schema_group.is_result() {
        return Ok(stored);
    }
    let is_stored = |column: &usize| schema_group.place(*column).is_some();
    let (kept, lacking): (Vec<_>, Vec<_>) = (0..columns.fields.len()).partition(is_stored);
    let mut arrays = stored.columns.to_vec();
    for (array, &column) in arrays.iter_mut().zip(&kept) {
        if let Some(identity) = &columns.identities[column] {
            adapt_to_table(array, &columns.fields[column], identity, stored.location, meter)?;
        }
    }
    let stored = stored.with_columns(arrays, stored.num_rows);
    let fields: Fields = kept.iter().map(|&column| columns.fields[column].clone()).collect();
    let converted = compute::convert(&stored, &fields, meter)
        .map_err(|error| name_the_file(error, plan, selections, &stored, &fields, meter))?;
    let mut converted = converted.columns.iter().cloned();
    let mut made = make(plan, selections, &lacking, &stored, meter)?.into_iter();
    let arrays =
        (0..columns.fields.len()).filter_map(|column| if is_stored(&column) { converted.next() } else { made.next() });
    Ok(Table::new(arrays.collect(), columns.metadata.clone(), stored.num_rows, stored.location))
}

/// The columns that the files do not store, with the rows and in the place of `stored`.
fn make(
    plan: &ReadPlan,
    selections: &[RowSelection],
    lacking: &[usize],
    stored: &Table,
    meter: &Arc<Meter>,
) -> Result<Vec<Array>> {
    let columns = &plan.columns;
    let filled = || selections.iter().filter(|selection| !selection.rows.is_empty());
    let recipe = |column: usize| match (columns.origins[column], columns.constants(column)) {
        (Origin::RowIndex, _) => {
            let indices = filled()
                .flat_map(|one| one.rows.ranges().map(|rows| one.first_index + rows.start..one.first_index + rows.end));
            Made::Ranges(indices.collect())
        }
        (_, None) => Made::Nulls,
        (_, Some(index)) => {
            let column = &plan.dataset.file_columns[index];
            let runs = filled().map(|selection| (column.indices[selection.file], selection.num_rows())).collect();
            Made::Runs { values: column.values.clone(), runs }
        }
    };
    for &column in lacking.iter().filter(|&&column| !columns.fields[column].is_nullable()) {
        let Some(constants) = columns.constants(column).map(|index| &plan.dataset.file_columns[index]) else {
            continue;
        };
        if let Some(selection) = filled().find(|selection| constants.indices[selection.file].is_none()) {
            let (file, name) = (plan.dataset.files[selection.file].source.name(), columns.fields[column].name());
            bail!(Schema, "{file}: there is no value for column {name:?}, and the schema does not let it be null");
        }
    }
    // Files may lack thousands of columns, so the null columns of one type share their memory.
    let mut recipes = IndexMap::new();
    let mut place_of = |column: usize| {
        let (field, recipe) = (&columns.fields[column], recipe(column));
        let entry = recipes.entry(if let Made::Nulls = recipe { Ok(field.data_type()) } else { Err(column) });
        let place = entry.index();
        entry.or_insert_with(|| (field.clone(), recipe));
        place
    };
    let places: Vec<_> = lacking.iter().map(|&column| place_of(column)).collect();
    let made = compute::make(&recipes.into_values().collect::<Vec<_>>(), stored.num_rows, stored.location, meter)?;
    let array = |(&column, place): (&usize, usize)| {
        let made: &Array = &made[place];
        Array { field: retyped(&columns.fields[column], made.data_type().clone()), ..made.clone() }
    };
    Ok(lacking.iter().zip(places).map(array).collect())
}

/// Adds the fields that a table's structs gained, with a default, after the files were written. Also drops the
/// nanoseconds of a file that was taken into a table of microseconds, as the table's own libraries do.
fn adapt_to_table(
    array: &mut Array,
    field: &FieldRef,
    identity: &Identity,
    location: Location,
    meter: &Arc<Meter>,
) -> Result<()> {
    if let (DataType::Timestamp(own, zone), DataType::Timestamp(unit, _)) = (array.data_type(), field.data_type())
        && own > unit
    {
        let coarser = retyped(&array.field, DataType::Timestamp(*unit, zone.clone()));
        let times = array.clone().moved(location, None, meter)?.to_arrow();
        let times = arrow_cast::cast(&times, coarser.data_type()).expect("every timestamp has a coarser one");
        *array = Array::from_arrow(coarser, &times)?.moved(None, location, meter)?;
    }
    if !array.data_type().is_nested() {
        return Ok(());
    }
    let constant = |field: &FieldRef, value: &ArrayRef, len: u64| -> Result<Array> {
        let one_run = Made::Runs { values: value.clone(), runs: vec![(Some(0), len)] };
        Ok(compute::make(&[(field.clone(), one_run)], len, location, meter)?.remove(0))
    };
    if let Some(default) = identity.default.as_ref().filter(|_| stands_in(&array.field, field)) {
        let Array { validity, null_count, len, .. } = array.clone();
        *array = Array { validity, null_count, ..constant(field, default, len)? };
        return Ok(());
    }
    let is_struct = matches!(array.data_type(), DataType::Struct(_));
    for (field, identity) in child_fields(field.data_type()).into_iter().zip(&identity.children) {
        let child = array.children.iter_mut().find(|child| !is_struct || child.field.name() == field.name());
        match (child, &identity.default) {
            (Some(child), _) => adapt_to_table(child, &field, identity, location, meter)?,
            (None, Some(default)) => array.children.push(constant(&field, default, array.len)?),
            (None, None) => {}
        }
    }
    array.settle();
    Ok(())
}

/// The rows of many files are converted together, so the one with a value that does not fit has to be searched for.
fn name_the_file(
    error: Error,
    plan: &ReadPlan,
    selections: &[RowSelection],
    stored: &Table,
    fields: &Fields,
    meter: &Arc<Meter>,
) -> Error {
    let mut first_row = 0;
    for of_file in selections.chunk_by(|a, b| a.file == b.file) {
        let rows = first_row..first_row + count_rows(of_file);
        first_row = rows.end;
        let name = plan.dataset.files[of_file[0].file].source.name();
        match compute::slice(stored, rows, meter).and_then(|part| compute::convert(&part, fields, meter)) {
            Err(Error::Limit(cause)) => {
                return Error::Limit(format!(
                    "{name}: {cause}; in read_parquet or scan_parquet, pass a schema that holds it"
                ));
            }
            Err(error) => return error.at(name),
            Ok(_) => {}
        }
    }
    error
}

/// At least one piece. They are freed once they are joined.
pub fn join(pieces: Vec<Table>, meter: &Arc<Meter>) -> Result<Table> {
    compute::concat(&pieces, meter)
}

/// Joins the last pieces once they are many and short, since an array takes hundreds of bytes besides its rows.
pub fn join_small(pieces: &mut Vec<Table>, meter: &Arc<Meter>) -> Result<()> {
    const SHORT_ROWS: u64 = 512;
    const MOST_ARRAYS: usize = 16 << 10;
    const LEAST_PIECES: usize = 16;
    let num_columns = pieces.first().map_or(0, |piece| piece.columns.len());
    let enough = LEAST_PIECES.max(MOST_ARRAYS / num_columns.max(1));
    if let Some(first) = pieces.len().checked_sub(enough)
        && pieces[first..].iter().all(|piece| piece.num_rows < SHORT_ROWS)
    {
        let joined = join(pieces.split_off(first), meter)?;
        pieces.push(joined);
    }
    Ok(())
}
