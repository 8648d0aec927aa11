//! Reads and writes repetition and definition levels on the host, to find the rows inside a page.
//! https://github.com/apache/parquet-format/blob/master/Encodings.md#RLE

use super::integers::unpack;
use super::thrift::Cursor;
use super::thrift::writer::write_varint;

/// A position in RLE and bit-packed runs. Its methods give `None` if the runs are damaged.
pub struct Levels<'a> {
    cursor: Cursor<'a>,
    width: u8,
    levels_left: u64,
    run: Run<'a>,
    left_in_run: u64,
}

enum Run<'a> {
    Repeated(u8),
    Packed { bytes: &'a [u8], index: u64 },
}

impl<'a> Levels<'a> {
    /// With a `max_level` of 0, a page stores no levels, and all are 0.
    pub fn new(runs: &'a [u8], max_level: u8, num_levels: u64) -> Self {
        Self {
            cursor: Cursor::new(runs),
            width: (u8::BITS - max_level.leading_zeros()) as u8,
            levels_left: num_levels,
            run: Run::Repeated(0),
            left_in_run: if max_level == 0 { num_levels } else { 0 },
        }
    }

    pub fn is_finished(&self) -> bool {
        self.levels_left == 0
    }

    /// The next level, and how often it is known to repeat.
    pub fn peek(&mut self) -> Option<(u8, u64)> {
        while self.left_in_run == 0 {
            self.start_run()?;
        }
        Some(match self.run {
            Run::Repeated(level) => (level, self.left_in_run),
            Run::Packed { bytes, index } if self.width == 1 => {
                let bits = bytes[index as usize / 8] >> (index % 8);
                let repeats = if bits & 1 == 1 { bits.trailing_ones() } else { bits.trailing_zeros() };
                (bits & 1, u64::from(repeats).min(8 - index % 8).min(self.left_in_run))
            }
            Run::Packed { bytes, index } => (unpack(bytes, index, self.width) as u8, 1),
        })
    }

    fn start_run(&mut self) -> Option<()> {
        let header = self.cursor.varint().ok().filter(|_| self.levels_left > 0)?;
        let count = header >> 1;
        if header & 1 == 0 {
            self.run = Run::Repeated(self.cursor.byte().ok()?);
            self.left_in_run = count.min(self.levels_left);
        } else {
            self.left_in_run = count.saturating_mul(8).min(self.levels_left);
            // Some writers do not pad their last run.
            let bytes = self.cursor.take((self.left_in_run * u64::from(self.width)).div_ceil(8)).ok()?;
            self.run = Run::Packed { bytes, index: 0 };
        }
        Some(())
    }

    /// Moves past at most as many levels as `peek` has just counted.
    pub fn advance(&mut self, count: u64) {
        self.levels_left -= count;
        self.left_in_run -= count;
        if let Run::Packed { index, .. } = &mut self.run {
            *index += count;
        }
    }

    /// Gives the next `count` levels to `visit`, as runs of one level.
    pub fn take(&mut self, mut count: u64, mut visit: impl FnMut(u8, u64)) -> Option<()> {
        while count > 0 {
            let (level, repeats) = self.peek()?;
            let taken = repeats.min(count);
            visit(level, taken);
            self.advance(taken);
            count -= taken;
        }
        Some(())
    }

    /// Of repetition levels: gives those of the next `num_rows` rows to `visit`, and returns how many they are.
    pub fn take_rows(&mut self, mut num_rows: u64, mut visit: impl FnMut(u8, u64)) -> Option<u64> {
        let before = self.levels_left;
        while !self.is_finished() {
            let (level, repeats) = self.peek()?;
            let taken = if level == 0 { repeats.min(num_rows) } else { repeats };
            if taken == 0 {
                break;
            }
            num_rows -= if level == 0 { taken } else { 0 };
            visit(level, taken);
            self.advance(taken);
        }
        (num_rows == 0).then_some(before - self.levels_left)
    }
}

/// Encodes levels as RLE runs.
#[derive(Default)]
pub struct LevelWriter {
    runs: Vec<u8>,
    level: u8,
    repeats: u64,
}

impl LevelWriter {
    pub fn push(&mut self, level: u8, repeats: u64) {
        if level != self.level {
            self.end_run();
        }
        self.level = level;
        self.repeats += repeats;
    }

    fn end_run(&mut self) {
        let repeats = std::mem::take(&mut self.repeats);
        if repeats > 0 {
            write_varint(&mut self.runs, repeats << 1);
            self.runs.push(self.level);
        }
    }

    /// With a `max_level` of 0, a page stores no levels.
    pub fn finish(mut self, max_level: u8) -> Vec<u8> {
        self.end_run();
        if max_level == 0 { Vec::new() } else { self.runs }
    }
}
