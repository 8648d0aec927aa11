//! Finds the rows inside a data page by its levels, and makes pages that hold only some of them.
//!
//! Damaged levels give `None`. The engine then decodes the page as it is stored, and reports the damage.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::CompressionCodec;

use super::chunk::{Chunk, PickedPage};
use super::codec::decompressed;
use super::levels::{LevelWriter, Levels};
use super::page_header::{Encoding, PageHeader, PageKind};
use super::prefix::{self, length_prefixed};
use crate::error::{Error, Result};
use crate::io::BufferedReader;

/// What a page's repetition levels say.
pub struct RowCount {
    /// The rows that begin in the page.
    pub num_rows: u64,
    /// Otherwise the page begins with the rest of an earlier page's row.
    pub begins_with_row: bool,
}

pub fn count_rows(chunk: &Chunk, page: &PageHeader, reader: &mut BufferedReader) -> Result<Option<RowCount>> {
    let (max_level, num_levels) = (chunk.leaf.max_repetition, page.num_levels.into());
    if page.module.is_some() && max_level > 0 {
        let (page, body) = page.open_copy(chunk, stored(page, 0..page.stored_bytes.into(), reader)?, false)?;
        return count_rows(chunk, &page, &mut BufferedReader::over(chunk.source, page.position, &body));
    }
    let count = |runs: &[u8]| {
        let mut levels = Levels::new(runs, max_level, num_levels);
        let mut count = RowCount { num_rows: 0, begins_with_row: levels.peek()?.0 == 0 };
        levels.take(num_levels, |level, repeats| count.num_rows += if level == 0 { repeats } else { 0 })?;
        Some(count)
    };
    Ok(match page.kind {
        _ if max_level == 0 => count(&[]),
        PageKind::V2 { repetition_bytes, .. } => count(stored(page, 0..repetition_bytes.into(), reader)?),
        PageKind::V1 { packs_repetition: false, .. } => {
            v1_repetition_levels(chunk, page, reader)?.and_then(|runs| count(&runs))
        }
        _ => None,
    })
}

/// Some of a page's stored bytes, which are cut off at its end.
pub(super) fn stored<'r>(page: &PageHeader, bytes: Range<u64>, reader: &'r mut BufferedReader) -> Result<&'r [u8]> {
    let end = page.end().min(page.position + bytes.end);
    reader.peek(page.position + bytes.start, (bytes.end - bytes.start) as usize, end)
}

/// Reads and decompresses more and more of the page, until the levels are there.
fn v1_repetition_levels(chunk: &Chunk, page: &PageHeader, reader: &mut BufferedReader) -> Result<Option<Vec<u8>>> {
    let codec = if page.is_compressed { chunk.codec } else { CompressionCodec::UNCOMPRESSED };
    // zstd gives nothing before its first block is complete, which holds up to 128 KiB.
    let mut num_bytes =
        if codec == CompressionCodec::ZSTD { 129 << 10 } else { u64::from(page.stored_bytes / 16).clamp(64, 2 << 10) };
    while num_bytes < u64::from(page.stored_bytes) {
        if let Some(runs) =
            prefix::repetition_levels(codec, stored(page, 0..num_bytes, reader)?, page.plain_bytes as usize)
        {
            return Ok(Some(runs));
        }
        num_bytes *= 4;
    }
    match plain_body(chunk, page, stored(page, 0..page.stored_bytes.into(), reader)?) {
        Err(Error::Corrupt(_)) => Ok(None),
        body => Ok(length_prefixed(&body?).map(<[u8]>::to_vec)),
    }
}

pub(super) fn plain_body(chunk: &Chunk, page: &PageHeader, stored: &[u8]) -> Result<Bytes> {
    if page.is_compressed { decompressed(chunk.codec, page, stored) } else { Ok(Bytes::copy_from_slice(stored)) }
}

/// An uncompressed page that exists only in memory.
fn made_page(header: PageHeader, body: Vec<u8>) -> Result<PickedPage> {
    let num_bytes = u32::try_from(body.len()).unwrap_or(u32::MAX);
    super::limits::check_page(num_bytes)?;
    let header =
        PageHeader { is_compressed: false, stored_bytes: num_bytes, plain_bytes: num_bytes, checksum: None, ..header };
    Ok(PickedPage { header, body: Some(body.into()) })
}

/// For a page that begins inside a row whose start is not decoded. The copy makes the rest of that row a row of its
/// own, which is dropped after decoding. `count_rows` must have read the page's levels.
pub fn begun_with_a_row(chunk: &Chunk, page: &PageHeader, stored: &[u8]) -> Result<PickedPage> {
    let damaged = || Error::Corrupt("the repetition levels are damaged".into());
    let body = plain_body(chunk, page, stored)?;
    let (runs, rest) = match page.kind {
        PageKind::V2 { repetition_bytes, .. } => body.split_at(repetition_bytes as usize),
        _ => length_prefixed(&body).map(|runs| (runs, &body[4 + runs.len()..])).ok_or_else(damaged)?,
    };
    let mut levels = Levels::new(runs, chunk.leaf.max_repetition, page.num_levels.into());
    let mut writer = LevelWriter::default();
    levels.take(1, |_, _| writer.push(0, 1)).ok_or_else(damaged)?;
    levels.take(u64::from(page.num_levels) - 1, |level, repeats| writer.push(level, repeats)).ok_or_else(damaged)?;
    let runs = writer.finish(chunk.leaf.max_repetition);
    match page.kind {
        PageKind::V2 { definition_bytes, .. } => {
            let kind = PageKind::V2 { repetition_bytes: runs.len() as u32, definition_bytes };
            made_page(PageHeader { kind, ..*page }, [&runs, rest].concat())
        }
        _ => made_page(*page, [&(runs.len() as u32).to_le_bytes()[..], &runs, rest].concat()),
    }
}

