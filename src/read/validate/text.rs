//! Strings must be UTF-8, since Arrow's consumers index them on trust. Both engines check the pages that hold the
//! bytes, so a dictionary is checked once, and not for each row.

use crate::cuda::abi::TILE_BYTES;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::{Error, Result};
use crate::format::schema::projection::Leaf;
use crate::table::values_of;

pub fn invalid_text() -> Error {
    Error::Corrupt("a string is not valid UTF-8; to get its bytes, pass a schema that makes the column binary".into())
}

pub fn is_text(leaf: &Leaf) -> bool {
    values_of(leaf.field.data_type()).is_string()
}

/// The pages of a wave that the kernel is to check.
#[derive(Default)]
pub struct TextChecks(Jobs<u32>);

impl TextChecks {
    /// `source` holds the page's own values, and not indices into a dictionary.
    pub fn add(&mut self, leaf: &Leaf, page: u32, source: Span<u8>) {
        if is_text(leaf) {
            // Tiles start at an aligned address, and include the byte after the last.
            self.0.push_tiled(page, source.len + 16, TILE_BYTES);
        }
    }

    pub fn launch(self, work: &mut Work) -> Result<()> {
        work.launch(kernels::validate::check_utf8, self.0)
    }
}

fn check(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| invalid_text())
}

/// The sizes of up to `count` PLAIN byte arrays. Those that are missing are left to the decoder.
pub(super) fn plain_sizes(mut page: &[u8], count: u32) -> impl Iterator<Item = u32> {
    (0..count).map_while(move |_| {
        let size = u32::from_le_bytes(*page.first_chunk()?);
        page = page.get(4 + size as usize..)?;
        Some(size)
    })
}

/// Nearly all length prefixes are ASCII, and so can be checked along with the strings around them.
pub(super) fn check_plain(page: &[u8], count: u32) -> Result<()> {
    if page.is_ascii() {
        return Ok(());
    }
    let (mut unchecked, mut end) = (0, 0);
    for size in plain_sizes(page, count) {
        if size & 0x8080_8080 != 0 {
            check(&page[unchecked..end])?;
            unchecked = end + 4;
        }
        end += 4 + size as usize;
    }
    check(&page[unchecked..end]).map(drop)
}

/// Each string is a prefix of the one before it, if there are `prefixes`, and then its own bytes.
pub(super) fn check_deltas(mut bytes: &[u8], sizes: &[u32], prefixes: &[u32]) -> Result<()> {
    if bytes.is_ascii() {
        return Ok(());
    }
    let mut string = Vec::new();
    for (index, &size) in sizes.iter().enumerate() {
        let Some(own) = bytes.split_off(..size as usize) else { break };
        string.truncate(prefixes.get(index).map_or(0, |&size| size as usize));
        // A prefix may end inside a character.
        let last_character = string.iter().rposition(|&byte: &u8| byte >> 6 != 2).unwrap_or(0);
        string.extend_from_slice(own);
        check(&string[last_character..])?;
    }
    Ok(())
}
