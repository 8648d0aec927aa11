// A fragment seen as a block of zstd: its sequences, their codes, and the scratch memory that holds its symbols.
#pragma once
#include "compress/matches.cuh"

enum SequenceField : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH };  // in the order of their tables
enum LiteralsKind : u32 { RAW, REPEATED, HUFFMAN };

// A value is a symbol for FSE, and its own lowest `width` bits.
struct Coded {
  u32 symbol, width, value;

  DEVICE u32 extra() const { return value & low_bits(width); }
};

DEVICE Coded code_literal_length(u32 value) {
  if (value < 16) return {value, 0, value};
  if (value >= 64) return {top_bit(value) + 19, top_bit(value), value};
  const u32 width = value < 24 ? 1 : value < 32 ? 2 : value < 48 ? 3 : 4;
  return {(value < 24 ? 8 : value < 32 ? 14 : value < 48 ? 18 : 21) + (value >> width), width, value};
}

DEVICE Coded code_match_length(u32 length) {
  const u32 value = length - 3;
  if (value < 32) return {value, 0, value};
  if (value >= 128) return {top_bit(value) + 36, top_bit(value), value};
  const u32 width = value < 40 ? 1 : value < 48 ? 2 : value < 64 ? 3 : value < 96 ? 4 : 5;
  return {(value < 40   ? 16
           : value < 48 ? 26
           : value < 64 ? 32
           : value < 96 ? 36
                        : 39) +
              (value >> width),
          width, value};
}

// Of the three repeat offsets only the latest is used, since that is simply the offset of the match before.
DEVICE Coded code_offset(Match match, Match before) {
  const u32 value = match.offset == before.offset && match.start > before.end() ? 1 : match.offset + 3;
  return {top_bit(value), top_bit(value), value};
}

// The literals that one warp encodes: half of one of the four streams.
struct LiteralShare {
  u32 first, end;

  DEVICE explicit LiteralShare(u32 num_literals) {
    const u32 per_stream = (num_literals + 3) / 4, start = warp_id() / 2 * per_stream;
    const u32 middle = min(start + per_stream / 2, num_literals), stop = min(start + per_stream, num_literals);
    first = warp_id() % 2 ? middle : min(start, num_literals), end = warp_id() % 2 ? stop : middle;
  }
};

// What one warp knows of its block, and of its own piece.
struct BlockView {
  Bytes bytes;
  u32 num_sequences;
  MatchList list;
  u32 num_matches, first_sequence;
  Match before;  // the block's last match before this piece
  Bytes scratch;

  DEVICE BlockView(const CompressJob& job, u32 fragment)
      : list(job, min(fragment * FRAGMENT_PIECES + warp_id(), (u32)job.pieces.size - 1)) {
    const u32 start = fragment * FRAGMENT_BYTES, first_piece = fragment * FRAGMENT_PIECES, lane = lane_id();
    bytes = job.bytes.slice(start, min((u32)job.bytes.size - start, FRAGMENT_BYTES));
    scratch = job.symbols.from(fragment * (FRAGMENT_BYTES + ZSTD_SYMBOL_SLACK));
    if (first_piece + warp_id() >= job.pieces.size) list.start = list.end;
    const bool is_piece = lane < FRAGMENT_PIECES && first_piece + lane < job.pieces.size;
    const u32 count = is_piece ? job.pieces[first_piece + lane].num_matches : 0;
    num_sequences = 0;
    first_sequence = __shfl_sync(ALL_LANES, take_in_turn(num_sequences, count), warp_id());
    num_matches = __shfl_sync(ALL_LANES, count, warp_id());
    const u32 earlier = __ballot_sync(ALL_LANES, count && lane < warp_id()), latest = top_bit(earlier | 1);
    const u32 its_count = __shfl_sync(ALL_LANES, count, latest);
    before = earlier ? MatchList(job, first_piece + latest)[its_count - 1] : Match{start, 0, 0};
  }

  // A byte for each sequence. A match spares at least four literals, so these arrays and the literals fit together.
  DEVICE u32 field_bytes() const { return (num_sequences + 15) & ~15u; }
  DEVICE Bytes symbols(u32 field) const { return scratch.slice(field * field_bytes(), field_bytes()); }
  DEVICE Bytes literals(u32 count) const { return num_sequences ? scratch.slice(3 * field_bytes(), count) : bytes; }

  // Calls `visit(sequence, index in the block, is a sequence, its three fields)` as `for_each_sequence` does.
  template <class Visit>
  DEVICE void for_each_coded(Visit visit) const {
    Match latest = before;
    for_each_sequence(list, num_matches, [&](Sequence sequence, u32 index) {
      const Match match = sequence.match;
      Match previous = {sequence.first_literal(), 0, __shfl_up_sync(ALL_LANES, match.offset, 1)};
      if (lane_id() == 0) previous = latest;
      latest = {__shfl_sync(ALL_LANES, match.end(), 31), 0, __shfl_sync(ALL_LANES, match.offset, 31)};
      const Coded fields[3] = {code_literal_length(match.start - previous.end()), code_offset(match, previous),
                               code_match_length(match.length)};
      visit(sequence, first_sequence + index, index < num_matches, fields);
    });
  }
};

// The header of the page's one frame, after the magic number. A large page names its window, to spare readers' memory.
struct FrameHeader {
  static constexpr u32 MAGIC = 0xfd2fb528, WINDOW_LOG = 19;

  u64 bits;
  u32 size;  // with the magic number

  DEVICE explicit FrameHeader(u64 page_bytes) {
    if (page_bytes < 256) {
      bits = 0x20 | page_bytes << 8, size = 6;
    } else if (page_bytes < 65536 + 256) {
      bits = 0x60 | (page_bytes - 256) << 8, size = 7;
    } else if (page_bytes <= 1 << WINDOW_LOG) {
      bits = 0xa0 | page_bytes << 8, size = 9;
    } else {
      bits = 0x80 | (WINDOW_LOG - 10) << 11 | page_bytes << 16, size = 10;
    }
  }
};

constexpr u32 BLOCK_HEADER_BYTES = 3;
