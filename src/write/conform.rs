//! Gives a table the fields of the file that it goes into.

use arrow_schema::{DataType, Field, FieldRef, Schema};

use crate::error::{Error, Result, bail};
use crate::table::{Array, Table, with_child_fields};

/// Names and types must agree, but for the widths of offsets and of dictionary codes. The file decides what is
/// nullable, and the engines refuse a null where none may be.
pub fn conform(table: &Table, schema: &Schema) -> Result<Table> {
    if table.schema.fields == schema.fields {
        return Ok(table.clone());
    }
    if table.columns.len() != schema.fields.len() {
        bail!(Argument, "the data has {} columns, and the file's schema {}", table.columns.len(), schema.fields.len());
    }
    let column = |(array, wanted): (&Array, &FieldRef)| {
        named_as(array, wanted).ok_or_else(|| {
            let [own, wanted] =
                [&array.field, wanted].map(|field| format!("{:?} of {}", field.name(), field.data_type()));
            Error::Argument(format!("the data has a column {own} where the file's schema has {wanted}"))
        })
    };
    let columns = table.columns.iter().zip(&schema.fields).map(column).collect::<Result<_>>()?;
    Ok(Table::new(columns, schema.metadata.clone(), table.num_rows, table.location))
}

fn named_as(array: &Array, wanted: &Field) -> Option<Array> {
    (array.field.name() == wanted.name()).then(|| typed_as(array, wanted))?
}

fn typed_as(array: &Array, wanted: &Field) -> Option<Array> {
    use DataType::*;
    let item = |wanted: &Field| typed_as(&array.children[0], wanted).map(|item| vec![item]);
    let children = match (array.data_type(), wanted.data_type()) {
        (Struct(own), Struct(fields)) if own.len() == fields.len() => {
            array.children.iter().zip(fields).map(|(child, field)| named_as(child, field)).collect::<Option<_>>()?
        }
        (List(_) | LargeList(_), List(field) | LargeList(field))
        | (ListView(_) | LargeListView(_), ListView(field) | LargeListView(field)) => item(field)?,
        (FixedSizeList(_, own), FixedSizeList(field, size)) if own == size => item(field)?,
        // Libraries name the key and the value as they like.
        (Map(..), Map(entries, _)) => {
            let (own, Struct(pair)) = (&array.children[0], entries.data_type()) else { return None };
            let pair = own.children.iter().zip(pair).map(|(child, field)| typed_as(child, field));
            vec![rebuilt(own, entries, pair.collect::<Option<_>>()?)]
        }
        (own, other) if narrowed(own) == narrowed(other) => array.children.clone(),
        _ => return None,
    };
    Some(rebuilt(array, wanted, children))
}

fn rebuilt(array: &Array, wanted: &Field, children: Vec<Array>) -> Array {
    let fields = children.iter().map(|child| child.field.clone());
    let data_type = match (with_child_fields(array.data_type(), fields), wanted.data_type()) {
        (DataType::Map(entries, _), DataType::Map(_, is_sorted)) => DataType::Map(entries, *is_sorted),
        (own, _) => own,
    };
    let field = wanted.clone().with_data_type(data_type).into();
    Array { field, children, validity: array.validity.clone(), buffers: array.buffers.clone(), ..*array }
}

fn narrowed(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        LargeUtf8 => Utf8,
        LargeBinary => Binary,
        Dictionary(_, values) => Dictionary(Int32.into(), narrowed(values).into()),
        other => other.clone(),
    }
}
