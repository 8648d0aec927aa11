//! Gives a batch the types of its scan.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef};

use crate::compute;
use crate::cuda::Meter;
use crate::error::{Error, Result, bail};
use crate::table::{Array, Table, child_fields, has_order, retyped, with_child_fields};

/// Every batch has the scan's types, even if its window needed wider ones.
pub fn with_types(mut batch: Table, fields: &[FieldRef], meter: &Arc<Meter>) -> Result<Table> {
    let widened = |batch: &Table| {
        let mut pairs = batch.schema.fields.iter().zip(fields);
        pairs.position(|(own, wanted)| !Arc::ptr_eq(own, wanted) && own.data_type() != wanted.data_type())
    };
    if widened(&batch).is_some() {
        batch = compute::cast(&batch, &fields.into(), meter)?;
    }
    while let Some(index) = widened(&batch) {
        let field = &fields[index];
        let mut columns = batch.columns.to_vec();
        columns[index] = match with_used_categories(&batch.select(&[index]), field, meter) {
            Ok(column) if column.data_type() == field.data_type() => column,
            Ok(_) | Err(Error::Argument(_)) => bail!(
                Limit,
                "a batch of column {:?} is too large for its type, {}; pass a smaller number of rows, or a schema with a wider type",
                field.name(),
                field.data_type()
            ),
            Err(error) => return Err(error),
        };
        batch = batch.with_columns(columns, batch.num_rows);
    }
    Ok(batch)
}

/// Encodes a table's only column anew. The merged dictionary of several files may outgrow codes that a batch's own values fit.
fn with_used_categories(column: &Table, field: &FieldRef, meter: &Arc<Meter>) -> Result<Array> {
    fn decoded(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Dictionary(_, values) => (**values).clone(),
            other => with_child_fields(other, child_fields(other).iter().map(decoded)),
        };
        retyped(field, data_type)
    }
    // New codes would follow the order of the rows.
    if has_order(field) {
        return Ok(column.columns[0].clone());
    }
    let values = compute::cast(column, &[decoded(field)].into(), meter)?;
    Ok(compute::convert(&values, &[field.clone()].into(), meter)?.columns[0].clone())
}
