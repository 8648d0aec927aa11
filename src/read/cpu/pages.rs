//! Feeds a chunk's pages to the `parquet` crate, without the quirks that it would stumble over.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::CompressionCodec;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::ParquetError;

use crate::error::{Error, Result, bail};
use crate::format::chunk::{Chunk, PickedPage};
use crate::format::codec::decompressed;
use crate::format::page_header::{Encoding, PageHeader, PageKind, Walker, unknown_alp_variant};
use crate::io::BufferedReader;
use crate::read::validate::PageGuard;
use crate::runtime::host_room::make_host_room;

pub type StoredPage = (PageHeader, Bytes);

pub fn read_pages(chunk: &Chunk, verifies_checksums: bool) -> Result<Vec<StoredPage>> {
    let file = chunk.source.reader()?;
    let read =
        |start: u64, end: u64| file.bytes(start, (end - start) as usize).map(|bytes| Bytes::from(bytes.into_owned()));
    let body = |header: PageHeader, start: u64, bytes: &Bytes| {
        (header, bytes.slice((header.position - start) as usize..(header.end() - start) as usize))
    };
    let mut pages = Vec::new();
    if let Some(picked) = &chunk.picked {
        for neighbours in picked.chunk_by(PickedPage::adjoins) {
            let (start, end) = (neighbours[0].header.position, neighbours[neighbours.len() - 1].header.end());
            let bytes = neighbours[0].body.clone().map_or_else(|| read(start, end), Ok)?;
            pages.extend(neighbours.iter().map(|page| body(page.header, start, &bytes)));
        }
    } else {
        let bytes = read(chunk.start, chunk.end)?;
        let (mut walker, mut reader) = (Walker::new(chunk), BufferedReader::over(chunk.source, chunk.start, &bytes));
        while let Some(header) = walker.next(chunk, &mut reader)? {
            pages.push(body(header, chunk.start, &bytes));
        }
    }
    for (header, body) in &mut pages {
        if header.module.is_some() {
            (*header, *body) = header.open_copy(chunk, body, verifies_checksums)?;
        } else if verifies_checksums {
            header.check_sum(crc32fast::hash(body)).map_err(|error| chunk.locate(Some(header.number), error))?;
        }
    }
    Ok(pages)
}

pub fn plain_body(codec: CompressionCodec, (header, stored): &StoredPage) -> Result<Bytes> {
    if header.is_compressed { decompressed(codec, header, stored) } else { Ok(stored.clone()) }
}

/// The page that was last opened and our own error, which the crate's errors leave out.
#[derive(Default)]
pub struct Trail {
    pub page: Option<u32>,
    pub error: Option<Error>,
}

pub struct Pages {
    pub pages: std::vec::IntoIter<StoredPage>,
    pub codec: CompressionCodec,
    /// The greatest repetition level, and the greatest definition level.
    pub max_levels: [u8; 2],
    pub stride: u32,
    pub guard: PageGuard,
    pub trail: Arc<Mutex<Trail>>,
}

