//! Shows the `parquet` crate some rows of one leaf, and nothing else.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Int32Type, Int64Type};
use arrow_array::{ArrayRef, ArrowNativeTypeOp, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use parquet::schema::types::{Type, TypePtr};

use crate::error::{Error, Result};
use crate::table::Array;
use crate::write::sizes::integer_at;

/// For each leaf, the array with only the children that lead to it. The fields still name all children.
pub fn branches(array: &Array) -> Vec<Array> {
    if array.children.is_empty() || matches!(array.data_type(), DataType::Dictionary(..)) {
        return vec![array.clone()];
    }
    let (field, validity, buffers) = (&array.field, &array.validity, &array.buffers);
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
    let Type::GroupType { basic_info, fields } = &**element else { return vec![element.clone()] };
    let around = |field| Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields: vec![field] });
    fields.iter().flat_map(schemas).map(around).collect()
}

/// Children are cut too, since the crate converts all values of a child, whichever rows it is given.
pub fn to_arrow(branch: &Array, rows: Range<u64>) -> Result<(FieldRef, ArrayRef)> {
    use DataType::*;
    let (first, len) = (rows.start as usize, (rows.end - rows.start) as usize);
    let bits = |buffer: &crate::table::Buffer| BooleanBuffer::new(buffer.host().clone(), first, len);
    let nulls = branch.validity.as_ref().map(|validity| NullBuffer::new(bits(validity)));
    let of_type = |data_type| ArrayData::builder(data_type).len(len).nulls(nulls.clone());
    let around = |data_type: &dyn Fn(FieldRef) -> DataType, rows| {
        to_arrow(&branch.children[0], rows)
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
        Dictionary(index, _) => {
            let entries = to_arrow(&branch.children[0], 0..branch.children[0].len)?.1;
            build(flat(Dictionary(index.clone(), entries.data_type().clone().into())).add_child_data(entries.to_data()))
        }
        Timestamp(TimeUnit::Second, _) => milliseconds::<Int64Type>(&build(flat(Int64)))?,
        Time32(TimeUnit::Second) => milliseconds::<Int32Type>(&build(flat(Int32)))?,
        other => build(flat(other.clone())),
    };
    Ok((Field::new(branch.field.name(), array.data_type().clone(), branch.field.is_nullable()).into(), array))
}

fn build(builder: ArrayDataBuilder) -> ArrayRef {
    // SAFETY: these are some rows of a valid array.
    make_array(unsafe { builder.align_buffers(true).build_unchecked() })
}

fn milliseconds<T: ArrowPrimitiveType>(seconds: &ArrayRef) -> Result<ArrayRef> {
    let scaled = seconds.as_primitive::<T>().try_unary::<_, T, _>(|value| value.mul_checked(T::Native::usize_as(1000)));
    Ok(Arc::new(scaled.map_err(|_| Error::Limit("a time in seconds does not fit Parquet's milliseconds".into()))?))
}
