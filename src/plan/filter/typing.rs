//! Gives the literals of an expression the types of their columns, and moves each NOT down into the conditions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, LargeBinaryArray, make_array, new_empty_array};
use arrow_buffer::i256;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, TimeUnit};

use super::agreement::agrees_with_pyarrow;
use super::expression::quoted;
use super::number::Nearest;
use super::{Comparison, Expression, ForeignTerm, Literal, Term, Test, keys};
use crate::compute::{self, Condition, ForeignCondition, Predicate, Relations, RightSide};
use crate::error::{Error, Result, bail};
use crate::format::value::{Scale, round_float};
use crate::plan::file_column::FileColumn;
use crate::table::values_of;

/// A column whose type is known. Its position among the known ones is its index in the predicate.
pub struct KnownColumn<'a> {
    pub name: &'a str,
    pub field: &'a Field,
    /// Its values, if it has one for each file.
    pub of_files: Option<&'a FileColumn>,
    /// Whether folders name its values, even if some files store it too.
    pub is_key: bool,
}

impl KnownColumn<'_> {
    /// For a dictionary, the type of its entries.
    pub fn value_type(&self) -> &DataType {
        values_of(self.field.data_type())
    }
}

/// A typed term: what a value is related to, and the relations for which the term is true and false. It is null for
/// any other relation.
pub(super) struct Truth {
    pub against: RightSide,
    pub true_for: Relations,
    pub false_for: Relations,
}

impl Truth {
    const ALWAYS_NULL: Self =
        Self { against: RightSide::Nothing, true_for: Relations::NONE, false_for: Relations::NONE };

    /// It is null where the column is.
    pub fn of_values(against: RightSide, true_for: Relations) -> Self {
        Self { against, true_for, false_for: Relations::NOT_NULL.without(true_for) }
    }

    /// It is true or false for nulls too.
    pub fn never_null(against: RightSide, true_for: Relations) -> Self {
        Self { against, true_for, false_for: Relations::ALL.without(true_for) }
    }
}

impl Expression {
    /// The rows for which it may be true. A term on a column that is not `known` may be true or false for any row.
    /// `all_names` has the dataset's columns, if some term reads them all.
    pub fn typed(&self, known: &[KnownColumn], all_names: Option<&[String]>) -> Result<Predicate> {
        let positions = known.iter().enumerate().map(|(position, column)| (column.name, position)).collect();
        Typing { known, positions, all_names }.rows_with(self, true)
    }
}

struct Typing<'a> {
    known: &'a [KnownColumn<'a>],
    positions: HashMap<&'a str, usize>,
    all_names: Option<&'a [String]>,
}

