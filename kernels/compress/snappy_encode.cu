// Writes Snappy: https://github.com/google/snappy/blob/main/format_description.txt
// Grid: after the matches are found, a warp for each piece, and a lane for each of 32 sequences at a time.
//
// No tag crosses a piece's end and no copy reaches out of its fragment, so a reader can split a page at every 64 KiB.
#include "compress/find_matches.cuh"

struct SnappyRules {
  static constexpr u32 END_LITERALS = 0, END_NO_START = 4, HISTORY_BYTES = 0, GROUPS = 1;
  static constexpr bool REPEATS_OFFSETS = false;

  // Five bytes give longer matches, but would miss repeats of single four-byte values.
  DEVICE static u32 hashed_bytes(u32 value_bytes) { return value_bytes == 4 ? 4 : 5; }
};

// Up to four bytes of the stream.
struct Tag {
  u32 bits, size;
};

DEVICE Tag literal_tag(u32 count) {
  if (count <= 60) return {(count - 1) << 2, count > 0};
  return count <= 256 ? Tag{60 << 2 | (count - 1) << 8, 2} : Tag{61 << 2 | (count - 1) << 8, 3};
}

DEVICE Tag copy_tag(u32 length, u32 offset) {
  if (length - 4 < 8 && offset < 2048) return {1 | (length - 4) << 2 | offset >> 8 << 5 | (offset & 255) << 8, 2};
  return {2 | (length - 1) << 2 | offset << 8, length ? 3u : 0};
}

template <bool WRITES>
DEVICE void encode_piece(const Batch<CompressJob>& batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const Bytes page = job.bytes, stream = job.stream;
  Piece& piece = job.pieces[work.tile];
  u32 position = WRITES ? piece.part : 0;
  if (work.tile == 0) {
    position = top_bit(page.size | 1) / 7 + 1;
    const u32 lane = lane_id();
    if (WRITES && lane < position) stream[lane] = (page.size >> 7 * lane & 127) | (lane + 1 < position ? 128 : 0);
  }
  for_each_sequence(MatchList(job, work.tile), piece.num_matches, [&](Sequence sequence, u32) {
    const Match match = sequence.match;
    const u32 full_copies = (max(match.length, 1u) - 1) / 64;
    const Tag literal = literal_tag(sequence.num_literals), full = copy_tag(64, match.offset);
    const Tag last = copy_tag(match.length - 64 * full_copies, match.offset);
    u32 at = take_in_turn(position, literal.size + sequence.num_literals + full_copies * full.size + last.size);
    if (!WRITES) return;
    store_little_endian(stream, at, literal.bits, literal.size);
    copy_literals(stream, at + literal.size, page, sequence);
    at += literal.size + sequence.num_literals;
    for (u32 i = 0; i < full_copies; i++, at += full.size) store_little_endian(stream, at, full.bits, full.size);
    store_little_endian(stream, at, last.bits, last.size);
  });
  if (!WRITES && lane_id() == 0) piece.part = position;
}

FINDER_KERNEL find_snappy_matches(const Batch<CompressJob> batch) { find_matches<SnappyRules>(batch); }
KERNEL(TILE_THREADS) size_snappy(const Batch<CompressJob> batch) { encode_piece<false>(batch); }
KERNEL(TILE_THREADS) write_snappy(const Batch<CompressJob> batch) { encode_piece<true>(batch); }
