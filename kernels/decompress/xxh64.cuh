// XXH64 with seed 0: https://github.com/Cyan4973/xxHash/blob/dev/doc/xxhash_spec.md
#pragma once
#include "common/collectives.cuh"

// A warp calls it together. Four lanes keep one accumulator each.
DEVICE u64 xxh64(Bytes bytes) {
  constexpr u64 P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9;
  constexpr u64 P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;
  const auto rotate = [](u64 value, u32 bits) { return value << bits | value >> (64 - bits); };
  const auto round = [&](u64 accumulator, u64 input) { return rotate(accumulator + input * P2, 31) * P1; };
  const Words words(bytes);
  const u32 size = bytes.size, lane = lane_id() % 4;
  u32 position = 0;
  u64 hash = P5;
  if (size >= 32) {
    u64 own = lane == 0 ? P1 + P2 : lane == 1 ? P2 : lane == 2 ? 0 : -P1;
#pragma unroll 8
    for (; position + 32 <= size; position += 32) own = round(own, words.load64(position + 8 * lane));
    u64 all[4];
    for (u32 i = 0; i < 4; i++) all[i] = __shfl_sync(ALL_LANES, own, i);
    hash = rotate(all[0], 1) + rotate(all[1], 7) + rotate(all[2], 12) + rotate(all[3], 18);
    for (u32 i = 0; i < 4; i++) hash = (hash ^ round(0, all[i])) * P1 + P4;
  }
  hash += size;
  for (; position + 8 <= size; position += 8) hash = rotate(hash ^ round(0, words.load64(position)), 27) * P1 + P4;
  if (position + 4 <= size) hash = rotate(hash ^ words.load32(position) * P1, 23) * P2 + P3, position += 4;
  for (; position < size; position++) hash = rotate(hash ^ bytes[position] * P5, 11) * P1;
  hash = (hash ^ hash >> 33) * P2;
  hash = (hash ^ hash >> 29) * P3;
  return hash ^ hash >> 32;
}
