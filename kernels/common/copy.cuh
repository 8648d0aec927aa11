// Copies of bytes and bits that keep their stores wide.
#pragma once
#include "common/collectives.cuh"

// `threads` threads, at least 16, copy `to.size` bytes. Up to four bytes after `from` are read as well.
DEVICE void copy_together(Bytes to, Bytes from, u32 thread, u32 threads) {
  ASSUME(from.size >= to.size);
  const u32 size = to.size, head = min(size, (u32)(-(u64)to.data & 15));
  const u32 vectors = (size - head) / 16, tail = head + vectors * 16;
  const Words words(from);
  uint4* aligned = (uint4*)(to.global() + head);
#pragma unroll 4
  for (u32 vector = thread; vector < vectors; vector += threads) aligned[vector] = words.load128(head + vector * 16);
  if (thread < head) to[thread] = from[thread];
  if (tail + thread < size) to[tail + thread] = from[tail + thread];
}

// Each lane copies its own range. The warp helps with the long ones.
DEVICE void copy_per_lane(Bytes to, Bytes from) {
  const bool is_long = to.size > 64;
  for (u32 i = 0; !is_long && i < to.size; i++) to[i] = from[i];
  for (u32 lanes = __ballot_sync(ALL_LANES, is_long); lanes; lanes &= lanes - 1) {
    const auto of_owner = [lanes](u64 value) { return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1); };
    const u64 size = of_owner(to.size);
    copy_together({(u8*)of_owner((u64)to.data), size}, {(u8*)of_owner((u64)from.data), size}, lane_id(), 32);
  }
}

// Stores up to 32 bits at any position. Neighbours may share the words, which need not be initialised.
DEVICE void store_bits(Span<u32> bitmap, u64 position, u32 bits, u32 count) {
  const u64 mask = (u64)low_bits(count) << position % 32, ones = (u64)bits << position % 32 & mask;
#pragma unroll
  for (u32 half = 0; half < 2; half++) {
    const u32 set = ones >> 32 * half, clear = (mask & ~ones) >> 32 * half;
    if ((set | clear) == 0xffffffffu) {
      bitmap[position / 32 + half] = set;
    } else {
      if (set) atomicOr(&bitmap[position / 32 + half], set);
      if (clear) atomicAnd(&bitmap[position / 32 + half], ~clear);
    }
  }
}