impl Pages {
    /// Every data page becomes a V1 page with RLE levels, in which the crate trusts no count but that of the levels.
    fn open(&mut self, page: &StoredPage) -> Result<Page> {
        let PageHeader { kind, num_levels: num_values, encoding, .. } = page.0;
        let mut buf = plain_body(self.codec, page)?;
        let are_packed = match kind {
            PageKind::Dictionary => {
                buf.truncate(buf.len() - self.guard.padding(&page.0, &[], &buf));
                self.guard.admit(&page.0, &buf)?;
                return Ok(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false });
            }
            PageKind::V1 { packs_repetition, packs_definition } => [packs_repetition, packs_definition],
            PageKind::V2 { repetition_bytes, definition_bytes } => {
                make_host_room(buf.len() as u64)?;
                let mut body = Vec::with_capacity(buf.len() + 8);
                for (size, max_level) in [repetition_bytes, definition_bytes].into_iter().zip(self.max_levels) {
                    let levels = buf.split_to(size as usize);
                    if max_level > 0 {
                        body.extend(size.to_le_bytes());
                        body.extend_from_slice(&levels);
                    }
                }
                body.extend_from_slice(&buf);
                buf = body.into();
                [false; 2]
            }
        };
        let (mut last_runs, mut level_bytes) = (0, 0);
        for (is_packed, max_level) in are_packed.into_iter().zip(self.max_levels).filter(|&(_, max)| max > 0) {
            if is_packed {
                buf = packed_levels_to_runs(&buf, level_bytes, num_values, max_level)?;
            }
            last_runs = level_bytes + 4;
            level_bytes +=
                4 + u32::from_le_bytes(*buf[level_bytes..].first_chunk().ok_or_else(levels_too_long)?) as usize;
            if level_bytes > buf.len() {
                return Err(levels_too_long());
            }
            check_first_run(&buf[last_runs..level_bytes], 1)?;
        }
        buf.truncate(buf.len() - self.guard.padding(&page.0, &buf[last_runs..level_bytes], &buf[level_bytes..]));
        self.check_values(encoding, &buf[level_bytes..])?;
        self.guard.admit(&page.0, &buf[level_bytes..])?;
        // A page of nulls may have no value bytes at all, not even the header of its encoding.
        let encoding = if level_bytes == buf.len() { Encoding::PLAIN } else { encoding };
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        Ok(Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None })
    }

    /// The crate would turn the first case into wrong values, and would call the second damage.
    fn check_values(&self, encoding: Encoding, values: &[u8]) -> Result<()> {
        if encoding == Encoding::BYTE_STREAM_SPLIT && !values.len().is_multiple_of(self.stride as usize) {
            bail!(Corrupt, "the page does not hold a whole number of values");
        }
        if encoding == Encoding::ALP && values.first_chunk().is_some_and(|variant| *variant != [0, 0]) {
            return Err(unknown_alp_variant());
        }
        match (encoding, values) {
            (Encoding::RLE, [_, _, _, _, runs @ ..]) => check_first_run(runs, 1),
            (Encoding::RLE_DICTIONARY, [bit_width @ 1..=255, runs @ ..]) => {
                check_first_run(runs, bit_width.div_ceil(8))
            }
            _ => Ok(()),
        }
    }
}

/// The crate would take the value of an empty first run for the next header. A page of nulls may have only that run.
fn check_first_run(runs: &[u8], value_bytes: u8) -> Result<()> {
    if runs.first() == Some(&0) && runs.iter().skip(1 + usize::from(value_bytes)).any(|&byte| byte != 0) {
        bail!(Corrupt, "the RLE data begins with an empty run");
    }
    Ok(())
}

fn levels_too_long() -> Error {
    Error::Corrupt("the levels are longer than their page".into())
}

/// The crate reads BIT_PACKED levels from the wrong end of each byte, so they become runs of one level each.
fn packed_levels_to_runs(body: &[u8], start: usize, count: u32, max_level: u8) -> Result<Bytes> {
    let count = count as usize;
    let width = max_level.ilog2() as usize + 1;
    let (packed, rest) = body[start..].split_at_checked((count * width).div_ceil(8)).ok_or_else(levels_too_long)?;
    make_host_room((6 * count + rest.len()) as u64)?;
    let level = |index: usize| {
        (index * width..(index + 1) * width).fold(0, |level, bit| level << 1 | packed[bit / 8] >> (7 - bit % 8) & 1)
    };
    let runs: Vec<_> = (0..count).flat_map(|index| [2, level(index)]).collect();
    Ok([&body[..start], &(runs.len() as u32).to_le_bytes(), &runs, rest].concat().into())
}

impl Iterator for Pages {
    type Item = parquet::errors::Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        let page = self.pages.next()?;
        let opened = self.open(&page);
        let mut trail = self.trail.lock();
        trail.page = Some(page.0.number);
        Some(opened.map_err(|error| ParquetError::General(trail.error.insert(error).to_string())))
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> parquet::errors::Result<Option<Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> parquet::errors::Result<Option<PageMetadata>> {
        Ok(self.pages.as_slice().first().map(|(header, _)| PageMetadata {
            num_rows: None,
            num_levels: Some(header.num_levels as usize),
            is_dict: header.kind == PageKind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> parquet::errors::Result<()> {
        self.pages.next();
        Ok(())
    }
}

/// The crate asks for a reader for each row group, and gets one.
pub struct OneChunk(pub Option<Pages>);

impl Iterator for OneChunk {
    type Item = parquet::errors::Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

/// The entries of a dictionary page of byte arrays.
pub fn entries(mut body: Bytes, count: u32) -> Result<Vec<Bytes>> {
    let mut entries = Vec::with_capacity(count as usize);
    for _ in 0..count {
        match body.first_chunk().map(|size| 4 + u32::from_le_bytes(*size) as usize) {
            Some(end) if end <= body.len() => entries.push(body.split_to(end).slice(4..)),
            _ => bail!(Corrupt, "the dictionary holds fewer entries than its header says"),
        }
    }
    Ok(entries)
}
