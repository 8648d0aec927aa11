//! Follows the chain of page headers through a column chunk.

use bytes::Bytes;
pub use parquet::basic::Encoding;
use parquet::basic::Type as Physical;

use super::chunk::Chunk;
use super::codec::greatest_ratio;
use super::encryption::{ChunkCipher, Module, is_module};
use super::limits;
use super::raw_header::{RawHeader, encoding_id, page_type, parse};
use super::thrift::Problem;
use crate::error::{Error, Result, bail};
use crate::io::BufferedReader;

#[derive(Clone, Copy, PartialEq)]
pub enum PageKind {
    Dictionary,
    /// The levels are compressed with the values. Either stream may have the deprecated BIT_PACKED encoding.
    V1 {
        packs_repetition: bool,
        packs_definition: bool,
    },
    /// The levels come first, and are never compressed.
    V2 {
        repetition_bytes: u32,
        definition_bytes: u32,
    },
}

#[derive(Clone, Copy)]
pub struct PageHeader {
    pub kind: PageKind,
    /// The page's place in its chunk, counted from 0.
    pub number: u32,
    pub encoding: Encoding,
    pub is_compressed: bool,
    /// For a dictionary page, this is the number of its entries.
    pub num_levels: u32,
    /// Where the body is in the file.
    pub position: u64,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    pub checksum: Option<u32>,
    /// If the body is encrypted, then `position` and `stored_bytes` are those of this whole module.
    pub module: Option<Module>,
}

impl PageHeader {
    /// The bytes at the front of the body that the codec does not cover.
    pub fn level_bytes(&self) -> u32 {
        match self.kind {
            PageKind::V2 { repetition_bytes, definition_bytes } => repetition_bytes + definition_bytes,
            _ => 0,
        }
    }

    pub fn end(&self) -> u64 {
        self.position + u64::from(self.stored_bytes)
    }

    /// Checks a whole stored body, and decrypts it in place. What it returns looks like a page that never was encrypted,
    /// and has no checksum left to verify.
    pub fn open<'a>(&self, chunk: &Chunk, stored: &'a mut [u8], verifies_checksum: bool) -> Result<(Self, &'a [u8])> {
        let locate = |error| chunk.locate(Some(self.number), error);
        let encryption = chunk.cipher.zip(self.module);
        if encryption.is_some() && !is_module(stored) && is_module(&stored[self.level_bytes() as usize..]) {
            let problem = "parquet-java has left the levels of this V2 page outside its encryption; write V1 pages";
            return Err(locate(Error::Unsupported(problem.into())));
        }
        // A tag finds all that a checksum would.
        if verifies_checksum && !encryption.is_some_and(|(cipher, _)| cipher.pages_have_tags) {
            self.check_sum(crc32fast::hash(stored)).map_err(locate)?;
        }
        let body = match encryption {
            Some((cipher, module)) => cipher.open(module, stored).map_err(locate)?,
            None => stored,
        };
        Ok((Self { stored_bytes: body.len() as u32, checksum: None, module: None, ..*self }, body))
    }

    /// Like `open`, for bytes that must stay as they are.
    pub fn open_copy(&self, chunk: &Chunk, stored: &[u8], verifies_checksum: bool) -> Result<(Self, Bytes)> {
        let mut copy = stored.to_vec();
        let (header, body) = self.open(chunk, &mut copy, verifies_checksum)?;
        let address = body.as_ptr();
        let start = address.addr() - copy.as_ptr().addr();
        Ok((header, Bytes::from(copy).slice(start..start + header.stored_bytes as usize)))
    }

    pub fn check_sum(&self, actual: u32) -> Result<()> {
        match self.checksum {
            Some(stored) if stored != actual => {
                bail!(Corrupt, "the page is damaged: its CRC checksum is {actual:#010x}, and should be {stored:#010x}")
            }
            _ => Ok(()),
        }
    }
}

fn size(field: Option<i32>) -> Result<u32> {
    let size = field.and_then(|value| u32::try_from(value).ok());
    size.ok_or_else(|| Error::Corrupt("the page header lacks a size or a count".into()))
}

