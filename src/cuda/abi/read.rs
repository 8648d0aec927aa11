//! The batch that every kernel takes, and the jobs of the kernels that read.

use bytemuck::NoUninit;

use crate::cuda::Span;

/// Marks an absent index.
pub const NONE: u32 = 0xffff_ffff;
/// Levels or values that one warp decodes.
pub const TILE_VALUES: u32 = 1024;
/// Values from one checkpoint of an RLE/bit-packed stream to the next.
pub const CHECKPOINT_VALUES: u32 = 128;
/// Bytes that one warp copies.
pub const TILE_BYTES: u32 = 4096;
/// Bytes that one warp checksums.
pub const CRC_TILE_BYTES: u32 = 32768;
/// Bytes of a large page of PLAIN strings that one block indexes.
pub const SECTION_BYTES: u32 = 16384;
/// Readable bytes on both sides of every page, so that kernels can load more than they need. The longest such load is
/// the kilobyte of bits that `zstd_walk.cuh` stages.
pub const PAGE_PADDING: u32 = 2048;
/// The most bytes of a stored decimal. Without a limit, one dictionary entry could cost each row megabytes of work.
pub const MOST_DECIMAL_BYTES: u32 = 256;
/// The most miniblocks in a delta block. The work for a value grows with them, and writers use four or eight.
pub const MOST_MINIBLOCKS: u32 = 256;
/// Threads in a block of a kernel that gives each warp a tile.
pub const TILE_THREADS: u32 = 128;
pub const RUN_THREADS: u32 = 128;
pub const LONG_RUN_THREADS: u32 = 512;
pub const STRING_THREADS: u32 = 256;
pub const PULL_THREADS: u32 = 256;
/// Dynamic shared memory of a decompressor, for each of its threads: 64 bytes of cells, 64 for eight elements, and
/// smaller tables. A block of 256 threads then fits a T4, and two of 512 fit the multiprocessor of an A100.
pub const DECOMPRESS_SHARED_PER_THREAD: u32 = 144;
/// Input bytes that one block measures when a Snappy page is split. At any alignment, they fit one tile of 8 KiB.
pub const SNAPPY_SECTION_BYTES: u32 = 8176;
/// Output bytes that one block writes when a Snappy page is split. Compressors start afresh after so many.
pub const SNAPPY_FRAGMENT_BYTES: u32 = 65536;
/// Sequences between two checkpoints of a zstd block.
pub const ZSTD_GROUP: u32 = 16;
/// The most that a zstd block holds (RFC 8878, section 3.1.1.2.4).
pub const ZSTD_BLOCK_BYTES: u32 = 131072;
/// A code has at most 11 bits.
pub const ZSTD_HUFFMAN_CELLS: u32 = 2048;
/// 512 states each for the lengths of literals and matches, and 256 for the offsets.
pub const ZSTD_FSE_CELLS: u32 = 1280;
/// Blocks whose states one warp walks. Seven fit in static shared memory.
pub const ZSTD_WALK_LANES: usize = 7;

/// The argument of a kernel: jobs of one kind, each cut into tiles.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Batch<Job> {
    pub jobs: Span<Job>,
    /// Each job's first tile, and then the number of tiles.
    pub first_tiles: Span<u32>,
    pub pages: Span<Page>,
    /// The error word: 0, or `(page + 1) << 32 | fault`. Once it is set, later kernels do nothing.
    pub status: Span<u64>,
}

/// The argument of the one kernel that takes no batch, since it brings the batches from pinned memory, and their results back.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pull {
    pub to: Span<u8>,
    pub from: Span<u8>,
    /// Makes the argument as large as a batch.
    pub reserved: [u64; 4],
}

