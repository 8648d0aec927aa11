//! As much of Thrift's compact protocol as footers and page headers need. This file parses it.
//! https://github.com/apache/thrift/blob/master/doc/specs/thrift-compact-protocol.md

mod long_list;
pub mod writer;

use crate::runtime::host_room::make_host_room;

/// No variant holds a value, which keeps the results of the many small steps in registers.
pub enum Problem {
    CutShort,
    Malformed,
    /// The host has no room for a list once it is parsed. `Cursor::list_bytes` has its size.
    NoRoom,
}

pub type Parsed<T> = Result<T, Problem>;

// The types of fields and of elements.
pub const TRUE: u8 = 1;
pub const FALSE: u8 = 2;
pub const BYTE: u8 = 3;
pub const I16: u8 = 4;
pub const I32: u8 = 5;
pub const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub const BINARY: u8 = 8;
pub const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub const STRUCT: u8 = 12;
const UUID: u8 = 13;

#[derive(Clone)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    /// The host memory that the latest list needs.
    pub list_bytes: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, list_bytes: 0 }
    }

    pub fn take(&mut self, count: u64) -> Parsed<&'a [u8]> {
        self.rest.split_off(..count as usize).ok_or(Problem::CutShort)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Parsed<u8> {
        self.rest.split_off_first().copied().ok_or(Problem::CutShort)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Parsed<u64> {
        const MOST_BYTES: usize = 10;
        if let [byte @ ..128, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok((*byte).into());
        }
        let mut value = 0;
        for (index, &byte) in self.rest.iter().enumerate() {
            value |= u64::from(byte & 127) << (7 * index);
            if byte < 128 {
                self.rest = &self.rest[index + 1..];
                return Ok(value);
            }
            if index + 1 == MOST_BYTES {
                return Err(Problem::Malformed);
            }
        }
        Err(Problem::CutShort)
    }

    #[inline(always)]
    pub fn long(&mut self) -> Parsed<i64> {
        let value = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// Some writers sign-extend an `i32` to ten bytes, and others do not.
    #[inline(always)]
    pub fn int(&mut self) -> Parsed<i32> {
        let value = self.varint()? as u32;
        Ok((value >> 1) as i32 ^ -((value & 1) as i32))
    }

    #[inline(always)]
    pub fn int_into(&mut self, field: &mut Option<i32>) -> Parsed<()> {
        self.int().map(|number| *field = Some(number))
    }

    #[inline(always)]
    pub fn binary(&mut self) -> Parsed<&'a [u8]> {
        self.varint().and_then(|len| self.take(len))
    }

    /// Calls `read` with the id and the type of each field of a struct. It must take or skip the value.
    #[inline(always)]
    pub fn fields(&mut self, mut read: impl FnMut(&mut Self, i16, u8) -> Parsed<()>) -> Parsed<()> {
        let mut id = 0i16;
        loop {
            let head = self.byte()?;
            if head == 0 {
                return Ok(());
            }
            id = if head < 16 { self.int()? as i16 } else { id.wrapping_add((head >> 4).into()) };
            read(self, id, head & 15)?;
        }
    }

    /// The count and the type of a list's elements.
    #[inline(always)]
    fn list_head(&mut self) -> Parsed<(u64, u8)> {
        let head = self.byte()?;
        Ok((if head >> 4 == 15 { self.varint()? } else { (head >> 4).into() }, head & 15))
    }

    /// Whether the list that comes next holds structs.
    pub fn is_at_structs(&self) -> bool {
        self.rest.first().is_some_and(|head| head & 15 == STRUCT)
    }

    /// A list of structs.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (count, _) = self.list_head()?;
        // A struct takes at least one byte here, and up to a hundred once it is parsed.
        if count > self.rest.len() as u64 {
            return Err(Problem::CutShort);
        }
        self.list_bytes = count * size_of::<T>() as u64;
        make_host_room(self.list_bytes).map_err(|_| Problem::NoRoom)?;
        let mut items = Vec::with_capacity(count as usize);
        for _ in 0..count {
            items.push(read(self)?);
        }
        Ok(items)
    }

    #[inline(always)]
    pub fn skip(&mut self, kind: u8) -> Parsed<()> {
        self.skip_within(kind, 0)
    }

    /// For a value inside `depth` containers.
    #[inline(always)]
    fn skip_within(&mut self, kind: u8, depth: u32) -> Parsed<()> {
        match kind {
            TRUE | FALSE => Ok(()),
            BYTE => self.byte().map(drop),
            I16 | I32 | I64 => self.varint().map(drop),
            DOUBLE => self.take(8).map(drop),
            BINARY => self.binary().map(drop),
            UUID => self.take(16).map(drop),
            _ => Self::after_container(self.rest, kind, depth).map(|rest| self.rest = rest),
        }
    }

    /// Most of a footer is skipped. This takes no cursor, so that the callers' cursors can stay in registers.
    fn after_container(bytes: &'a [u8], kind: u8, depth: u32) -> Parsed<&'a [u8]> {
        // Outside a struct, a boolean takes a byte.
        let of_element = |kind| if kind == TRUE || kind == FALSE { BYTE } else { kind };
        let mut cursor = Self::new(bytes);
        match kind {
            _ if depth >= 32 => return Err(Problem::Malformed),
            LIST | SET => {
                let (count, kind) = cursor.list_head()?;
                for _ in 0..count {
                    cursor.skip_within(of_element(kind), depth + 1)?;
                }
            }
            MAP => {
                let count = cursor.varint()?;
                let kinds = if count > 0 { cursor.byte()? } else { 0 };
                for kind in (0..count).flat_map(|_| [kinds >> 4, kinds & 15]) {
                    cursor.skip_within(of_element(kind), depth + 1)?;
                }
            }
            STRUCT => cursor.fields(|cursor, _, kind| cursor.skip_within(kind, depth + 1))?,
            _ => return Err(Problem::Malformed),
        }
        Ok(cursor.rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field_ids(structure: &[u8]) -> Option<Vec<i16>> {
        let mut ids = Vec::new();
        let parsed = Cursor::new(structure).fields(|cursor, id, kind| {
            ids.push(id);
            cursor.skip(kind)
        });
        parsed.ok().map(|()| ids)
    }

    #[test]
    fn skips_fields_of_every_type() {
        // A list of two booleans, a map of one pair, a string, and field 300 as a struct that holds a double.
        let bytes = b"\x19\x21\x01\x02\x1b\x01\x55\x02\x04\x18\x02hi\x0c\xd8\x04\x17........\x00\x00";
        assert_eq!(field_ids(bytes), Some(vec![1, 2, 3, 300]));
        assert!((0..bytes.len()).all(|len| field_ids(&bytes[..len]).is_none()));
    }

    #[test]
    fn refuses_endless_nesting() {
        assert!(matches!(Cursor::new(&[0x1c; 100_000]).skip(STRUCT), Err(Problem::Malformed)));
    }
}
