// Placing and writing little-endian bytes and bits.
#pragma once
#include "common/collectives.cuh"

// Takes `size` items for each lane from `position` on, and returns where this lane's start.
DEVICE u32 take_in_turn(u32& position, u32 size) {
  const u32 through = position + warp_inclusive_sum(size);
  position = __shfl_sync(ALL_LANES, through, 31);
  return through - size;
}

DEVICE void store_little_endian(Bytes to, u32 position, u32 value, u32 size) {
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    if (i < size) to[position + i] = value >> 8 * i;
  }
}

DEVICE u32 byte_of(uint4 bytes, u32 index) {
  return (index < 4 ? bytes.x : index < 8 ? bytes.y : index < 12 ? bytes.z : bytes.w) >> index % 4 * 8 & 255;
}

// One thread writes a header.
struct HeaderWriter {
  u8* bytes;
  u32 size = 0, num_pending = 0;
  u64 pending = 0;

  DEVICE explicit HeaderWriter(u8* to) : bytes(to) {}

  DEVICE void add(u64 bits, u32 count) {
    pending |= bits << num_pending;
    for (num_pending += count; num_pending >= 8; num_pending -= 8, pending >>= 8) bytes[size++] = pending;
  }

  DEVICE void end_byte() { add(0, -num_pending % 8); }
};

// Many threads each add a run of bits to zeroed bytes. The words at both ends may be shared with anyone.
struct SharedBitWriter {
  Span<u32> words;
  u32 index, num_pending;
  u64 pending = 0;

  DEVICE SharedBitWriter(Bytes to, u32 first_bit) {
    const u32 skew = (u64)to.data % 4, bit = first_bit + 8 * skew;
    words = {(u32*)(to.data - skew), (to.size + skew + 3) / 4};
    index = bit / 32, num_pending = bit % 32;
  }

  // Up to 32 bits.
  DEVICE void add(u32 bits, u32 count) {
    pending |= (u64)bits << num_pending;
    num_pending += count;
    if (num_pending >= 32) flush(), index++, num_pending -= 32, pending >>= 32;
  }

  DEVICE void flush() const {
    if ((u32)pending) atomicOr(&words[index], (u32)pending);
  }
};
