//! Shows the `parquet` crate some rows of one leaf, and nothing else.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array as _, ArrayRef, FixedSizeBinaryArray, Int64Array, make_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field, FieldRef};
use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescriptor, Type, TypePtr};

use crate::cuda::abi::encode::JULIAN_DAY_OF_1970;
use crate::error::Result;
use crate::table::Array;
use crate::table::integer_at;
use crate::write::refusals::{refusal, time_loses_precision, time_out_of_range};
use crate::write::times::TimeConversion;

const INT96_BYTES: i32 = 12;

/// What a branch's values are stored as.
#[derive(Clone, Copy)]
pub struct LeafTarget<'a> {
    pub leaf: &'a ColumnDescriptor,
    pub may_truncate: bool,
}

impl LeafTarget<'_> {
    fn conversion(self, data_type: &DataType) -> Option<TimeConversion> {
        match data_type {
            // Version 1.0 stores these as INT64.
            DataType::UInt32 if self.leaf.physical_type() == Physical::INT64 => Some(TimeConversion::Multiply(1)),
            _ => TimeConversion::of(data_type, self.leaf, self.may_truncate),
        }
    }
}

/// For each leaf, the array with only the children that lead to it. The fields still name all children.
pub fn branches(array: &Array) -> Vec<Array> {
    if array.children.is_empty() || matches!(array.data_type(), DataType::Dictionary(..)) {
        return vec![array.clone()];
    }
    let Array { field, validity, buffers, .. } = array;
    let around = |child| Array {
        field: field.clone(),
        validity: validity.clone(),
        buffers: buffers.clone(),
        children: vec![child],
        ..*array
    };
    array.children.iter().flat_map(branches).map(around).collect()
}

/// Like `branches`, for the file's schema.
pub fn schemas(element: &TypePtr) -> Vec<TypePtr> {
    let (basic_info, fields) = match &**element {
        Type::GroupType { basic_info, fields } => (basic_info, fields),
        // The crate writes no INT96 from Arrow, and byte arrays of that length have the same pages.
        Type::PrimitiveType { basic_info, physical_type: Physical::INT96, .. } => {
            let bytes = Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
            let bytes = bytes.with_length(INT96_BYTES).with_repetition(basic_info.repetition()).build();
            return vec![bytes.expect("that is a valid type").into()];
        }
        Type::PrimitiveType { .. } => return vec![element.clone()],
    };
    let around = |field| Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields: vec![field] });
    fields.iter().flat_map(schemas).map(around).collect()
}

/// Children are cut too, since the crate converts all values of a child, whichever rows it is given.
pub fn to_arrow(branch: &Array, rows: Range<u64>, target: LeafTarget) -> Result<(FieldRef, ArrayRef)> {
    use DataType::*;
    let (first, len) = (rows.start as usize, (rows.end - rows.start) as usize);
    let bits = |buffer: &crate::table::Buffer| BooleanBuffer::new(buffer.host().clone(), first, len);
    let nulls = branch.validity.as_ref().map(|validity| NullBuffer::new(bits(validity)));
    let of_type = |data_type| ArrayData::builder(data_type).len(len).nulls(nulls.clone());
    let around = |data_type: &dyn Fn(FieldRef) -> DataType, rows| {
        to_arrow(&branch.children[0], rows, target)
            .map(|(field, child)| of_type(data_type(field)).add_child_data(child.to_data()))
    };
    let flat = |data_type| {
        of_type(data_type).offset(first).buffers(branch.buffers.iter().map(|own| own.host().clone()).collect())
    };
    let array = match branch.data_type() {
        Struct(_) => build(around(&|field| Struct([field].into()), rows)?),
        &FixedSizeList(_, size) => {
            build(around(&|item| FixedSizeList(item, size), rows.start * size as u64..rows.end * size as u64)?)
        }
        List(_) | LargeList(_) | Map(..) | ListView(_) | LargeListView(_) => {
            let (offsets, width) = (branch.buffers[0].host(), branch.buffers[0].offset_bytes(branch.len));
            let items = integer_at(offsets, rows.start, width)..integer_at(offsets, rows.end, width);
            let offsets = (rows.start..=rows.end).map(|row| integer_at(offsets, row, width) - items.start).collect();
            build(around(&LargeList, items)?.add_buffer(arrow_buffer::Buffer::from_vec::<u64>(offsets)))
        }
        // An entry that no row uses must not fail the conversion.
        Dictionary(_, values) if target.conversion(values).is_some() => {
            let conversion = target.conversion(values).expect("the guard has found one");
            let entries = branch.children[0].to_arrow().to_data();
            let coded = build(flat(branch.data_type().clone()).add_child_data(entries));
            converted(arrow_cast::cast(&coded, values).map_err(|error| refusal(error.into()))?, conversion)?
        }
        Dictionary(index, _) => {
            let entries = to_arrow(&branch.children[0], 0..branch.children[0].len, target)?.1;
            build(flat(Dictionary(index.clone(), entries.data_type().clone().into())).add_child_data(entries.to_data()))
        }
        other => match target.conversion(other) {
            Some(conversion) => converted(build(flat(other.clone())), conversion)?,
            None => build(flat(other.clone())),
        },
    };
    Ok((Field::new(branch.field.name(), array.data_type().clone(), branch.field.is_nullable()).into(), array))
}

fn build(builder: ArrayDataBuilder) -> ArrayRef {
    // SAFETY: these are some rows of a valid array.
    make_array(unsafe { builder.align_buffers(true).build_unchecked() })
}

/// The values as the file stores them, for the types that the crate would not convert, or would convert differently.
fn converted(values: ArrayRef, conversion: TimeConversion) -> Result<ArrayRef> {
    let is_narrow = matches!(values.data_type(), DataType::Time32(_) | DataType::Date64);
    let values = arrow_cast::cast(&values, &DataType::Int64).map_err(|error| refusal(error.into()))?;
    let values = values.as_primitive::<Int64Type>();
    let scaled = match conversion {
        TimeConversion::Multiply(factor) => values
            .try_unary::<_, Int64Type, _>(|value| value.checked_mul(factor.into()).ok_or_else(time_out_of_range))?,
        TimeConversion::Divide { divisor, must_be_exact } => {
            values.try_unary(|value| match value % i64::from(divisor) {
                remainder if remainder != 0 && must_be_exact => Err(time_loses_precision()),
                _ => Ok(value / i64::from(divisor)),
            })?
        }
        TimeConversion::Int96 { nanoseconds_per_unit } => return int96(values, nanoseconds_per_unit.into()),
    };
    if !is_narrow {
        return Ok(Arc::new(scaled));
    }
    Ok(Arc::new(scaled.try_unary::<_, Int32Type, _>(|value| i32::try_from(value).map_err(|_| time_out_of_range()))?))
}

fn int96(values: &Int64Array, nanoseconds_per_unit: i64) -> Result<ArrayRef> {
    let units_per_day = 86_400_000_000_000 / nanoseconds_per_unit;
    let mut bytes = Vec::with_capacity(values.len() * INT96_BYTES as usize);
    for value in values.iter().map(Option::unwrap_or_default) {
        let day = i32::try_from(value.div_euclid(units_per_day) + i64::from(JULIAN_DAY_OF_1970));
        bytes.extend((value.rem_euclid(units_per_day) * nanoseconds_per_unit).to_le_bytes());
        bytes.extend(day.ok().filter(|&day| day >= 0).ok_or_else(time_out_of_range)?.to_le_bytes());
    }
    Ok(Arc::new(FixedSizeBinaryArray::new(INT96_BYTES, bytes.into(), values.nulls().cloned())))
}