impl Typing<'_> {
    /// The rows in which the expression has the `wanted` value.
    fn rows_with(&self, expression: &Expression, wanted: bool) -> Result<Predicate> {
        let of_parts =
            |parts: &[Expression]| parts.iter().map(|part| self.rows_with(part, wanted)).collect::<Result<_>>();
        match (expression, wanted) {
            (Expression::And(parts), true) | (Expression::Or(parts), false) => of_parts(parts).map(Predicate::all),
            (Expression::Or(parts), true) | (Expression::And(parts), false) => of_parts(parts).map(Predicate::any),
            (Expression::Not(inner), _) => self.rows_with(inner, !wanted),
            (Expression::Constant(value), _) => {
                Ok(if *value == Some(wanted) { Predicate::ALWAYS } else { Predicate::NEVER })
            }
            (Expression::Term(term), _) => self.term(term, wanted),
            (Expression::Foreign(foreign), _) => self.foreign(foreign, wanted),
        }
    }

    fn term(&self, term: &Term, wanted: bool) -> Result<Predicate> {
        let Some(&position) = self.positions.get(term.column.as_str()) else { return Ok(Predicate::ALWAYS) };
        let column = &self.known[position];
        let truth = match &term.test {
            Test::CompareColumn(comparison, other) => {
                let Some(&other) = self.positions.get(other.as_str()) else { return Ok(Predicate::ALWAYS) };
                let types = comparable_types(column.value_type(), self.known[other].value_type());
                types.map(|types| Truth::of_values(RightSide::Column { column: other, types }, comparison.true_for()))
            }
            test if column.is_key => keys::truth(test, column),
            test => truth(test, column.value_type()),
        };
        match (truth, &term.fallback) {
            (Ok(_), Some(fallback)) if !agrees_with_pyarrow(&term.test, column, fallback)? => {
                self.foreign(fallback, wanted)
            }
            (Ok(truth), _) => Ok(condition(position, truth, wanted)),
            (Err(_), Some(fallback)) => self.foreign(fallback, wanted),
            (Err(error), None) => {
                let place =
                    format!("the filter on column {} of type {}", quoted(column.name), type_name(column.value_type()));
                Err(if let Error::WrongType(cause) = error {
                    Error::WrongType(format!("{place}: {cause}"))
                } else {
                    error.at(place)
                })
            }
        }
    }

    fn foreign(&self, term: &ForeignTerm, wanted: bool) -> Result<Predicate> {
        let names = term.columns.as_deref().or(self.all_names);
        let positions =
            |names: &[String]| names.iter().map(|name| self.positions.get(name.as_str()).copied()).collect();
        let Some(columns): Option<Vec<_>> = names.and_then(positions) else { return Ok(Predicate::ALWAYS) };
        // pyarrow checks the types now, so a term that it refuses fails when the scan is made.
        let fields = columns.iter().map(|&column| self.known[column].field);
        term.evaluator
            .evaluate(compute::batch_of(fields.map(|field| (field, new_empty_array(field.data_type()))), 0))?;
        Ok(Predicate::Foreign(ForeignCondition { columns, evaluator: term.evaluator.clone(), wanted }))
    }
}

fn condition(column: usize, Truth { mut against, true_for, false_for }: Truth, wanted: bool) -> Predicate {
    let passes = if wanted { true_for } else { false_for };
    let of_values = passes.without(Relations::NULL);
    if (of_values == Relations::NONE || of_values == Relations::NOT_NULL)
        && !matches!(against, RightSide::Column { .. })
    {
        against = RightSide::Nothing;
    }
    match passes {
        Relations::NONE => Predicate::NEVER,
        Relations::ALL => Predicate::ALWAYS,
        _ => Predicate::Condition(Condition { column, against, passes }),
    }
}

/// For any test but that of two columns.
pub(super) fn truth(test: &Test, data_type: &DataType) -> Result<Truth> {
    let of_nan = || match data_type.is_floating() {
        true => (RightSide::Literal(floats(vec![0.0], data_type)), Relations::UNORDERED),
        false => (RightSide::Nothing, Relations::NONE),
    };
    Ok(match test {
        Test::Compare(_, literal) if literal.is_null() || data_type.is_null() => Truth::ALWAYS_NULL,
        Test::Compare(comparison, literal) => compare(*comparison, literal, data_type)?,
        Test::In(members) => membership(members, data_type)?,
        Test::IsNull { includes_nan: false } => Truth::never_null(RightSide::Nothing, Relations::NULL),
        Test::IsNotNull => Truth::never_null(RightSide::Nothing, Relations::NOT_NULL),
        Test::IsNull { includes_nan: true } => {
            let (against, nan) = of_nan();
            Truth::never_null(against, nan | Relations::NULL)
        }
        Test::IsNan if data_type.is_numeric() || data_type.is_null() => {
            let (against, nan) = of_nan();
            Truth::of_values(against, nan)
        }
        Test::Matches { pattern, .. } if Scale::of(data_type) == Scale::Bytes => {
            let pattern = if data_type.is_string() { pattern.clone() } else { pattern.for_bytes() };
            Truth::of_values(RightSide::Pattern(pattern.into()), Relations::EQUAL)
        }
        _ => bail!(WrongType, "it does not take this test"),
    })
}

