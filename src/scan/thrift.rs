//! As much of Thrift's compact protocol as page headers need.
//! https://github.com/apache/thrift/blob/master/doc/specs/thrift-compact-protocol.md

pub enum Problem {
    CutShort,
    Malformed,
}

pub type Parsed<T> = Result<T, Problem>;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
pub const STRUCT: u8 = 12;

pub struct Cursor<'a> {
    pub rest: &'a [u8],
    depth: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    fn take(&mut self, count: u64) -> Parsed<&'a [u8]> {
        self.rest.split_off(..count as usize).ok_or(Problem::CutShort)
    }

    fn byte(&mut self) -> Parsed<u8> {
        Ok(self.take(1)?[0])
    }

    fn varint(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(Problem::Malformed)
    }

    fn zigzag(&mut self) -> Parsed<i32> {
        let value = self.varint()? as u32;
        Ok((value >> 1) as i32 ^ -((value & 1) as i32))
    }

    pub fn int(&mut self, kind: u8) -> Parsed<i32> {
        if kind == I32 { self.zigzag() } else { Err(Problem::Malformed) }
    }

    pub fn flag(kind: u8) -> Parsed<bool> {
        if kind == TRUE || kind == FALSE { Ok(kind == TRUE) } else { Err(Problem::Malformed) }
    }

    /// Calls `read` with the id and the type of each field of a struct. It must take or skip the value.
    pub fn fields(&mut self, mut read: impl FnMut(&mut Self, i16, u8) -> Parsed<()>) -> Parsed<()> {
        let mut id = 0i16;
        loop {
            let head = self.byte()?;
            if head == 0 {
                return Ok(());
            }
            id = if head < 16 { self.zigzag()? as i16 } else { id.wrapping_add((head >> 4).into()) };
            read(self, id, head & 15)?;
        }
    }

    pub fn skip(&mut self, kind: u8) -> Parsed<()> {
        self.depth += 1;
        match kind {
            _ if self.depth > 32 => return Err(Problem::Malformed),
            TRUE | FALSE => {}
            3 => drop(self.take(1)?),
            4..=6 => drop(self.varint()?),
            7 => drop(self.take(8)?),
            8 => drop(self.varint().and_then(|len| self.take(len))?),
            9 | 10 => {
                let head = self.byte()?;
                let count = if head >> 4 == 15 { self.varint()? } else { (head >> 4).into() };
                (0..count).try_for_each(|_| self.skip_element(head & 15))?;
            }
            11 => {
                let count = self.varint()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                (0..count)
                    .try_for_each(|_| self.skip_element(kinds >> 4).and_then(|()| self.skip_element(kinds & 15)))?;
            }
            STRUCT => self.fields(|cursor, _, kind| cursor.skip(kind))?,
            13 => drop(self.take(16)?),
            _ => return Err(Problem::Malformed),
        }
        self.depth -= 1;
        Ok(())
    }

    /// Outside a struct, a boolean takes a byte.
    fn skip_element(&mut self, kind: u8) -> Parsed<()> {
        self.skip(if kind == TRUE || kind == FALSE { 3 } else { kind })
    }
}

pub fn has_field(structure: &[u8], wanted: i16) -> bool {
    let mut found = false;
    let parsed = Cursor::new(structure).fields(|cursor, id, kind| {
        found |= id == wanted;
        cursor.skip(kind)
    });
    found && parsed.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_unknown_fields_of_every_type() {
        // A list of two booleans, a map of one pair, a string, and field 300 as a struct that holds a double.
        let bytes = b"\x19\x21\x01\x02\x1b\x01\x55\x02\x04\x18\x02hi\x0c\xd8\x04\x17........\x00\x00";
        assert!(has_field(bytes, 300));
        assert!(!has_field(bytes, 4));
        assert!((0..bytes.len()).all(|len| !has_field(&bytes[..len], 1)));
    }

    #[test]
    fn refuses_endless_nesting() {
        assert!(matches!(Cursor::new(&[0x1c; 100_000]).skip(STRUCT), Err(Problem::Malformed)));
    }
}
