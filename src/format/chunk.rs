//! One column of one row group, or some of its pages.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::CompressionCodec;

use super::encryption::ChunkCipher;
use super::file::ParquetFile;
use super::page_header::{PageHeader, PageKind};
use super::schema::projection::Leaf;
use crate::error::{Error, Result, bail};
use crate::io::Source;

/// A page whose header has been read, because only some of its chunk's pages are decoded.
#[derive(Clone)]
pub struct PickedPage {
    pub header: PageHeader,
    /// The stored bytes, if they have been fetched or made. Otherwise they are in the file.
    pub body: Option<Bytes>,
}

impl PickedPage {
    /// Whether one read of the file serves this page and the next.
    pub fn adjoins(&self, next: &Self) -> bool {
        self.body.is_none() && next.body.is_none() && self.header.number + 1 == next.header.number
    }
}

pub struct Chunk<'a> {
    pub source: &'a Source,
    pub leaf: &'a Leaf,
    pub leaf_index: usize,
    pub row_group: usize,
    pub codec: CompressionCodec,
    /// If its pages are encrypted. A page's body must then pass through `PageHeader::open` whole.
    pub cipher: Option<&'a ChunkCipher>,
    /// Where the whole chunk is in the file.
    pub start: u64,
    pub end: u64,
    pub num_rows: u64,
    pub num_levels: u64,
    /// As the footer states it, which serves only for estimates.
    pub uncompressed_bytes: u64,
    /// An estimate, which counts a dictionary and at least one data page.
    pub num_pages: u32,
    /// The pages to decode, with the dictionary first if they need it. `None` stands for all.
    pub picked: Option<Vec<PickedPage>>,
}

impl<'a> Chunk<'a> {
    pub fn new(file: &'a ParquetFile, row_group: usize, leaf_index: usize, leaf: &'a Leaf) -> Result<Self> {
        const LONGEST_DICTIONARY_HEADER: u64 = 100;
        let group = &file.footer.row_groups[row_group];
        let cipher = file.cipher(row_group, leaf.column)?;
        let column = file.footer.chunk(row_group, leaf.column);
        let Range { start, end } = column.byte_range();
        let mut chunk = Self {
            source: &file.source,
            leaf,
            leaf_index,
            row_group,
            codec: CompressionCodec::UNCOMPRESSED,
            cipher,
            start,
            end,
            num_rows: group.num_rows as u64,
            num_levels: column.num_levels as u64,
            uncompressed_bytes: column.uncompressed_bytes.clamp(0, 1 << 48) as u64,
            num_pages: column.num_data_pages.max(1).saturating_add(1),
            picked: None,
        };
        chunk.codec = column.codec().map_err(|error| chunk.locate(None, error))?;
        chunk.check().map_err(|error| chunk.locate(None, error))?;
        if file.footer.understates_chunks {
            chunk.end = (chunk.end + LONGEST_DICTIONARY_HEADER).min(file.source.len);
        }
        Ok(chunk)
    }

    fn check(&self) -> Result<()> {
        let Self { num_rows, num_levels, .. } = *self;
        if self.end > self.source.len {
            bail!(Corrupt, "the column chunk reaches past the end of the file, which is damaged or truncated");
        }
        if num_levels < num_rows || num_levels >= 1 << 48 || (self.leaf.max_repetition == 0 && num_levels != num_rows) {
            bail!(Corrupt, "the column chunk has {} values for {num_rows} rows", num_levels as i64);
        }
        Ok(())
    }

    /// From now on the chunk is only these pages, which hold `num_rows` rows.
    pub fn narrow(&mut self, pages: Vec<PickedPage>, num_rows: u64) -> Result<()> {
        let headers = || pages.iter().map(|page| page.header);
        self.num_rows = num_rows;
        self.num_levels =
            headers().filter(|page| page.kind != PageKind::Dictionary).map(|page| u64::from(page.num_levels)).sum();
        self.uncompressed_bytes = headers().map(|page| u64::from(page.plain_bytes)).sum();
        self.num_pages = pages.len() as u32;
        self.picked = Some(pages);
        self.check().map_err(|error| self.locate(None, error))
    }

    /// The kernels of zstd and gzip take as long for one page as for hundreds.
    pub fn has_slow_codec(&self) -> bool {
        matches!(self.codec, CompressionCodec::ZSTD | CompressionCodec::GZIP)
    }

    /// The stored bytes that are decoded.
    pub fn num_bytes(&self) -> u64 {
        match &self.picked {
            Some(pages) => pages.iter().map(|page| u64::from(page.header.stored_bytes)).sum(),
            None => self.end - self.start,
        }
    }

    /// Those of `num_bytes` that are still to be read from the file.
    pub fn unread_bytes(&self) -> u64 {
        let in_memory = self.picked.iter().flatten().filter_map(|page| page.body.as_ref());
        self.num_bytes() - in_memory.map(|body| body.len() as u64).sum::<u64>()
    }

    /// What a `Fetcher` must bring. The picked pages of a remote file have been fetched already.
    pub fn range_to_fetch(&self) -> Range<u64> {
        self.start..if self.picked.is_some() { self.start } else { self.end }
    }

    /// Adds the names of the file, the row group, the column and the page to an error.
    pub fn locate(&self, page: Option<u32>, error: Error) -> Error {
        let page = page.map(|number| format!(", page {number}")).unwrap_or_default();
        let (file, column) = (self.source.name(), &self.leaf.path);
        error.at(format_args!("{file}: row group {}, column {column:?}{page}", self.row_group))
    }
}
