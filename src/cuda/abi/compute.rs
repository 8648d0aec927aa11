//! The jobs of the kernels that select, compare and convert rows. `src/compute/host` runs the same jobs on threads.
//!
//! Their inputs may be another library's, so they are aligned only to their items and have no padding. An empty bitmap
//! stands for all ones. A `word` is an index into the batch's `status`.

use bytemuck::NoUninit;

use crate::cuda::Span;

/// Loads of up to 16 bytes that one warp gathers.
pub const GATHER_UNITS: u32 = 256;
/// The units of a `CopyExtentsJob` that one warp copies.
pub const EXTENT_UNITS: u32 = 256;
/// Columns of a matrix that one warp transposes.
pub const BAND_COLUMNS: u32 = 32;
/// The bytes of a view. As a width of offsets, it means that they are views.
pub const VIEW_BYTES: u32 = 16;
pub const INLINE_VIEW_BYTES: u32 = 12;
/// New views start a data buffer at each multiple of two to this power.
pub const VIEW_BUFFER_BITS: u32 = 31;

/// How a value can relate to a literal.
pub const IS_LESS: u32 = 1;
pub const IS_EQUAL: u32 = 2;
pub const IS_GREATER: u32 = 4;
pub const IS_UNORDERED: u32 = 8;
pub const IS_NULL: u32 = 16;

/// The wildcards of a pattern, whose other items are bytes: one byte, one character of UTF-8, and any number of bytes.
pub const ANY_BYTE: u64 = 256;
pub const ANY_CHARACTER: u64 = 257;
pub const ANY_RUN: u64 = 258;

/// A slot is a set of rows on their way through a predicate's terms. All rows start in the first, and end as kept or
/// dropped.
pub const KEPT_SLOT: u32 = 0;
pub const DROPPED_SLOT: u32 = 1;
pub const FIRST_SLOT: u32 = 2;
pub const MOST_SLOTS: u32 = 64;

/// What a conversion can meet, in the low bits of its word. The rest is the column.
pub const MET_UNFIT: u32 = 1;
pub const MET_NULL: u32 = 2;
pub const MET_BITS: u32 = 2;

/// Which row of a source each row of an output takes. An output row without one is null, and holds zeros.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct RowList {
    pub indices: Span<u8>,
    /// Of the indices.
    pub validity: Span<u8>,
    /// An index from here on selects nothing.
    pub limit: u64,
    /// Items in each row, which fixed-size lists multiply.
    pub repeat: u64,
    /// 0 if each row takes the row of its own number.
    pub index_bytes: u64,
}

#[repr(u32)]
#[derive(Clone, Copy, PartialEq, NoUninit)]
pub enum Repr {
    /// Only its validity is read.
    Opaque,
    /// A bit in an array, and a byte in a tensor.
    Bit,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    /// A signed integer of two or four 64-bit words.
    Wide,
    /// Bytes behind offsets or views.
    Text,
    FixedText,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, NoUninit)]
pub struct Scalar {
    pub repr: Repr,
    /// The bytes of a value, or for `Text` those of an offset.
    pub width: u32,
}

/// Writes runs of integers that rise by `step`.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RampJob {
    /// Each run's first position, and then its first value.
    pub runs: Span<u64>,
    pub to: Span<u8>,
    pub step: u64,
    pub width: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct CopyBytesJob {
    pub from: Span<u8>,
    pub to: Span<u8>,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct CopyBitsJob {
    pub from: Span<u8>,
    pub to: Span<u32>,
    pub from_first: u64,
    pub to_first: u64,
    pub count: u64,
    /// Counts the zeros, unless it is 0.
    pub word: u64,
}

/// Adds to offsets or codes, or to the buffer numbers of views.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RebaseJob {
    pub from: Span<u8>,
    pub to: Span<u8>,
    pub addend: u64,
    pub from_width: u32,
    pub to_width: u32,
}

/// Leaves four words: the first and the last offset, the longest length, and the complement of the shortest.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct SurveyJob {
    pub offsets: Span<u8>,
    pub validity: Span<u8>,
    /// Those whose lengths count.
    pub num_lists: u64,
    pub width: u64,
    pub word: u64,
}

/// Makes a tensor compact.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct StridedJob {
    pub from: Span<u8>,
    pub to: Span<u8>,
    /// The length and the stride of each axis, innermost first.
    pub axes: Span<u64>,
    pub first: u64,
    pub width: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct GatherBitsJob {
    pub rows: RowList,
    pub from: Span<u8>,
    pub to: Span<u32>,
    pub count: u64,
    /// Counts the zeros, unless it is 0.
    pub word: u64,
}

/// Takes the first `row_bytes` of rows that are `stride` apart.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct GatherJob {
    pub rows: RowList,
    pub from: Span<u8>,
    pub to: Span<u8>,
    pub row_bytes: u64,
    pub stride: u64,
    /// A power of two up to 16 that divides both, and both addresses.
    pub unit: u64,
}

