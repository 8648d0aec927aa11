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

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Piece {
    pub num_matches: u32,
    /// The size of its part of the stream, until `place_parts` puts that part's position here.
    pub part: u32,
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
    /// Receives the size of the stream.
    pub stream_bytes: Span<u64>,
    /// Empty until that size is known.
    pub stream: Span<u8>,
    /// The width of the page's values, or 0.
    pub value_bytes: u32,
    pub reserved: u32,
}
