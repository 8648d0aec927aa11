//! Writes Thrift's compact protocol.

use super::{BINARY, BYTE, FALSE, I16, I32, I64, LIST, STRUCT, TRUE};

pub fn write_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 128 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A Rust type that stands for one of Thrift's base types.
pub trait Scalar {
    const KIND: u8;

    fn write_to(self, bytes: &mut Vec<u8>);
}

impl Scalar for i8 {
    const KIND: u8 = BYTE;

    fn write_to(self, bytes: &mut Vec<u8>) {
        bytes.push(self as u8);
    }
}

impl Scalar for i16 {
    const KIND: u8 = I16;

    fn write_to(self, bytes: &mut Vec<u8>) {
        i64::from(self).write_to(bytes);
    }
}

impl Scalar for i32 {
    const KIND: u8 = I32;

    fn write_to(self, bytes: &mut Vec<u8>) {
        i64::from(self).write_to(bytes);
    }
}

impl Scalar for i64 {
    const KIND: u8 = I64;

    fn write_to(self, bytes: &mut Vec<u8>) {
        write_varint(bytes, (self << 1 ^ self >> 63) as u64);
    }
}

impl Scalar for &[u8] {
    const KIND: u8 = BINARY;

    fn write_to(self, bytes: &mut Vec<u8>) {
        write_varint(bytes, self.len() as u64);
        bytes.extend_from_slice(self);
    }
}

/// Appends a struct, whose fields `fill` gives in the order of their ids.
pub fn write_struct(bytes: &mut Vec<u8>, fill: impl FnOnce(&mut StructWriter)) {
    fill(&mut StructWriter { bytes, last_id: 0 });
    bytes.push(0);
}

pub struct StructWriter<'a> {
    bytes: &'a mut Vec<u8>,
    last_id: i16,
}

impl StructWriter<'_> {
    pub fn scalar<T: Scalar>(&mut self, id: i16, value: T) {
        self.start_field(id, T::KIND);
        value.write_to(self.bytes);
    }

    pub fn optional<T: Scalar>(&mut self, id: i16, value: Option<T>) {
        if let Some(value) = value {
            self.scalar(id, value);
        }
    }

    /// The field's type is its value.
    pub fn boolean(&mut self, id: i16, value: bool) {
        self.start_field(id, if value { TRUE } else { FALSE });
    }

    pub fn nested(&mut self, id: i16, fill: impl FnOnce(&mut StructWriter)) {
        self.start_field(id, STRUCT);
        write_struct(self.bytes, fill);
    }

    /// A struct without fields, as most members of a union are.
    pub fn empty(&mut self, id: i16) {
        self.nested(id, |_| {});
    }

    pub fn scalars<T: Scalar>(&mut self, id: i16, values: impl ExactSizeIterator<Item = T>) {
        self.start_list(id, T::KIND, values.len());
        values.for_each(|value| value.write_to(self.bytes));
    }

    pub fn booleans(&mut self, id: i16, values: impl ExactSizeIterator<Item = bool>) {
        self.start_list(id, TRUE, values.len());
        self.bytes.extend(values.map(|value| if value { TRUE } else { FALSE }));
    }

    pub fn structs<T>(
        &mut self,
        id: i16,
        items: impl ExactSizeIterator<Item = T>,
        mut fill: impl FnMut(&mut StructWriter, T),
    ) {
        self.start_list(id, STRUCT, items.len());
        items.for_each(|item| write_struct(self.bytes, |fields| fill(fields, item)));
    }

    fn start_field(&mut self, id: i16, kind: u8) {
        match id - std::mem::replace(&mut self.last_id, id) {
            step @ 1..16 => self.bytes.push((step as u8) << 4 | kind),
            _ => {
                self.bytes.push(kind);
                id.write_to(self.bytes);
            }
        }
    }

    fn start_list(&mut self, id: i16, item_kind: u8, len: usize) {
        self.start_field(id, LIST);
        self.bytes.push((len.min(15) as u8) << 4 | item_kind);
        if len >= 15 {
            write_varint(self.bytes, len as u64);
        }
    }
}