fn value_encoding(field: Option<i32>, physical: Physical) -> Result<Encoding> {
    use Physical::*;
    use encoding_id::*;
    let Some(number) = field else { bail!(Corrupt, "the page header lacks an encoding") };
    Ok(match (number, physical) {
        (PLAIN, _) => Encoding::PLAIN,
        (PLAIN_DICTIONARY | RLE_DICTIONARY, _) => Encoding::RLE_DICTIONARY,
        (RLE, BOOLEAN) => Encoding::RLE,
        (DELTA_BINARY_PACKED, INT32 | INT64) => Encoding::DELTA_BINARY_PACKED,
        (DELTA_LENGTH_BYTE_ARRAY, BYTE_ARRAY) => Encoding::DELTA_LENGTH_BYTE_ARRAY,
        (DELTA_BYTE_ARRAY, BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY) => Encoding::DELTA_BYTE_ARRAY,
        (BYTE_STREAM_SPLIT, INT32 | INT64 | FLOAT | DOUBLE | FIXED_LEN_BYTE_ARRAY) => Encoding::BYTE_STREAM_SPLIT,
        (ALP, FLOAT | DOUBLE) => Encoding::ALP,
        _ if number > ALP => bail!(Unsupported, "encoding {number} is newer than this reader"),
        _ => bail!(Corrupt, "encoding {number} cannot hold {physical} values"),
    })
}

pub fn unknown_alp_variant() -> Error {
    Error::Unsupported("the page has a variant of ALP that is newer than this reader".into())
}

/// Whether a V1 page's levels have the deprecated BIT_PACKED encoding.
fn packs_levels(encoding: Option<i32>, max_level: u8) -> Result<bool> {
    match encoding {
        _ if max_level == 0 => Ok(false),
        Some(encoding_id::RLE) => Ok(false),
        Some(encoding_id::BIT_PACKED) => Ok(true),
        Some(number) => bail!(Corrupt, "encoding {number} cannot hold levels"),
        None => bail!(Corrupt, "the page header lacks an encoding"),
    }
}

/// A position in a chunk's chain of pages.
#[derive(Clone, Copy)]
pub struct Walker {
    /// Of the next header.
    pub position: u64,
    pub levels_left: u64,
    number: u32,
    has_dictionary: bool,
}

impl Walker {
    pub fn new(chunk: &Chunk) -> Self {
        Self { position: chunk.start, levels_left: chunk.num_levels, number: 0, has_dictionary: false }
    }

    /// At a later page, which has this place in the chunk.
    pub fn at(chunk: &Chunk, position: u64, number: u32, has_dictionary: bool) -> Self {
        Self { position, levels_left: chunk.num_levels, number, has_dictionary }
    }

    /// The next page that holds something. The chain ends with the chunk's last value, whatever its stated size.
    pub fn next(&mut self, chunk: &Chunk, reader: &mut BufferedReader) -> Result<Option<PageHeader>> {
        self.next_before(chunk.end, chunk, reader)
    }

    /// The same, for a page that must end by `end`. Nothing after that is read.
    pub fn next_before(&mut self, end: u64, chunk: &Chunk, reader: &mut BufferedReader) -> Result<Option<PageHeader>> {
        while self.levels_left > 0 {
            let page = self.step(end, chunk, reader).map_err(|error| chunk.locate(Some(self.number), error))?;
            self.number += 1;
            if page.is_some() {
                return Ok(page);
            }
        }
        Ok(None)
    }

    fn read_header(&mut self, end: u64, reader: &mut BufferedReader) -> Result<RawHeader> {
        let mut wanted = 128;
        loop {
            let bytes = reader.peek(self.position, wanted, end)?;
            match parse(bytes) {
                Ok((raw, header_bytes)) => {
                    self.position += header_bytes as u64;
                    return Ok(raw);
                }
                Err(Problem::CutShort) if self.position + (bytes.len() as u64) < end => wanted = bytes.len() * 4,
                Err(_) if bytes.is_empty() => bail!(Corrupt, "the column chunk ends {} values early", self.levels_left),
                Err(_) => bail!(Corrupt, "the page header is damaged"),
            }
        }
    }

    /// Also says which module the body is. Only its tag tells whether the first header is a dictionary's.
    fn decrypt_header(
        &mut self,
        end: u64,
        cipher: &ChunkCipher,
        reader: &mut BufferedReader,
    ) -> Result<(RawHeader, Module)> {
        let data_page = self.number - u32::from(self.has_dictionary);
        let mut read = |header: Module, body: Module| Ok((cipher.read(header, reader, self.position..end)?, body));
        let ((plain, header_end), body) =
            match (self.number == 0).then(|| read(Module::DictionaryPageHeader, Module::DictionaryPage)) {
                None | Some(Err(Error::Decryption(_))) => {
                    read(Module::DataPageHeader(data_page), Module::DataPage(data_page))?
                }
                Some(of_dictionary) => of_dictionary?,
            };
        self.position = header_end;
        let Ok((raw, _)) = parse(&plain) else { bail!(Corrupt, "the page header is damaged") };
        Ok((raw, body))
    }