/// What a kernel found wrong.
#[repr(u32)]
#[derive(Clone, Copy, Debug, bytemuck::CheckedBitPattern)]
pub enum Fault {
    Compression = 1,
    LevelLength,
    TooFewLevels,
    LevelRange,
    ElementWithoutList,
    BitWidth,
    TooFewValues,
    DictionaryIndex,
    DeltaHeader,
    DeltaLengths,
    DeltaPrefix,
    DeltaTooLarge,
    DecimalWidth,
    Int96Range,
    ListSize,
    Utf8,
    AlpDamaged,
    AlpUnknown,
}

/// How a page stores one stream of small integers.
#[repr(u32)]
#[derive(Clone, Copy, Default, PartialEq, NoUninit)]
pub enum Framing {
    #[default]
    Absent,
    /// The host knows where the runs are (levels of a V2 page).
    Placed,
    /// Runs behind a four-byte length (levels of a V1 page, and booleans).
    LengthPrefixed,
    /// Runs behind a one-byte bit width, up to the page's end (dictionary indices).
    WidthPrefixed,
    /// No runs, and the top bit first (the deprecated BIT_PACKED levels).
    BitPacked,
}

/// A place from which a stream can be read on: the position of a run, and the index of its first value.
/// Decompressors keep their output position in `first_value`, and the walk of zstd keeps its three states there.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub position: u32,
    pub first_value: u32,
}

/// An RLE/bit-packed stream, and its expansion.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct Runs {
    pub bytes: Span<u8>,
    pub checkpoints: Span<Checkpoint>,
    /// Levels of one bit become a bitmap. All else takes `item_bytes` for each value.
    pub expanded: Span<u8>,
    pub framing: Framing,
    pub bit_width: u32,
    /// Larger values expand to this one, the least that is out of range.
    pub ceiling: u32,
    /// Bytes of an expanded value. `index_runs` sets 0 if all are equal, and stores one.
    pub item_bytes: u32,
    /// Values found, at most the page's levels.
    pub available: u32,
    pub reserved: u32,
}

/// The non-null values of a page, once any encoding but a dictionary has been undone.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct Values {
    /// The page's body, until `open_pages` cuts the levels off.
    pub bytes: Span<u8>,
    /// For byte arrays: value i is `bytes[starts[i] + gap .. starts[i + 1]]`.
    pub starts: Span<u32>,
    pub gap: u32,
    /// For other types: the bytes from one value to the next, or 0 for bits.
    pub stride: u32,
    pub available: u32,
    /// The dictionary page that the indices refer to, or `NONE`.
    pub dictionary: u32,
}

/// A data page, or a dictionary page, which looks like a data page without levels.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct Page {
    pub repetition: Runs,
    pub definition: Runs,
    /// Dictionary indices, or RLE booleans.
    pub indices: Runs,
    pub values: Values,
    /// For each list depth, the least definition level that has a slot there.
    pub slot_levels: Span<u8>,
    /// Rows of `tiles + 1` running counts: the values, then the slots of each depth if there are lists.
    pub counts: Span<u64>,
    pub num_levels: u32,
    pub max_repetition: u32,
    pub max_definition: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct DecompressJob {
    pub input: Span<u8>,
    pub output: Span<u8>,
    /// For gzip: receives the CRC that the trailers promise, by XOR.
    pub checksum: Span<u64>,
    pub page: u32,
    /// For LZ4: the blocks may have Hadoop's framing.
    pub framed: u32,
}

