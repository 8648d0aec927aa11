// Sums and searches across a warp or a block. All of its threads must call them together.
#pragma once
#include "common/span.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE u32 lane_id() { return threadIdx.x % 32; }
DEVICE u32 warp_id() { return threadIdx.x / 32; }

// The lowest `count` bits, up to 32.
DEVICE u32 low_bits(u32 count) { return __funnelshift_lc(0xffffffffu, 0, count); }

DEVICE u32 top_bit(u32 value) { return 31 - __clz(value); }

template <class T>
DEVICE T warp_inclusive_sum(T value, u32 lanes = 32) {
  for (u32 distance = 1; distance < lanes; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_id() >= distance) value += earlier;
  }
  return value;
}

template <class T>
DEVICE T warp_sum(T value) {
  for (u32 distance = 16; distance; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

DEVICE u32 warp_min(u32 value) {
  for (u32 distance = 16; distance; distance /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

// The last index below `count` at which `holds` is true. It is true at 0, and stays false once it is false.
template <class Predicate>
DEVICE u32 warp_search(u32 count, Predicate holds) {
  u32 first = 0;
  while (count > 1) {
    const u32 step = (count + 31) / 32, probe = lane_id() * step;
    const u32 passed = (__popc(__ballot_sync(ALL_LANES, probe < count && holds(first + probe)) | 1) - 1) * step;
    first += passed;
    count = min(step, count - passed);
  }
  return first;
}

// A barrier must separate two uses of the same `warp_sums`.
template <u32 WARPS>
DEVICE u64 block_exclusive_sum(u64 (&warp_sums)[WARPS], u64 value, u64& total) {
  const u64 in_warp = warp_inclusive_sum(value);
  if (lane_id() == 31) warp_sums[warp_id()] = in_warp;
  __syncthreads();
  const u64 own = warp_sums[lane_id() % WARPS], warps = warp_inclusive_sum(own, WARPS);
  total = __shfl_sync(ALL_LANES, warps, WARPS - 1);
  return __shfl_sync(ALL_LANES, warps - own, warp_id()) + in_warp - value;
}

// The first thread for which `flag` holds, or the number of threads. A barrier must separate two uses.
template <u32 WARPS>
DEVICE u32 block_first(u32 (&warp_firsts)[WARPS], bool flag) {
  const u32 lanes = __ballot_sync(ALL_LANES, flag);
  if (lane_id() == 0) warp_firsts[warp_id()] = lanes ? threadIdx.x + __ffs(lanes) - 1 : WARPS * 32;
  __syncthreads();
  u32 first = WARPS * 32;
  for (u32 warp = 0; warp < WARPS; warp++) first = min(first, warp_firsts[warp]);
  return first;
}
