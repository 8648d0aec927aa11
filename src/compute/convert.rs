//! Casts to the types that a user asks for. One rule holds at every depth: struct fields match by name, and a value
//! that does not fit is an error. Only floats and decimals are rounded, and only to the nearest value of a float type.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::exact_cast::{can_cast, exact_cast};
use super::gather::Mode;
use super::types::{change, describe, extensions_differ};
use super::{cast, rebuild};
use crate::cuda::Meter;
use crate::error::{Error, Result, bail};
use crate::table::{Array, Layout, Location, Table, child_fields, retyped, values_of};

/// As `cast`, to any fields that `obstacle` allows. The host converts the leaves that no kernel does.
pub fn convert(table: &Table, fields: &Fields, meter: &Arc<Meter>) -> Result<Table> {
    let converter = Converter { location: table.location, meter };
    let prepared = table.columns.iter().zip(fields).map(|(column, field)| {
        converter.column(column, field).map_err(|error| error.at(format_args!("column {:?}", field.name())))
    });
    cast(&table.with_columns(prepared.collect::<Result<_>>()?, table.num_rows), fields, meter)
}

/// Why a field cannot become another, whatever its values are.
pub fn obstacle(from: &Field, to: &Field) -> Option<String> {
    obstacle_within(from, to, false)
}

fn obstacle_within(from: &Field, to: &Field, is_map_entry: bool) -> Option<String> {
    use DataType::*;
    let is_possible = match (values_of(from.data_type()), values_of(to.data_type())) {
        (Null, _) => return None,
        _ if extensions_differ(from, to) => false,
        (FixedSizeList(_, own), FixedSizeList(_, size)) => own == size,
        (own, FixedSizeList(..)) => matches!(Layout::of(own), Layout::Lists { .. }),
        (own, wanted) if own.is_nested() || wanted.is_nested() => change(own, wanted).is_some(),
        (own, wanted) => change(own, wanted).is_some() || can_cast(own, wanted),
    };
    if !is_possible {
        return Some(format!("{} cannot become {}", describe(from), describe(to)));
    }
    let own = child_fields(values_of(from.data_type()));
    let is_map = matches!(from.data_type(), Map(..));
    matched_children(values_of(from.data_type()), values_of(to.data_type()), is_map_entry)
        .find_map(|(place, child)| obstacle_within(&own[place?], &child, is_map))
}

/// Each child of `to`, with the place of the child of `from` that fills it. A map's key and value may have any names.
pub fn matched_children<'a>(
    from: &'a DataType,
    to: &DataType,
    is_map_entry: bool,
) -> impl Iterator<Item = (Option<usize>, FieldRef)> + 'a {
    child_fields(to).into_iter().enumerate().map(move |(index, child)| match from {
        DataType::Struct(own) => match own.get(index) {
            Some(in_place) if is_map_entry || in_place.name() == child.name() => (Some(index), child),
            _ => (own.find(child.name()).map(|(place, _)| place), child),
        },
        _ => (Some(0), child),
    })
}

/// Whether every value stays as it is, and none has to be looked at.
fn is_relabelling(from: &Field, to: &Field, is_map_entry: bool) -> bool {
    let (own, wanted) = (from.data_type(), to.data_type());
    if from.is_nullable() && !to.is_nullable() {
        return false;
    }
    if own == wanted || !own.is_nested() || Layout::of(own) != Layout::of(wanted) {
        return own == wanted;
    }
    let children = child_fields(own);
    matched_children(own, wanted, is_map_entry).all(|(place, child)| match place {
        Some(place) => is_relabelling(&children[place], &child, matches!(own, DataType::Map(..))),
        None => child.is_nullable(),
    })
}

/// Whether some null has values below it, which are arbitrary.
fn hides_values(array: &Array) -> bool {
    array.data_type().is_nested() && (array.null_count > 0 || array.children.iter().any(hides_values))
}

struct Converter<'a> {
    location: Location,
    meter: &'a Arc<Meter>,
}