/// A value that the type cannot hold gives way to its nearest neighbour, with the relations to match.
fn compare(comparison: Comparison, literal: &Literal, data_type: &DataType) -> Result<Truth> {
    let nearest = match Scale::of(data_type) {
        Scale::Float => {
            literal.number()?.nearest_float(data_type).map(|near| (floats(vec![near.value], data_type), near.side))
        }
        Scale::Integer { .. } | Scale::Time { .. } => {
            nearest_count(literal, data_type)?.map(|near| (integers(vec![near.value], data_type), near.side))
        }
        _ => Some((others(&[literal], data_type)?, Ordering::Equal)),
    };
    let true_for = comparison.true_for();
    let Some((neighbour, side)) = nearest else {
        return Ok(Truth::of_values(
            RightSide::Nothing,
            Relations::NOT_NULL.only_if(true_for.overlaps(Relations::UNORDERED)),
        ));
    };
    let neighbour_passes = true_for.overlaps(Relations::of(Some(side)));
    let true_for = true_for.without(Relations::EQUAL) | Relations::EQUAL.only_if(neighbour_passes);
    Ok(Truth::of_values(RightSide::Literal(neighbour), true_for))
}

fn membership(members: &[Literal], data_type: &DataType) -> Result<Truth> {
    // pandas writes a missing value as NaN, also among strings and times.
    let nan_is_missing = !data_type.is_numeric() && !data_type.is_null();
    let is_missing = |member: &Literal| member.is_null() || (nan_is_missing && member.is_nan());
    let present: Vec<_> = members.iter().filter(|member| !is_missing(member)).collect();
    let of_nulls = Relations::NULL.only_if(present.len() < members.len());
    let set = match Scale::of(data_type) {
        _ if data_type.is_null() => new_empty_array(data_type),
        Scale::Float => {
            // As in pyarrow, a set is rounded to the column's type, though a single value is not.
            let mut rounded = Vec::with_capacity(present.len());
            for member in present {
                let number = member.number()?;
                let overflows = |near: Nearest<f64>| near.value.is_infinite() && near.side.is_ne();
                if !number.nearest_float(data_type).is_some_and(overflows) {
                    rounded.push(round_float(number.to_f64(), data_type));
                }
            }
            floats(rounded, data_type)
        }
        Scale::Integer { .. } | Scale::Time { .. } => {
            let counts: Vec<_> =
                present.iter().map(|member| nearest_count(member, data_type)).collect::<Result<_>>()?;
            integers(
                counts.into_iter().flatten().filter(|near| near.side.is_eq()).map(|near| near.value).collect(),
                data_type,
            )
        }
        _ => others(&present, data_type)?,
    };
    let of_members = Relations::EQUAL.only_if(!set.is_empty());
    Ok(Truth::never_null(RightSide::Set(set), of_members | of_nulls))
}

/// For a type that stores integers. NaN has none.
pub(super) fn nearest_count(literal: &Literal, data_type: &DataType) -> Result<Option<Nearest<i256>>> {
    let count = match Scale::of(data_type) {
        Scale::Time { kind, unit } => Some(Nearest::of_quotient(literal.nanoseconds(kind)?, unit.into())),
        Scale::Integer { digits_after_point } if data_type.is_decimal() => {
            literal.number()?.nearest_count(Some(digits_after_point))
        }
        _ => literal.number()?.nearest_count(None),
    };
    Ok(count.map(|count| count.clamped(width_of(data_type), !data_type.is_unsigned_integer())))
}

fn width_of(data_type: &DataType) -> usize {
    data_type.primitive_width().expect("a type that stores integers")
}

// The next three give arrays in ascending order, without repeats.

pub(super) fn integers(mut counts: Vec<i256>, data_type: &DataType) -> ArrayRef {
    counts.sort_unstable();
    counts.dedup();
    let width = width_of(data_type);
    let bytes: Vec<_> = counts.iter().flat_map(|count| count.to_le_bytes().into_iter().take(width)).collect();
    let data = ArrayData::builder(data_type.clone()).len(counts.len()).add_buffer(bytes.as_slice().into());
    make_array(data.build().expect("an item for each count"))
}

