// Reads the dense values that every stage of the encoder works on.
#pragma once
#include "common/batch.cuh"
// The jobs are made of spans.
#include "abi/encode.h"

// A byte array in the user's memory, which has no padding.
struct Text {
  u8* data;
  u32 size;

  // Eight bytes, with zeros beyond the end. Only aligned words that hold some of them are read.
  DEVICE u64 word(u32 position) const {
    if (position >= size) return 0;
    const u32 skew = ((u64)data + position) % 8, count = min(size - position, 8u);
#ifdef WARPQUET_SANITIZED
    u64 exact = 0;
    for (u32 i = 0; i < count; i++) exact |= (u64)data[position + i] << 8 * i;
    return exact;
#endif
    const Span<u64> words = {(u64*)(data + position - skew), 2};
    u64 word = words[0] >> 8 * skew;
    if (skew + count > 8) word |= words[1] << (64 - 8 * skew);
    return count < 8 ? word & ((1ull << 8 * count) - 1) : word;
  }

  DEVICE Text prefix(u32 most) const { return {data, min(size, most)}; }
};

DEVICE Text text_at(const Dense& values, u32 index) {
  if (values.width) return {values.bytes.slice((u64)index * values.width, values.width).data, values.width};
  return {(u8*)values.bytes.as<u64>()[index], (u32)(values.offsets[index + 1] - values.offsets[index])};
}

DEVICE u32 lanes_before() { return low_bits(lane_id()); }

template <class T>
DEVICE T of_lane(T value, u32 lane) {
  return __shfl_sync(ALL_LANES, value, lane);
}

DEVICE u32 varint_bytes(u64 value) {
  u32 count = 1;
  while (value >>= 7) count++;
  return count;
}

// Moves `position` past the varint.
template <class To>
DEVICE void write_varint(const To& to, u32& position, u64 value) {
  for (; value >= 128; value >>= 7) to[position++] = value | 128;
  to[position++] = value;
}