/// A stretch of a chain of headers, measured from a guessed or known entry.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Section {
    pub entry: u32,
    pub exit: u32,
    pub count: u32,
    /// The count of all earlier sections, once they are linked.
    pub before: u32,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct SplitSnappyJob {
    pub stream: DecompressJob,
    pub sections: Span<Section>,
    /// A tag at or before each fragment's first byte, and the output position that it writes.
    pub fragments: Span<Checkpoint>,
    /// Set when the page must be done by one block after all.
    pub retry: Span<u64>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ZstdSequence {
    pub output_end: u32,
    pub literal_end: u32,
    pub offset: u32,
}

/// What the host reads from a zstd block's headers. Positions count from the start of the page's input.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct ZstdHeader {
    /// 0 raw, 1 RLE, 2 Huffman, 3 Huffman with an earlier table.
    pub literal_kind: u32,
    pub literal_streams: u32,
    pub literal_start: u32,
    pub literal_end: u32,
    pub num_literals: u32,
    pub table_modes: u32,
    pub sequence_start: u32,
    pub sequence_end: u32,
    pub num_sequences: u32,
    /// How many blocks back the Huffman table and the three FSE tables are described.
    pub huffman_distance: u32,
    pub fse_distances: [u32; 3],
    pub starts_frame: u32,
    /// Where the frame's checksum is, if this block ends a frame that has one. Otherwise 0.
    pub checksum_at: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct ZstdBlock {
    pub header: ZstdHeader,
    /// The page's input.
    pub input: Span<u8>,
    pub huffman: Span<u16>,
    pub fse: Span<u32>,
    pub literals: Span<u8>,
    pub checkpoints: Span<Checkpoint>,
    pub sequences: Span<ZstdSequence>,
    pub page: u32,
    // The kernels fill in the rest.
    pub huffman_start: u32,
    /// The greatest common divisor of the code lengths.
    pub huffman_step: u32,
    pub bits_start: u32,
    pub accuracy_logs: [u32; 3],
    pub repeat_offsets: [u32; 3],
}

/// Some of a wave's zstd blocks: one for its tables or sequences, and all of a page for `zstd_execute`.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ZstdJob {
    pub blocks: Span<ZstdBlock>,
    pub output: Span<u8>,
    pub first_block: u32,
    pub num_blocks: u32,
}

/// Some blocks whose states are to be walked or, if `num_walked` is 0, one whose literals are to be decoded.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ZstdEntropyJob {
    pub blocks: Span<ZstdBlock>,
    pub members: [u32; ZSTD_WALK_LANES],
    pub num_walked: u32,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct CrcJob {
    pub bytes: Span<u8>,
    /// Receives the CRC by XOR.
    pub checksum: Span<u64>,
}

#[repr(u32)]
#[derive(Clone, Copy, NoUninit)]
pub enum RunsKind {
    Repetition,
    Definition,
    Indices,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RunsJob {
    pub page: u32,
    pub kind: RunsKind,
}

/// Turns counts into running counts. The last item of `counts` only receives the total.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct PrefixSumJob {
    pub counts: Span<u64>,
    /// Receives the total too, unless it is empty.
    pub total: Span<u64>,
}

/// Turns items into their inclusive prefix sums.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct SumJob {
    pub items: Span<u64>,
    pub tile_sums: Span<u64>,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct IndexStringsJob {
    /// Empty for a page that one block indexes.
    pub sections: Span<Section>,
    pub page: u64,
}

/// A DELTA_BINARY_PACKED stream. The host gives the buffers, and `index_deltas` the rest.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct Deltas {
    pub block_positions: Span<u32>,
    pub items: Span<u64>,
    pub bytes: Span<u8>,
    pub first_value: u64,
    pub block_values: u32,
    pub miniblocks: u32,
    pub count: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct DeltaJob {
    /// Integers or lengths; for DELTA_BYTE_ARRAY, prefix lengths and then suffix lengths.
    pub streams: Span<Deltas>,
    /// For DELTA_BYTE_ARRAY: each value's prefix length, then their minima by 32, by 1024 and so on.
    pub prefixes: Span<u32>,
    /// For DELTA_BYTE_ARRAY: receives the size of the rebuilt values.
    pub total: Span<u64>,
    pub rebuilt: Span<u8>,
    pub page: u32,
    pub holds_strings: u32,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct UnsplitJob {
    pub plain: Span<u8>,
    pub page: u64,
}

/// Writes a page's part of one layer of its column: a struct, a list or the leaf.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct LayerJob {
    /// The whole bitmap, or empty.
    pub validity: Span<u32>,
    /// The whole offsets buffer, or empty.
    pub offsets: Span<u8>,
    pub null_count: Span<u64>,
    pub first_slot: u64,
    pub first_child: u64,
    pub page: u32,
    pub depth: u32,
    pub valid_level: u32,
    pub offset_bytes: u32,
}