/// The type holds each number exactly.
fn floats(mut numbers: Vec<f64>, data_type: &DataType) -> ArrayRef {
    numbers.sort_unstable_by(f64::total_cmp);
    numbers.dedup_by_key(|number| number.to_bits());
    arrow_cast::cast(&Float64Array::from(numbers), data_type).expect("a cast between floats")
}

pub(super) fn others(literals: &[&Literal], data_type: &DataType) -> Result<ArrayRef> {
    fn sorted<T: Ord>(values: impl Iterator<Item = Result<T>>) -> Result<std::collections::BTreeSet<T>> {
        values.collect()
    }
    Ok(match Scale::of(data_type) {
        Scale::Bytes => Arc::new(LargeBinaryArray::from_iter_values(sorted(literals.iter().map(|one| one.bytes()))?)),
        _ if *data_type == DataType::Boolean => {
            Arc::new(BooleanArray::from(Vec::from_iter(sorted(literals.iter().map(|one| one.boolean()))?)))
        }
        _ => bail!(
            WrongType,
            "it can only be tested with \"is null\" and \"is not null\"; name a struct's field as \"a.b\""
        ),
    })
}

/// The types to which two columns are cast before they are compared. Neither cast changes a value.
fn comparable_types(left: &DataType, right: &DataType) -> Result<[DataType; 2]> {
    use DataType::*;
    let widest = |number: &DataType| match number {
        _ if number.is_floating() => Some(Float64),
        _ if number.is_signed_integer() => Some(Int64),
        _ => number.is_unsigned_integer().then_some(UInt64),
    };
    let common = match (Scale::of(left), Scale::of(right), left, right) {
        (Scale::Bytes, Scale::Bytes, ..) => Some(LargeBinary),
        (.., Boolean, Boolean) => Some(Boolean),
        (.., Timestamp(unit, zone), Timestamp(other, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Some(Timestamp(*unit.max(other), zone.clone()))
        }
        (Scale::Time { kind, unit }, Scale::Time { kind: other_kind, unit: other }, ..) if kind == other_kind => {
            let is_date = matches!(left, Date32 | Date64) || matches!(right, Date32 | Date64);
            (left == right || !is_date).then(|| if unit <= other { left } else { right }.clone())
        }
        _ if left.is_numeric() && right.is_numeric() => compute::common_type(left, right),
        _ => None,
    };
    match (common, widest(left).zip(widest(right))) {
        (Some(common), _) => Ok([common.clone(), common]),
        (None, Some(types)) => Ok(types.into()),
        (None, None) => bail!(WrongType, "it cannot be compared with a column of type {}", type_name(right)),
    }
}

/// As pyarrow writes it.
fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let unit_name = |unit: &TimeUnit| ["s", "ms", "us", "ns"][*unit as usize];
    let member = |field: &Arc<Field>| format!("{}: {}", field.name(), type_name(field.data_type()));
    match data_type {
        Boolean => "bool".into(),
        Float16 => "halffloat".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Utf8 => "string".into(),
        LargeUtf8 => "large_string".into(),
        Utf8View => "string_view".into(),
        LargeBinary => "large_binary".into(),
        BinaryView => "binary_view".into(),
        FixedSizeBinary(width) => format!("fixed_size_binary[{width}]"),
        Date32 => "date32[day]".into(),
        Date64 => "date64[ms]".into(),
        Timestamp(unit, None) => format!("timestamp[{}]", unit_name(unit)),
        Timestamp(unit, Some(zone)) => format!("timestamp[{}, tz={zone}]", unit_name(unit)),
        Time32(unit) => format!("time32[{}]", unit_name(unit)),
        Time64(unit) => format!("time64[{}]", unit_name(unit)),
        Duration(unit) => format!("duration[{}]", unit_name(unit)),
        List(item) => format!("list<{}>", member(item)),
        LargeList(item) => format!("large_list<{}>", member(item)),
        Struct(fields) => format!("struct<{}>", fields.iter().map(member).collect::<Vec<_>>().join(", ")),
        other => other.to_string().to_lowercase(),
    }
}
