//! Decompression on the host.

use std::cell::RefCell;
use std::io::{self, Read};

use bytes::Bytes;
use parquet::basic::CompressionCodec;

use super::page_header::PageHeader;
use crate::error::{Result, bail};
use crate::table::HostMemory;

/// The body of a compressed page, in memory of its own.
pub fn decompressed(codec: CompressionCodec, page: &PageHeader, stored: &[u8]) -> Result<Bytes> {
    let mut body = HostMemory::new(page.plain_bytes.into())?;
    decompress_page(codec, page, stored, body.bytes())?;
    Ok(Bytes::from_owner(body))
}

/// No stream of the codec expands by more, so a page that claims to is refused before its memory is taken.
pub fn greatest_ratio(codec: CompressionCodec) -> u64 {
    match codec {
        CompressionCodec::SNAPPY => 22,
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => 255,
        CompressionCodec::GZIP => 1032,
        CompressionCodec::ZSTD => 32768,
        CompressionCodec::BROTLI | CompressionCodec::UNCOMPRESSED | CompressionCodec::LZO => u32::MAX.into(),
    }
}

/// Fills `body` with a compressed page's whole body, the levels of a V2 page included.
pub fn decompress_page(codec: CompressionCodec, page: &PageHeader, stored: &[u8], body: &mut [u8]) -> Result<()> {
    let level_bytes = page.level_bytes() as usize;
    let (levels, output) = body.split_at_mut(level_bytes);
    levels.copy_from_slice(&stored[..level_bytes]);
    match decompress(codec, &stored[level_bytes..], output) {
        Ok(written) if written == output.len() => Ok(()),
        Ok(written) => bail!(Corrupt, "the {codec} data holds {written} bytes, and should hold {}", output.len()),
        Err(cause) => bail!(Corrupt, "the {codec} data is damaged: {cause}"),
    }
}

fn decompress(codec: CompressionCodec, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    thread_local!(static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default());
    match codec {
        CompressionCodec::SNAPPY => Ok(snap::raw::Decoder::new().decompress(input, output)?),
        CompressionCodec::ZSTD => ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(input, output)),
        CompressionCodec::GZIP => read_whole(flate2::bufread::MultiGzDecoder::new(input), output),
        CompressionCodec::BROTLI => read_whole(brotli::Decompressor::new(input, 1 << 16), output),
        CompressionCodec::LZ4 if hadoop_lz4(input, output).is_some() => Ok(output.len()),
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => {
            lz4_flex::block::decompress_into(input, output).map_err(io::Error::other)
        }
        CompressionCodec::UNCOMPRESSED | CompressionCodec::LZO => unreachable!("such a page is never decompressed"),
    }
}

fn read_whole(mut reader: impl Read, output: &mut [u8]) -> io::Result<usize> {
    reader.read_exact(output)?;
    Ok(output.len() + reader.read(&mut [0])?)
}

/// Blocks behind their two big-endian sizes. Old parquet-cpp gave one bare block the same codec number.
fn hadoop_lz4(mut input: &[u8], mut output: &mut [u8]) -> Option<()> {
    while !input.is_empty() {
        let mut size = || Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize);
        let (plain_bytes, stored_bytes) = (size()?, size()?);
        let written =
            lz4_flex::block::decompress_into(input.split_off(..stored_bytes)?, output.split_off_mut(..plain_bytes)?);
        (written.ok()? == plain_bytes).then_some(())?;
    }
    output.is_empty().then_some(())
}
