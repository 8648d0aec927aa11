//! The jobs of the kernels that compress pages.

use bytemuck::NoUninit;

use crate::cuda::Span;

/// Bytes of a page whose matches one warp finds and writes. No match crosses their end.
pub const PIECE_BYTES: u32 = 8192;
/// Bytes of a page whose matches one block finds. They make one block of zstd.
pub const FRAGMENT_BYTES: u32 = 65536;
pub const FRAGMENT_THREADS: u32 = 256;
pub const MIN_MATCH_BYTES: u32 = 4;
/// The length from which a match does not fit in a byte of `CompressJob::lengths`.
pub const LONG_MATCH_BYTES: u32 = 256;
/// Room to align the arrays of a zstd block's symbols.
pub const ZSTD_SYMBOL_SLACK: u32 = 64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Piece {
    pub num_matches: u32,
    /// The size of its part of the stream, until `place_parts` puts that part's position here.
    pub part: u32,
}

/// What `size_zstd` has decided about a block, for `write_zstd`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ZstdPlan {
    /// For each literal, its Huffman `code << 4 | length`.
    pub codes: [u16; 256],
    /// The literals' header, with the Huffman tree and the streams' sizes, or the one repeated literal.
    pub literal_head: [u8; 144],
    /// The sequences' header, with the three distributions.
    pub sequence_head: [u8; 208],
    /// For each warp, the bit of the literals' body below which its codes go.
    pub literal_tops: [u32; 8],
    /// For each warp, the bit of the sequences' body below which its sequences go.
    pub sequence_tops: [u32; 8],
    /// The states that a decoder starts with, and the end mark.
    pub first_states: u32,
    pub num_literals: u32,
    pub literal_kind: u32,
    pub literal_head_bytes: u32,
    pub literal_body_bytes: u32,
    pub sequence_head_bytes: u32,
    /// Without the block's header. If this is the fragment's size, the block is raw.
    pub block_bytes: u32,
}

/// A page, its matches and its stream. Each piece has a stretch of the three lists, in proportion to its size.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct CompressJob {
    pub bytes: Span<u8>,
    /// At least one.
    pub pieces: Span<Piece>,
    /// Each match's `offset * PIECE_BYTES + start`, with the start counted in its piece.
    pub places: Span<u32>,
    /// Each match's length, or 0 if it is long.
    pub lengths: Span<u8>,
    /// The lengths of long matches, at `start / LONG_MATCH_BYTES`, which no two of them share.
    pub long_lengths: Span<u16>,
    /// For zstd: one for each fragment.
    pub plans: Span<ZstdPlan>,
    /// For zstd: for each fragment, its size and `ZSTD_SYMBOL_SLACK`, rounded up to 16 bytes.
    pub symbols: Span<u8>,
    /// Receives the size of the stream.
    pub stream_bytes: Span<u64>,
    /// Empty until that size is known.
    pub stream: Span<u8>,
    /// The width of the page's values, or 0.
    pub value_bytes: u32,
    pub reserved: u32,
}