/// Where the strings or lists of an array lie.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct Extents {
    /// Or views.
    pub offsets: Span<u8>,
    /// Of list views.
    pub sizes: Span<u8>,
    /// The addresses of the views' data buffers. A view's extent starts at an address.
    pub buffers: Span<u64>,
    /// Of an offset, or 0 if all have `fixed_size`.
    pub width: u64,
    pub fixed_size: u64,
}

/// Finds the extents of the selected strings or lists. A null one becomes empty.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ExtentsJob {
    pub rows: RowList,
    pub extents: Extents,
    pub validity: Span<u8>,
    pub starts: Span<u64>,
    /// In the output, counted from the start of their tile.
    pub ends: Span<u64>,
    pub tile_sums: Span<u64>,
    /// Gets the total length. The next one gets the longest.
    pub word: u64,
}

/// Writes offsets, once `tile_sums` are running sums.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct PlaceExtentsJob {
    pub ends: Span<u64>,
    pub tile_sums: Span<u64>,
    pub offsets: Span<u8>,
    /// Empty, but for list views.
    pub sizes: Span<u8>,
    pub width: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct CopyExtentsJob {
    pub starts: Span<u64>,
    pub offsets: Span<u8>,
    pub from: Span<u8>,
    pub to: Span<u8>,
    pub width: u64,
    /// 0 writes each item's index in the source, in eight bytes.
    pub item_bytes: u64,
    /// The job counts `to` in units of this size, and a tile has `EXTENT_UNITS` of them.
    pub unit_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MakeViewsJob {
    pub offsets: Span<u64>,
    pub data: Span<u8>,
    pub views: Span<u32>,
}

/// A column that a term reads.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Operand {
    /// A dictionary's codes.
    pub rows: RowList,
    pub validity: Span<u8>,
    pub values: Span<u8>,
    pub extents: Extents,
    pub scalar: Scalar,
}

/// What a term relates its left operand to.
#[repr(u32)]
#[derive(Clone, Copy, NoUninit)]
pub enum TermTest {
    /// Nothing: a value is null or unordered.
    Validity,
    /// A value that is not among several literals is less or greater.
    Literals,
    /// A match is equal, and any other value is unordered.
    Pattern,
    /// The right operand. Both have one type, or are numbers of eight bytes.
    Column,
}

/// The slot whose rows a term takes, and the slots to which it adds them.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Route {
    pub from: u32,
    pub passed: u32,
    pub failed: u32,
}

/// One condition of a predicate.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Term {
    pub left: Operand,
    pub right: Operand,
    /// In ascending order: keys, the words of wide numbers, or the offsets of texts. Or else a pattern's items.
    pub literals: Span<u64>,
    pub literal_text: Span<u8>,
    pub num_literals: u64,
    /// The relations that pass.
    pub passes: u64,
    pub test: TermTest,
    pub route: Route,
}

/// Where a mask of rows goes.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MaskOutput {
    pub bits: Span<u32>,
    pub tile_sums: Span<u64>,
    pub num_rows: u64,
    /// Counts the set bits.
    pub word: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MatchJob {
    pub terms: Span<Term>,
    pub num_slots: u64,
    pub to: MaskOutput,
}

/// Marks the rows that are neither zero nor null.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct NonzeroJob {
    pub values: Span<u8>,
    pub validity: Span<u8>,
    /// Of an integer, or 0 for bits.
    pub width: u64,
    pub to: MaskOutput,
}

/// Lists the set bits of a mask, once `tile_sums` are running sums.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ListRowsJob {
    pub mask: Span<u32>,
    pub tile_sums: Span<u64>,
    pub rows: Span<u8>,
    /// Unless it is empty, gets each listed row's place in the list.
    pub places: Span<u64>,
    pub width: u64,
}

/// Numbers on their way to another type.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Numbers {
    pub rows: RowList,
    pub validity: Span<u8>,
    pub values: Span<u8>,
    /// Of a decimal, or else 1.
    pub divisor: f64,
    /// For nulls, in the new type.
    pub fill: u64,
    pub has_fill: u64,
    pub scalar: Scalar,
}

/// A level of lists that becomes an axis of a tensor.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ListAxis {
    pub extents: Extents,
    pub validity: Span<u8>,
    pub len: u64,
    /// The tensor's items for each element.
    pub stride: u64,
    pub pads_left: u64,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ConvertJob {
    pub numbers: Numbers,
    /// Outermost first.
    pub axes: Span<ListAxis>,
    pub to: Span<u8>,
    pub pad: u64,
    pub scalar: Scalar,
    pub word: u64,
}

/// Writes up to `BAND_COLUMNS` neighbouring columns of a matrix.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct BandJob {
    pub columns: Span<Numbers>,
    pub to: Span<u8>,
    pub first_column: u64,
    pub num_columns: u64,
    pub num_rows: u64,
    /// A multiple of 32.
    pub tile_rows: u64,
    pub scalar: Scalar,
    pub word: u64,
}

/// Multiplies integers of up to 32 bytes by a power of ten, for a finer decimal or unit of time.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RescaleJob {
    pub numbers: Numbers,
    pub to: Span<u32>,
    pub width: u32,
    pub exponent: u32,
    pub word: u64,
}
