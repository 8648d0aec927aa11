// XXH64 with seed 0: https://github.com/Cyan4973/xxHash/blob/dev/doc/xxhash_spec.md
#pragma once
#include "common/collectives.cuh"

struct Xxh64 {
  static constexpr u64 P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9;
  static constexpr u64 P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;

  static DEVICE u64 rotate(u64 value, u32 bits) { return value << bits | value >> (64 - bits); }
  static DEVICE u64 round(u64 accumulator, u64 input) { return rotate(accumulator + input * P2, 31) * P1; }

  // One of the four accumulators. `word(position)` gives eight bytes.
  template <class Word>
  static DEVICE u64 accumulate(u32 size, Word word, u32 index) {
    u64 accumulator = index == 0 ? P1 + P2 : index == 1 ? P2 : index == 2 ? 0 : -P1;
#pragma unroll 8
    for (u32 position = 0; position + 32 <= size; position += 32) {
      accumulator = round(accumulator, word(position + 8 * index));
    }
    return accumulator;
  }

  template <class Word, class Accumulator>
  static DEVICE u64 finish(u32 size, Word word, Accumulator accumulator) {
    u64 hash = P5;
    if (size >= 32) {
      u64 all[4];
      for (u32 i = 0; i < 4; i++) all[i] = accumulator(i);
      hash = rotate(all[0], 1) + rotate(all[1], 7) + rotate(all[2], 12) + rotate(all[3], 18);
      for (u32 i = 0; i < 4; i++) hash = (hash ^ round(0, all[i])) * P1 + P4;
    }
    hash += size;
    u32 position = size / 32 * 32;
    for (; position + 8 <= size; position += 8) hash = rotate(hash ^ round(0, word(position)), 27) * P1 + P4;
    u64 rest = word(position);
    if (position + 4 <= size) hash = rotate(hash ^ (u32)rest * P1, 23) * P2 + P3, position += 4, rest >>= 32;
    for (; position < size; position++, rest >>= 8) hash = rotate(hash ^ (u8)rest * P5, 11) * P1;
    hash = (hash ^ hash >> 33) * P2;
    hash = (hash ^ hash >> 29) * P3;
    return hash ^ hash >> 32;
  }
};

// A warp calls it together. Four lanes keep one accumulator each.
DEVICE u64 xxh64(Bytes bytes) {
  const auto word = [words = Words(bytes)](u32 position) { return words.load64(position); };
  const u64 own = Xxh64::accumulate(bytes.size, word, lane_id() % 4);
  return Xxh64::finish(bytes.size, word, [own](u32 index) { return __shfl_sync(ALL_LANES, own, index); });
}

template <class Word>
DEVICE u64 xxh64_alone(u32 size, Word word) {
  return Xxh64::finish(size, word, [&](u32 index) { return Xxh64::accumulate(size, word, index); });
}
