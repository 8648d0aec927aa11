// Checks that a page's byte arrays are UTF-8, where they lie. So a dictionary is checked once, and not for each row.
//
// Each byte is judged by the three before it (Keiser and Lemire, https://arxiv.org/abs/2010.03090). Length prefixes
// and all beyond the last value count as zeros, so a value that ends inside a character fails at the byte after it.
#pragma once
#include "common/collectives.cuh"

constexpr u32 TOP_BITS = 0x80808080u, ROUND_BYTES = 32 * 16;

// The top bit of each byte says whether that byte is at fault. `before` holds the four bytes before `word`.
DEVICE u32 faults_in(u32 before, u32 word) {
  const u32 one = __funnelshift_l(before, word, 8), two = __funnelshift_l(before, word, 16);
  const u32 three = __funnelshift_l(before, word, 24);
  const auto is_zero = [](u32 small) { return ~(small + ~TOP_BITS); };
  const u32 after_lead = one & one << 1, after_long_lead = after_lead & one << 2;
  const u32 must_continue = after_lead | (two & two << 1 & two << 2) | (three & three << 1 & three << 2 & three << 3);
  // The byte after a lead rules out overlong forms, surrogates, and all above U+10FFFF.
  const u32 nibble = one & 0x0f0f0f0fu, from_a0 = word << 2, from_90 = word << 2 | word << 3;
  const u32 bad_pair = ~(one << 2) & is_zero(one & 0x1e1e1e1eu);
  const u32 bad_triple = (is_zero(nibble) & ~from_a0) | (is_zero(nibble ^ 0x0d0d0d0du) & from_a0);
  const u32 bad_quad =
      (is_zero(nibble) & ~from_90) | (is_zero(nibble ^ 0x04040404u) & from_90) | (nibble + 0x7b7b7b7bu);
  const u32 bad_long = (~(one << 3) & bad_triple) | (one << 3 & bad_quad);
  return ((must_continue ^ (word & ~(word << 1))) | (after_lead & bad_pair) | (after_long_lead & bad_long)) & TOP_BITS;
}

// Clears the bytes that the low four bits name.
DEVICE u32 without(u32 word, u32 bits) { return word & ~(((bits & 15) * 0x00204081u & 0x01010101u) * 0xff); }

// The bytes of a page's values, with zeros on both sides.
struct Text {
  Bytes bytes;

  DEVICE uint4 load128(i32 position) const {
    const i32 size = bytes.size;
    if (position >= 0 && position + 16 <= size) return bytes.slice(position, 16).as<uint4>()[0];
    if (position >= size) return {};
    return make_uint4(load32(position), load32(position + 4), load32(position + 8), load32(position + 12));
  }

  DEVICE u32 load32(i32 position) const {
    const i32 size = bytes.size;
    if (position >= 0 && position + 4 <= size) return bytes.slice(position, 4).as<u32>()[0];
    u32 word = 0;
    for (i32 at = max(position, 0); at < min(position + 4, size); at++) word |= (u32)bytes[at] << 8 * (at - position);
    return word;
  }

  DEVICE bool is_ascii(i32 first) const {
    u32 all = load32(first - 4);
#pragma unroll
    for (u32 round = 0; round < TILE_BYTES; round += ROUND_BYTES) {
      const uint4 text = load128(first + round + lane_id() * 16);
      all |= text.x | text.y | text.z | text.w;
    }
    return !__any_sync(ALL_LANES, all & TOP_BITS);
  }
};

// A bit for each byte from 16 before a tile, set where a length prefix lies.
struct PrefixBits {
  static constexpr u32 WORDS = TILE_BYTES / 32 + 2;
  u32 words[WORDS];

  // Returns whether this lane saw a value start inside a character, which no prefix would have shown.
  DEVICE bool mark(const Values& values, Text text, i32 first) {
    for (u32 word = lane_id(); word < WORDS; word += 32) words[word] = 0;
    __syncwarp();
    bool is_split = false;
    const u32 earliest = max(first - 8, 0), end = min(first + TILE_BYTES, (u32)text.bytes.size);
    u32 value = warp_search(values.available, [&](u32 index) { return values.starts[index] <= earliest; });
    for (value += lane_id(); value < values.available && values.starts[value] < end; value += 32) {
      const u32 start = values.starts[value], bit = start - first + 16;
      if (start < earliest) continue;
      if (values.gap == 0) {
        is_split |= text.bytes[start] >> 6 == 2;
      } else {
        atomicOr(&words[bit / 32], 15u << bit % 32);
        if (bit % 32 > 28) atomicOr(&words[bit / 32 + 1], 15u >> (32 - bit % 32));
      }
    }
    __syncwarp();
    return is_split;
  }

  // Those of the four bytes before a position of the tile, and of the 16 from it.
  DEVICE u32 around(u32 position) const {
    const u32 bit = position + 12;
    return __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit);
  }
};

// A warp checks TILE_BYTES of a page, counted from an aligned address. The tiles must include the byte after the last.
// Returns false in some lanes if a value is not UTF-8.
DEVICE bool is_utf8(const Values& values, u32 tile, PrefixBits& prefixes) {
  if (values.available == 0) return true;
  const Text text = {values.bytes.slice(0, values.starts[values.available])};
  const i32 first = tile * TILE_BYTES - (u32)((u64)text.bytes.data % 16);
  if (first > (i32)text.bytes.size || text.is_ascii(first)) return true;

  u32 faults = prefixes.mark(values, text, first);
#pragma unroll 2
  for (u32 at = lane_id() * 16; at < TILE_BYTES; at += ROUND_BYTES) {
    const uint4 stored = text.load128(first + at);
    const u32 bits = prefixes.around(at), before = without(text.load32(first + at - 4), bits);
    const u32 x = without(stored.x, bits >> 4), y = without(stored.y, bits >> 8);
    const u32 z = without(stored.z, bits >> 12), w = without(stored.w, bits >> 16);
    if ((before | x | y | z | w) & TOP_BITS) {
      faults |= faults_in(before, x) | faults_in(x, y) | faults_in(y, z) | faults_in(z, w);
    }
  }
  return !faults;
}
