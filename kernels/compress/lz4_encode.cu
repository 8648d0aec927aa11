// Writes an LZ4 block: https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md
// Grid: after the matches are found, a warp for each piece, and a lane for each of 32 sequences at a time.
//
// A run of literals may span many pieces, and each piece copies its own share. The token before the run is written
// with the match that precedes it, or by the first piece.
#include "compress/find_matches.cuh"

// An offset has 16 bits, which reach over half a fragment and the half before it.
struct Lz4Rules {
  static constexpr u32 END_LITERALS = 5, END_NO_START = 11, HISTORY_BYTES = FRAGMENT_BYTES / 2, GROUPS = 2;
  static constexpr bool REPEATS_OFFSETS = false;

  DEVICE static u32 hashed_bytes(u32) { return 5; }
};

// The bytes that continue a length which does not fit in its four bits.
DEVICE u32 continuation_bytes(u32 length) { return (length + 240) / 255; }

DEVICE void store_continuation(Bytes stream, u32 position, u32 length, u32 thread = 0, u32 threads = 1) {
  const u32 size = continuation_bytes(length);
  for (u32 i = thread; i < size; i += threads) stream[position + i] = i + 1 < size ? 255 : (length - 15) % 255;
}

DEVICE u32 token(u32 num_literals, Match match) {
  return min(num_literals, 15u) << 4 | min(max(match.length, MIN_MATCH_BYTES) - MIN_MATCH_BYTES, 15u);
}

// The first match of a piece from `first` on, or else an empty one at the page's end.
DEVICE Match first_match(const CompressJob& job, u32 first) {
  for (; first < job.pieces.size; first += 32) {
    const u32 piece = first + lane_id();
    const u32 found = __ballot_sync(ALL_LANES, piece < job.pieces.size && job.pieces[piece].num_matches);
    if (found) return MatchList(job, first + __ffs(found) - 1)[0];
  }
  return {(u32)job.bytes.size, 0, 0};
}

// The warp writes the token of the sequence that starts at `start` and has the first match from `piece` on.
template <bool WRITES>
DEVICE void open_sequence(const CompressJob& job, u32& position, u32 start, u32 piece) {
  const Match match = first_match(job, piece);
  const u32 num_literals = match.start - start;
  if (WRITES && lane_id() == 0) job.stream[position] = token(num_literals, match);
  if (WRITES) store_continuation(job.stream, position + 1, num_literals, lane_id(), 32);
  position += 1 + continuation_bytes(num_literals);
}

template <bool WRITES>
DEVICE void encode_piece(const Batch<CompressJob>& batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const Bytes page = job.bytes, stream = job.stream;
  const MatchList list(job, work.tile);
  Piece& piece = job.pieces[work.tile];
  const u32 count = piece.num_matches;
  u32 position = WRITES ? piece.part : 0;
  if (work.tile == 0) open_sequence<WRITES>(job, position, 0, 0);
  for_each_sequence(list, count, [&](Sequence sequence, u32 index) {
    const Match match = sequence.match;
    // The literals after the last match wait for their token.
    const bool has_match = index < count, has_token = has_match && index > 0;
    const u32 head = has_token ? 1 + continuation_bytes(sequence.num_literals) : 0;
    const u32 tail = has_match ? 2 + continuation_bytes(match.length - MIN_MATCH_BYTES) : 0;
    if (!has_match) sequence.num_literals = 0;
    const u32 at = take_in_turn(position, head + sequence.num_literals + tail);
    if (!WRITES) return;
    if (has_token) {
      stream[at] = token(sequence.num_literals, match);
      store_continuation(stream, at + 1, sequence.num_literals);
    }
    copy_literals(stream, at + head, page, sequence);
    if (has_match) {
      store_little_endian(stream, at + head + sequence.num_literals, match.offset, 2);
      store_continuation(stream, at + head + sequence.num_literals + 2, match.length - MIN_MATCH_BYTES);
    }
  });
  const u32 covered = count ? list[count - 1].end() : list.start, rest = list.end - covered;
  if (count) open_sequence<WRITES>(job, position, covered, work.tile + 1);
  if (WRITES) copy_together(stream.slice(position, rest), page.from(covered), lane_id(), 32);
  if (!WRITES && lane_id() == 0) piece.part = position + rest;
}

FINDER_KERNEL find_lz4_matches(const Batch<CompressJob> batch) { find_matches<Lz4Rules>(batch); }
KERNEL(TILE_THREADS) size_lz4(const Batch<CompressJob> batch) { encode_piece<false>(batch); }
KERNEL(TILE_THREADS) write_lz4(const Batch<CompressJob> batch) { encode_piece<true>(batch); }
