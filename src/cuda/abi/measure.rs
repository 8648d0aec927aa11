//! The jobs of the kernels that measure and group rows for the writer.

use bytemuck::NoUninit;

use crate::cuda::Span;

/// Leads from a position in an array to the matching position in its child.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Descent {
    /// The product of the sizes of the fixed-size lists on the way to the offsets.
    pub stride: u64,
    pub offsets: Span<u8>,
    pub offset_bytes: u64,
}

/// Strings whose offsets do not add up their lengths: views, or the entries that dictionary codes pick.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct ScatteredStrings {
    pub num_values: u64,
    /// Empty if there are no nulls.
    pub validity: Span<u8>,
    pub codes: Span<u8>,
    /// 0 if there are no codes.
    pub code_bytes: u64,
    /// Offsets, or views of 16 bytes.
    pub entries: Span<u8>,
    pub entry_bytes: u64,
    pub num_entries: u64,
    /// The bytes before each tile of values, and then all.
    pub tile_starts: Span<u64>,
}

/// Adds one term of the size of the rows before each of `rows`.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MeasureJob {
    pub rows: Span<u64>,
    pub sizes: Span<u64>,
    pub path: Span<Descent>,
    /// Multiplies the position at the path's end.
    pub factor: u64,
    /// If there are any, that product is a position among them, and the term is the bytes before it.
    pub strings: ScatteredStrings,
}
