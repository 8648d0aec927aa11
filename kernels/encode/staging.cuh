// Lets the lanes of a warp write single bytes to shared memory, and then stores them in wide pieces.
#pragma once
#include "common/collectives.cuh"

template <u32 MOST_BYTES>
struct Staging {
  using Shared = uint4[TILE_THREADS / 32][MOST_BYTES / 16 + 1];

  Bytes to;
  u8* staged;  // aligned as `to` is

  DEVICE Staging(Shared& shared, Bytes to) : to(to), staged((u8*)shared[warp_id()] + (u64)to.data % 16) {
    ASSUME(to.size <= MOST_BYTES);
  }

  DEVICE u8& operator[](u32 index) const {
    ASSUME(index < to.size);
    return staged[index];
  }

  DEVICE void flush() const {
    __syncwarp();
    const u32 size = to.size, head = min(size, (u32)(-(u64)to.data % 16));
    const u32 vectors = (size - head) / 16, tail = head + vectors * 16;
    for (u32 i = lane_id(); i < vectors; i += 32) ((uint4*)(to.global() + head))[i] = ((uint4*)(staged + head))[i];
    if (lane_id() < head) to[lane_id()] = staged[lane_id()];
    if (tail + lane_id() < size) to[tail + lane_id()] = staged[tail + lane_id()];
  }
};
