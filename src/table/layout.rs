//! What the buffers of each type hold.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};

/// A width is the bytes of a value, an offset or a code.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Null,
    Bits,
    Fixed { width: u64 },
    Strings { width: u64 },
    Views,
    Lists { width: u64, has_sizes: bool },
    FixedLists { size: u64 },
    Struct,
    Dictionary { width: u64 },
}

impl Layout {
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let width_of = |fixed: &DataType| fixed.primitive_width().expect("no table has a union or run ends") as u64;
        match data_type {
            Null => Self::Null,
            Boolean => Self::Bits,
            Utf8 | Binary => Self::Strings { width: 4 },
            LargeUtf8 | LargeBinary => Self::Strings { width: 8 },
            Utf8View | BinaryView => Self::Views,
            List(_) | Map(..) => Self::Lists { width: 4, has_sizes: false },
            LargeList(_) => Self::Lists { width: 8, has_sizes: false },
            ListView(_) => Self::Lists { width: 4, has_sizes: true },
            LargeListView(_) => Self::Lists { width: 8, has_sizes: true },
            FixedSizeList(_, size) => Self::FixedLists { size: *size as u64 },
            Struct(_) => Self::Struct,
            Dictionary(index, _) => Self::Dictionary { width: width_of(index) },
            FixedSizeBinary(width) => Self::Fixed { width: *width as u64 },
            fixed => Self::Fixed { width: width_of(fixed) },
        }
    }
}

/// The fields of an array's children, among which a dictionary counts.
pub fn child_fields(data_type: &DataType) -> Vec<FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) | Map(item, _) => {
            vec![item.clone()]
        }
        Struct(fields) => fields.to_vec(),
        Dictionary(_, values) => vec![Field::new("", (**values).clone(), true).into()],
        _ => Vec::new(),
    }
}

/// The opposite of `child_fields`.
pub fn with_child_fields(data_type: &DataType, mut fields: impl Iterator<Item = FieldRef>) -> DataType {
    use DataType::*;
    let mut only = || fields.next().expect("the type has a child");
    match data_type {
        List(_) => List(only()),
        LargeList(_) => LargeList(only()),
        ListView(_) => ListView(only()),
        LargeListView(_) => LargeListView(only()),
        FixedSizeList(_, size) => FixedSizeList(only(), *size),
        Map(_, is_sorted) => Map(only(), *is_sorted),
        Dictionary(index, _) => Dictionary(index.clone(), only().data_type().clone().into()),
        Struct(_) => Struct(fields.collect()),
        flat => flat.clone(),
    }
}

pub fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    if *field.data_type() == data_type { field.clone() } else { Arc::new((**field).clone().with_data_type(data_type)) }
}

/// The bytes of a code for so many entries: those of the dictionary type's index, or more if need be.
pub fn code_bytes(index: &DataType, num_entries: u64) -> u32 {
    let own = index.primitive_width().expect("an index is an integer") as u32;
    let fits = |bytes: u32| {
        let is_signed = bytes > own || index.is_signed_integer();
        bytes >= own && u128::from(num_entries) <= 1 << (8 * bytes - u32::from(is_signed))
    };
    [1, 2, 4].into_iter().find(|&bytes| fits(bytes)).unwrap_or(8)
}

/// Whether it is, or holds, an ordered dictionary.
pub fn has_order(field: &FieldRef) -> bool {
    field.dict_is_ordered() == Some(true)
        || (field.data_type().is_nested() && child_fields(field.data_type()).iter().any(has_order))
}

/// For a dictionary, the type of its entries.
pub fn values_of(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}
