//! The jobs of the kernels that decode a flat page with one block. `kernels/flat/page.cuh` describes how.

use bytemuck::NoUninit;

use super::{Conversion, Framing};
use crate::cuda::Span;

/// The most levels of a flat page. Writers end a page at 20,000 rows, or at the end of the batch that passes that.
pub const FLAT_PAGE_LEVELS: u32 = 24576;
/// The most bytes of a flat page. Writers end a page, and a dictionary, soon after 1 MiB.
pub const FLAT_PAGE_BYTES: u32 = 1310720;
pub const FLAT_THREADS: u32 = 128;
/// A page's string totals are one word: its bytes, and from this bit up the number of its strings.
pub const STRING_COUNT_SHIFT: u32 = 48;

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct FlatPage {
    pub body: Span<u8>,
    /// The definition levels, if the host knows where they are.
    pub levels: Span<u8>,
    /// The body of the dictionary page, if the values are indices.
    pub dictionary: Span<u8>,
    /// The page's index in its wave.
    pub index: u32,
    pub num_levels: u32,
    pub level_framing: Framing,
    /// The entries of the dictionary, or `NONE` if the values are PLAIN.
    pub num_entries: u32,
}

/// Where a page's slots are in its column.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct FlatSlots {
    /// The whole bitmap, or empty.
    pub validity: Span<u32>,
    pub null_count: Span<u64>,
    pub first: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct FlatValuesJob {
    pub page: FlatPage,
    pub slots: FlatSlots,
    /// The whole values buffer.
    pub output: Span<u8>,
    pub parameter: u64,
    pub conversion: Conversion,
    pub width: u32,
    /// The bytes from one stored value to the next.
    pub stride: u64,
}

/// Finds the non-null strings of a page, which may be a dictionary page.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct FlatStrings {
    pub page: FlatPage,
    /// Where each length prefix is among the PLAIN values of the page or of its dictionary, and where the last ends.
    pub starts: Span<u32>,
    /// For indices: the bytes before each string, and then all bytes. The host uses none that have wrapped around.
    pub offsets: Span<u32>,
    /// For indices: where each string is in the dictionary.
    pub sources: Span<u32>,
    /// Receives the string totals of a data page.
    pub totals: Span<u64>,
    /// The strings must be UTF-8.
    pub is_text: u64,
}

/// The strings of a data page, once they are found.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct DenseStrings {
    /// The `offsets` of indices, or the `starts` of PLAIN strings.
    pub ends: Span<u32>,
    pub sources: Span<u32>,
    pub count: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct FlatOffsetsJob {
    pub page: FlatPage,
    pub strings: DenseStrings,
    pub slots: FlatSlots,
    /// The page's offsets, the closing one included.
    pub offsets: Span<u8>,
    pub first_byte: u64,
    pub offset_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct FlatCopyJob {
    pub page: FlatPage,
    pub strings: DenseStrings,
    /// The page's string bytes.
    pub data: Span<u8>,
}
