// Copies the bytes of a page's strings. Tiles are cut from the output, so long and short strings cost the same for a
// byte. A lane assembles and stores one aligned vector of 16 bytes at a time.
#pragma once
#include "common/collectives.cuh"

// For each vector of a tile, the string that holds its first byte, counted from the tile's first string.
using VectorOwners = u16[TILE_BYTES / 16];

// Replaces the bytes of `vector` from `first` on with those of `text`.
DEVICE void overlay(uint4& vector, uint4 text, i32 first) {
  const auto merge = [first](u32& word, u32 later, i32 position) {
    const u32 kept = low_bits(8 * max(first - position, 0));
    word = (word & kept) | (later & ~kept);
  };
  merge(vector.x, text.x, 0);
  merge(vector.y, text.y, 4);
  merge(vector.z, text.z, 8);
  merge(vector.w, text.w, 12);
}

// A warp writes one tile of `data`. `strings.offset(0)` is `page_start`, which is aligned as `data` is.
template <class Strings, class Offset>
DEVICE void copy_string_tile(const Strings& strings, Words words, Bytes data, Offset page_start, u32 tile,
                             VectorOwners& owners) {
  const Offset page_end = page_start + data.size, tile_start = (page_start & ~(Offset)15) + (Offset)tile * TILE_BYTES;
  const Offset tile_end = min(tile_start + TILE_BYTES, page_end);
  const u32 first_string =
      warp_search(strings.count(), [&](u32 index) { return strings.offset(index) <= max(tile_start, page_start); });
  const u32 end_string = warp_search(strings.count(), [&](u32 index) { return strings.offset(index) < tile_end; }) + 1;
  // The string that holds a byte, which is string `index` or a later one.
  const auto owner_of = [&](Offset position, u32 index) {
    for (u32 count = end_string - index, half; (half = count / 2); count -= half) {
      if (strings.offset(index + half) <= position) index += half;
    }
    return index;
  };

  // A search is quicker among a few long strings, and among very many empty ones.
  constexpr u32 LEAST_LISTED = 16, MOST_LISTED = 4096;
  const bool lists_owners = end_string - first_string - LEAST_LISTED <= MOST_LISTED - LEAST_LISTED;
  if (lists_owners) {
    const auto vectors_before = [&](u32 index) {
      return index == first_string ? 0 : (u32)(min(strings.offset(index), tile_end) - tile_start + 15) / 16;
    };
#pragma unroll 1
    for (u32 index = first_string + lane_id(); index < end_string; index += 32) {
      const u32 end = vectors_before(index + 1);
#pragma unroll 1
      for (u32 vector = vectors_before(index); vector < end; vector++) owners[vector] = index - first_string;
    }
    __syncwarp();
  }

  u32 index = first_string;
  for (Offset start = tile_start + lane_id() * 16; start < tile_end; start += 32 * 16) {
    const Offset first = max(start, page_start), end = min(start + 16, page_end);
    index = lists_owners ? first_string + owners[(u32)(start - tile_start) / 16] : owner_of(first, index);
    uint4 vector = {};
    for (Offset position = first, string_start = strings.offset(index);;) {
      overlay(vector, words.load128(strings.source(index) + (i32)(start - string_start)), position - start);
      string_start = position = strings.offset(index + 1);
      if (position >= end) break;
      index++;
      if (strings.offset(index + 1) == position) {
        index = strings.offset(index + 2) > position ? index + 1 : owner_of(position, index);
      }
    }
    if (end - first == 16) {
      data.slice(start - page_start, 16).template as<uint4>()[0] = vector;
      continue;
    }
#pragma unroll 1
    for (Offset position = first; position < end; position++) {
      const u32 i = position - start, word = i < 4 ? vector.x : i < 8 ? vector.y : i < 12 ? vector.z : vector.w;
      data[position - page_start] = word >> i % 4 * 8;
    }
  }
}
