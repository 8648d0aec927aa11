// What the stages of zstd (RFC 8878) share. The host has read the headers, and the stages are:
//
//   zstd_tables -> zstd_entropy -> zstd_expand -> zstd_execute
//
// All but the last work on every block of every page at once.
#pragma once
#include "common/batch.cuh"

enum LiteralKind : u32 { RAW_LITERALS, RLE_LITERALS, HUFFMAN_LITERALS, TREELESS_LITERALS };
enum Table : u32 { LITERAL_LENGTHS, OFFSETS, MATCH_LENGTHS, WEIGHTS };  // the first three in the stream's order

constexpr u32 HUFFMAN_BITS = 11;
constexpr u32 MATCH_CELLS = 512, OFFSET_CELLS = 1024;  // where those tables start among a block's FSE cells

DEVICE ZstdBlock& block_of(const ZstdJob& job, u32 back = 0) { return job.blocks[job.first_block - back]; }

DEVICE ZstdJob member(const ZstdEntropyJob& job, u32 index) { return {job.blocks, {}, job.members[index], 1}; }

// The 32 bits just below a bit of little-endian words.
template <class WordArray>
DEVICE u32 bits_below(const WordArray& words, i32 bit) {
  return __funnelshift_r(words[(bit >> 5) - 1], words[bit >> 5], bit);
}

// A stream that is read backwards: bits [floor, top) of `words`. Without an end mark, top is negative.
struct BackwardBits {
  Words words;
  i32 floor, top;

  DEVICE BackwardBits(Bytes input, u32 from, u32 to)
      : words(from < to ? input.slice(from, to - from) : input.slice(0, 0)),
        floor(words.skew * 8),
        top(from < to && input[to - 1] ? floor + (to - 1 - from) * 8 + top_bit(input[to - 1]) : -1) {}

  DEVICE u32 peek() const { return bits_below(words, top); }

  // Takes up to 31 bits.
  DEVICE u32 take(u32 count) {
    const u32 value = __funnelshift_l(peek(), 0, count);
    return top -= count, value;
  }
};

__device__ const u8 LITERAL_EXTRA_BITS[20] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
__device__ const u8 MATCH_EXTRA_BITS[21] = {1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

DEVICE u32 extra_bits(u32 table, u32 code) {
  if (table == LITERAL_LENGTHS) return code < 16 ? 0 : LITERAL_EXTRA_BITS[code - 16];
  if (table == MATCH_LENGTHS) return code < 32 ? 0 : MATCH_EXTRA_BITS[code - 32];
  return table == OFFSETS ? code : 0;
}

// An FSE cell, from the low bits up: extra bits : 8, state bits : 8, symbol : 7, the next state without its
// fresh bits : 9. Adding three cells adds both of their bit counts at once.
DEVICE u32 cell_extra_bits(u32 cell) { return cell & 255; }
DEVICE u32 cell_state_bits(u32 cell) { return cell >> 8 & 255; }
DEVICE u32 cell_symbol(u32 cell) { return cell >> 16 & 127; }
DEVICE u32 next_state(u32 cell, u32 top_bits) { return __funnelshift_l(top_bits, cell >> 23, cell >> 8); }

// Offsets are relative to the repeat offsets at some earlier point, until those are known.
// From SYMBOLIC up, an offset means "repeat offset k, less d": k : 2, ~d : 18.
struct Repeats {
  static constexpr u32 SYMBOLIC = 1u << 31, LESS = (1 << 18) - 1;

  u32 first, second, third;

  DEVICE static Repeats unknown() { return {SYMBOLIC + LESS, SYMBOLIC + 2 * LESS + 1, SYMBOLIC + 3 * LESS + 2}; }

  // Gives 0, which `zstd_execute` refuses, where nothing is left.
  DEVICE u32 resolve(u32 offset) const {
    const u32 k = offset >> 18 & 3, repeat = k == 0 ? first : k == 1 ? second : third;
    return offset < SYMBOLIC ? offset : repeat - min(repeat, ~offset & LESS);
  }

  DEVICE Repeats then(Repeats later) const {
    return {resolve(later.first), resolve(later.second), resolve(later.third)};
  }

  // Applies a sequence's offset value, and returns its offset.
  DEVICE u32 use(u32 value, u32 literal_length) {
    const u32 k = value > 3 ? 4 : value - (literal_length != 0);
    const u32 offset = k == 4   ? (value < SYMBOLIC ? value - 3 : 0)
                       : k == 0 ? first
                       : k == 1 ? second
                       : k == 2 ? third
                                : max(first, 1u) - 1;
    *this = {offset, k ? first : second, k > 1 ? second : third};
    return offset;
  }
};