/// How a stored value becomes an Arrow value.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, NoUninit)]
pub enum Conversion {
    /// The first bytes, as they are.
    Copy,
    /// A little-endian integer of `parameter` bytes, made wider.
    SignExtend,
    /// A big-endian integer of any length.
    BigEndian,
    /// An INT96 in units of `parameter` nanoseconds.
    Int96,
    /// The value's dictionary index, or its number in the page, plus `parameter`.
    Code,
    /// A string view into data buffer `parameter >> 32`, where the source is at the low 32 bits.
    View,
    /// One bit.
    Boolean,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct ValuesJob {
    /// The whole values buffer.
    pub output: Span<u8>,
    /// For views: where the page that holds the strings began before `open_pages`.
    pub origin: u64,
    pub first_slot: u64,
    pub parameter: u64,
    pub page: u32,
    pub conversion: Conversion,
    pub width: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct StringsJob {
    /// Running string bytes by tile.
    pub tile_bytes: Span<u64>,
    /// The page's offsets, the closing one included.
    pub offsets: Span<u8>,
    /// Where each slot's string is in the page or its dictionary.
    pub sources: Span<u32>,
    /// The page's string bytes.
    pub data: Span<u8>,
    pub first_byte: u64,
    pub page: u32,
    pub offset_bytes: u32,
    /// Nulls get no slot (the entries of a dictionary column).
    pub dense: u64,
}

#[repr(u32)]
#[derive(Clone, Copy, NoUninit)]
pub enum Movement {
    /// Copies bytes `first..first + count`.
    Bytes,
    /// Copies bits `first..first + count`.
    Bits,
    /// Copies offsets `first..first + count` from 32 to 64 bits.
    Widen,
    /// Fills `to` with the little-endian value `first`, repeated every eight bytes.
    Fill,
    /// Turns `count + 1` offsets of `first` bytes each into `count` sizes.
    Sizes,
}

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MoveJob {
    pub from: Span<u8>,
    pub to: Span<u8>,
    pub first: u64,
    pub count: u64,
    pub movement: Movement,
    pub reserved: u32,
}

/// Gives the null rows of a fixed-size list the child slots that Parquet leaves out.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct SpreadJob {
    /// The list's offsets.
    pub rows: Span<u8>,
    /// A buffer of the child, or empty if the rows are only to be checked.
    pub from: Span<u8>,
    pub to: Span<u8>,
    pub list_size: u64,
    pub row_offset_bytes: u32,
    /// Bytes of an item, or 0 for bits.
    pub item_bytes: u32,
    /// The items are offsets, so a new slot repeats its neighbour's.
    pub holds_offsets: u32,
    pub column: u32,
}

/// Merges the dictionaries of all chunks of a column.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
pub struct UnifyJob {
    pub entry_offsets: Span<u64>,
    pub entry_bytes: Span<u8>,
    /// A hash table of entry numbers, with a power of two of cells.
    pub table: Span<u32>,
    /// Each entry's cell, and then the first entry that equals it.
    pub firsts: Span<u32>,
    /// Inclusive running counts of the distinct entries, and of their bytes.
    pub ranks: Span<u64>,
    pub byte_ends: Span<u64>,
    pub entry_numbers: Span<u32>,
    pub codes: Span<u8>,
    pub offsets: Span<u8>,
    pub data: Span<u8>,
    /// Random, so that no file can be made whose entries all hash to one cell.
    pub seed: u64,
    pub code_bytes: u32,
    pub offset_bytes: u32,
}
