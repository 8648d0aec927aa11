//! Reads headers and footers, a few bytes at a time.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::{Content, Reader, Source};
use crate::error::Result;

/// Serves headers from bytes that are in memory already, or else by short reads.
pub struct BufferedReader<'a> {
    source: &'a Source,
    reader: Option<Reader<'a>>,
    start: u64,
    bytes: Cow<'a, [u8]>,
    least_read: usize,
    /// How many reads in a row began near the end of the one before, as the headers of tiny pages do.
    num_near: u64,
    is_frugal: bool,
    /// From the source, so far.
    pub bytes_read: u64,
}

impl<'a> BufferedReader<'a> {
    pub(super) const SHORT_READ: usize = 1024;
    const LONG_READ: usize = 64 << 10;
    /// Copying so many bytes takes about as long as a system call.
    const NEAR_BYTES: u64 = 4096;

    pub fn new(source: &'a Source) -> Self {
        Self::over(source, 0, &[])
    }

    /// `bytes` are the source's from `start` on.
    pub fn over(source: &'a Source, start: u64, bytes: &'a [u8]) -> Self {
        Self {
            source,
            reader: None,
            start,
            bytes: Cow::Borrowed(bytes),
            least_read: Self::SHORT_READ,
            num_near: 0,
            is_frugal: false,
            bytes_read: 0,
        }
    }

    /// For a walk whose point is to read less than all pages: it reads only what is asked for.
    pub fn frugal(self) -> Self {
        Self { least_read: 0, is_frugal: true, ..self }
    }

    /// Reads a range of the source into memory of its own, past the buffer.
    pub fn copy(&mut self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.reader()?.bytes(range.start, (range.end - range.start) as usize)?.into_owned();
        self.bytes_read += bytes.len() as u64;
        Ok(bytes.into())
    }

    fn reader(&mut self) -> Result<&Reader<'a>> {
        Ok(match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(self.source.reader()?),
        })
    }

    /// The bytes from `position` up to at most `end`: at least `wanted` of them, if there are so many.
    #[inline]
    pub fn peek(&mut self, position: u64, wanted: usize, end: u64) -> Result<&[u8]> {
        let left = end.saturating_sub(position) as usize;
        if left == 0 {
            return Ok(&[]);
        }
        if position < self.start || position + wanted.min(left) as u64 > self.start + self.bytes.len() as u64 {
            self.refill(position, wanted, left)?;
        }
        let rest = &self.bytes[(position - self.start) as usize..];
        Ok(&rest[..rest.len().min(left)])
    }

    fn refill(&mut self, position: u64, wanted: usize, most: usize) -> Result<()> {
        let gap = position.checked_sub(self.start).map(|ahead| ahead.saturating_sub(self.bytes.len() as u64));
        self.num_near = if gap.is_some_and(|gap| gap < Self::NEAR_BYTES) { self.num_near + 1 } else { 0 };
        let read_ahead = if self.num_near > 8 && !self.is_frugal { Self::LONG_READ } else { 0 };
        let len = wanted.max(self.least_read).max(read_ahead).min(most);
        self.bytes = self.reader()?.bytes_by_many_threads(position, len)?;
        self.bytes_read += self.bytes.len() as u64;
        // Outside a `Fetcher` each read is a round trip, which lasts as long as megabytes take.
        if matches!(self.source.content, Content::Remote(_)) && !self.is_frugal {
            self.least_read = (4 * self.least_read).min(4 << 20);
        }
        self.start = position;
        Ok(())
    }
}