    fn step(&mut self, end: u64, chunk: &Chunk, reader: &mut BufferedReader) -> Result<Option<PageHeader>> {
        use page_type::*;
        let (raw, module) = match chunk.cipher {
            Some(cipher) => self.decrypt_header(end, cipher, reader).map(|(raw, body)| (raw, Some(body)))?,
            None => (self.read_header(end, reader)?, None),
        };
        let position = self.position;
        let stored_bytes = size(raw.compressed_page_size)?;
        self.position += u64::from(stored_bytes);
        if self.position > end {
            bail!(Corrupt, "the page's {stored_bytes} bytes reach past the end of its column chunk");
        }
        let (kind, encoding) = match raw.page_type {
            Some(DATA_V1 | DATA_V2) if raw.num_values == Some(0) => return Ok(None),
            Some(DATA_V1) => {
                let packs_definition = packs_levels(raw.definition_level_encoding, chunk.leaf.max_definition)?;
                let packs_repetition = packs_levels(raw.repetition_level_encoding, chunk.leaf.max_repetition)?;
                (PageKind::V1 { packs_repetition, packs_definition }, raw.encoding)
            }
            Some(DATA_V2) => {
                let definition_bytes = size(raw.definition_levels_byte_length)?;
                let repetition_bytes = size(raw.repetition_levels_byte_length)?;
                (PageKind::V2 { definition_bytes, repetition_bytes }, raw.encoding)
            }
            Some(DICTIONARY) if matches!(raw.encoding, Some(encoding_id::PLAIN | encoding_id::PLAIN_DICTIONARY)) => {
                (PageKind::Dictionary, Some(encoding_id::PLAIN))
            }
            Some(DICTIONARY | ..0) | None => bail!(Corrupt, "the page header is damaged"),
            // Index pages, and kinds that are newer than this reader, hold no values.
            Some(_) => return Ok(None),
        };
        let overhead = chunk.cipher.map_or(0, ChunkCipher::page_overhead);
        let Some(stored_bytes) = stored_bytes.checked_sub(overhead) else {
            bail!(Corrupt, "the page is too short to be encrypted");
        };
        let mut page = PageHeader {
            kind,
            number: self.number,
            encoding: value_encoding(encoding, chunk.leaf.physical)?,
            is_compressed: !raw.is_left_uncompressed && chunk.codec != parquet::basic::CompressionCodec::UNCOMPRESSED,
            num_levels: size(raw.num_values)?,
            position,
            stored_bytes,
            plain_bytes: size(raw.uncompressed_page_size)?,
            checksum: raw.crc.map(|crc| crc as u32),
            module,
        };
        // parquet-mr leaves the values of an all-null V2 page out, and still calls it compressed.
        page.is_compressed &= page.plain_bytes != page.level_bytes() || stored_bytes != page.level_bytes();
        if !page.is_compressed {
            // No tag covers the name of a file's algorithm, but the other one gives a body of another size.
            if let Some(module) = module.filter(|_| page.plain_bytes != stored_bytes) {
                return Err(module.not_authentic());
            }
            page.plain_bytes = stored_bytes;
        }
        self.admit(&page, chunk)?;
        Ok(Some(PageHeader { stored_bytes: stored_bytes + overhead, ..page }))
    }

    fn admit(&mut self, page: &PageHeader, chunk: &Chunk) -> Result<()> {
        let count = u64::from(page.num_levels);
        limits::check_page(page.stored_bytes.max(page.plain_bytes))?;
        if page.level_bytes() > page.stored_bytes.min(page.plain_bytes) {
            bail!(Corrupt, "the levels are longer than their page");
        }
        if page.is_compressed && page.stored_bytes == page.level_bytes() {
            bail!(Corrupt, "the compressed data is missing");
        }
        if u64::from(page.plain_bytes) > u64::from(page.stored_bytes) * greatest_ratio(chunk.codec) {
            let PageHeader { stored_bytes, plain_bytes, .. } = page;
            bail!(Corrupt, "the {} data is damaged: {stored_bytes} bytes of it cannot hold {plain_bytes}", chunk.codec);
        }
        if page.kind == PageKind::Dictionary {
            if self.has_dictionary {
                bail!(Corrupt, "the column chunk has a second dictionary");
            }
            if count * chunk.leaf.least_value_bits() > 8 * u64::from(page.plain_bytes) {
                bail!(Corrupt, "a dictionary of {count} entries cannot fit in {} bytes", page.plain_bytes);
            }
            self.has_dictionary = true;
        } else if page.encoding == Encoding::RLE_DICTIONARY && !self.has_dictionary {
            bail!(Corrupt, "the page refers to a dictionary, but none comes before it");
        } else if count > self.levels_left {
            bail!(Corrupt, "the page has {count} values, but its column chunk has only {} left", self.levels_left);
        } else {
            self.levels_left -= count;
        }
        Ok(())
    }
}