impl Converter<'_> {
    /// An array that `cast` can give the field.
    fn column(&self, array: &Array, field: &FieldRef) -> Result<Array> {
        if let Some(obstacle) = obstacle(&array.field, field) {
            bail!(WrongType, "column {:?}: {obstacle}", field.name());
        }
        if is_relabelling(&array.field, field, false) {
            return Ok(array.clone());
        }
        let array =
            if hides_values(array) { self.rebuilt(array, &array.field, Mode::PushNulls)? } else { array.clone() };
        self.prepare(array, field, 0, false)
    }

    /// `hidden_nulls` of the array's rows lie below a null, where even a required field has no value.
    fn prepare(&self, mut array: Array, field: &FieldRef, hidden_nulls: u64, is_map_entry: bool) -> Result<Array> {
        if array.field.is_nullable() && !field.is_nullable() && array.null_count > hidden_nulls {
            bail!(Argument, "{:?} has nulls, which the schema does not allow", field.name());
        }
        let own = array.data_type().clone();
        let wanted = field.data_type();
        match (&own, wanted) {
            (DataType::Null, _) => {}
            (DataType::Dictionary(_, values), _) => {
                let entries = Field::new(field.name(), values_of(wanted).clone(), true).into();
                match self.prepare(array.children[0].clone(), &entries, 0, false) {
                    Ok(entries) => array.children[0] = entries,
                    // An entry that no row has need not fit.
                    Err(Error::Argument(_)) => {
                        let plain = self.rebuilt(&array, &retyped(field, (**values).clone()), Mode::Cast)?;
                        array = self.prepare(plain, field, hidden_nulls, false)?;
                    }
                    Err(error) => return Err(error),
                }
            }
            (_, DataType::Dictionary(_, values)) => {
                let plain = retyped(field, (**values).clone());
                let prepared = self.prepare(array, &plain, hidden_nulls, false)?;
                array = self.on_host(&self.rebuilt(&prepared, &plain, Mode::Cast)?, wanted)?;
            }
            _ if own.is_nested() => {
                let hidden_nulls = match array.layout() {
                    Layout::Struct => array.null_count,
                    Layout::FixedLists { size } => array.null_count * size,
                    _ => 0,
                };
                let is_map = matches!(own, DataType::Map(..));
                for (place, child) in matched_children(&own, wanted, is_map_entry) {
                    match place.map(|place| &mut array.children[place]) {
                        Some(own) => *own = self.prepare(own.clone(), &child, hidden_nulls, is_map)?,
                        None if child.is_nullable() || array.len == hidden_nulls => {}
                        None => bail!(Argument, "it has no field {:?}, which the schema requires", child.name()),
                    }
                }
                array.settle();
                if let (DataType::FixedSizeList(item, _), None) = (wanted, change(&own, wanted)) {
                    let lists = retyped(field, DataType::LargeList(item.clone()));
                    array = self.on_host(&self.rebuilt(&array, &lists, Mode::Cast)?, wanted)?;
                }
            }
            _ if change(&own, wanted).is_none() => array = self.on_host(&array, wanted)?,
            _ => {}
        }
        array.settle();
        Ok(array)
    }

    fn rebuilt(&self, array: &Array, field: &FieldRef, mode: Mode) -> Result<Array> {
        let field = retyped(&array.field, field.data_type().clone());
        let column = Table::of_column(array.clone(), self.location);
        Ok(rebuild(&column, &[field].into(), mode, self.meter)?.columns[0].clone())
    }

    fn on_host(&self, array: &Array, to: &DataType) -> Result<Array> {
        let values = array.clone().moved(self.location, None, self.meter)?.to_arrow();
        let converted = exact_cast(&values, to).map_err(|cause| {
            Error::Argument(format!("its {} values cannot become the schema's {to}: {cause}", array.data_type()))
        })?;
        let converted = Array::from_arrow(retyped(&array.field, to.clone()), &converted)?;
        converted.moved(None, self.location, self.meter)
    }
}