/// Some rows of an uncompressed PLAIN page of fixed-width values, where a value's place follows from its number.
pub struct Excerpt {
    header: PageHeader,
    levels: Vec<u8>,
    /// Where the rows' values are in the file.
    pub values: Vec<Range<u64>>,
}

impl Excerpt {
    /// The page must hold `num_rows` whole rows, among which `rows` count.
    pub fn new(
        chunk: &Chunk,
        page: &PageHeader,
        num_rows: u64,
        rows: impl Iterator<Item = Range<u64>>,
        reader: &mut BufferedReader,
    ) -> Result<Option<Self>> {
        if page.is_compressed || page.encoding != Encoding::PLAIN || chunk.leaf.stride == 0 {
            return Ok(None);
        }
        let Some([repetition, definition]) = level_ranges(chunk, page, reader)? else { return Ok(None) };
        let levels = stored(page, 0..definition.end, reader)?;
        let part = |range: Range<u64>| levels.get(range.start as usize..range.end as usize);
        let values = page.position + definition.end..page.end();
        let runs = part(repetition).zip(part(definition));
        Ok(runs.and_then(|(repetition, definition)| {
            Self::of_levels(chunk, page, [repetition, definition], values, num_rows, rows)
        }))
    }

    fn of_levels(
        chunk: &Chunk,
        page: &PageHeader,
        [repetition, definition]: [&[u8]; 2],
        stored_values: Range<u64>,
        num_rows: u64,
        rows: impl Iterator<Item = Range<u64>>,
    ) -> Option<Self> {
        let leaf = chunk.leaf;
        let mut repetition = Levels::new(repetition, leaf.max_repetition, page.num_levels.into());
        let mut definition = Levels::new(definition, leaf.max_definition, page.num_levels.into());
        repetition.peek().filter(|&(level, _)| level == 0)?;
        let (mut kept_repetition, mut kept_definition) = (LevelWriter::default(), LevelWriter::default());
        let (mut row, mut position) = (0, stored_values.start);
        let (mut num_levels, mut values) = (0, Vec::new());
        let value_bytes =
            |level, repeats| if level == leaf.max_definition { repeats * u64::from(leaf.stride) } else { 0 };
        for wanted in rows {
            let skipped = repetition.take_rows(wanted.start - row, |_, _| ())?;
            definition.take(skipped, |level, repeats| position += value_bytes(level, repeats))?;
            let start = position;
            let kept = repetition
                .take_rows(wanted.end - wanted.start, |level, repeats| kept_repetition.push(level, repeats))?;
            definition.take(kept, |level, repeats| {
                kept_definition.push(level, repeats);
                position += value_bytes(level, repeats);
            })?;
            values.push(start..position);
            num_levels += kept as u32;
            row = wanted.end;
        }
        repetition.take_rows(num_rows - row, |_, _| ())?;
        let [repetition_runs, definition_runs] =
            [kept_repetition.finish(leaf.max_repetition), kept_definition.finish(leaf.max_definition)];
        let kind = PageKind::V2 {
            repetition_bytes: repetition_runs.len() as u32,
            definition_bytes: definition_runs.len() as u32,
        };
        let header = PageHeader { kind, num_levels, ..*page };
        let is_sound = repetition.is_finished() && position <= stored_values.end;
        is_sound.then(|| Self { header, levels: [repetition_runs, definition_runs].concat(), values })
    }

    /// `values` has the bytes of each of the excerpt's ranges.
    pub fn into_page(self, values: &[Bytes]) -> Result<PickedPage> {
        let parts: Vec<_> = [&self.levels[..]].into_iter().chain(values.iter().map(|bytes| &bytes[..])).collect();
        made_page(self.header, parts.concat())
    }
}

/// Where the runs of repetition and of definition levels are in an uncompressed page's body. The values follow.
pub(super) fn level_ranges(
    chunk: &Chunk,
    page: &PageHeader,
    reader: &mut BufferedReader,
) -> Result<Option<[Range<u64>; 2]>> {
    let mut after_length = |start: u64, max_level: u8| -> Result<_> {
        if max_level == 0 {
            return Ok(Some(start..start));
        }
        let length = stored(page, start..start + 4, reader)?.first_chunk().map(|&length| u32::from_le_bytes(length));
        Ok(length.map(|length| start + 4..start + 4 + u64::from(length)))
    };
    Ok(match page.kind {
        PageKind::V2 { repetition_bytes, .. } => {
            Some([0..repetition_bytes.into(), repetition_bytes.into()..page.level_bytes().into()])
        }
        PageKind::V1 { packs_repetition: false, packs_definition: false } => {
            let Some(repetition) = after_length(0, chunk.leaf.max_repetition)? else { return Ok(None) };
            after_length(repetition.end, chunk.leaf.max_definition)?.map(|definition| [repetition, definition])
        }
        _ => None,
    })
}
