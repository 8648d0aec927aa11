// Walks the chain of FSE states, which is the only serial part of a zstd block's sequences.
#pragma once
#include "decompress/zstd_states.cuh"

// Moves ZSTD_GROUP sequences on, skipping their extra bits.
DEVICE void skip_group(const u32* cells, const u32* window, States& at, i32& position) {
  // The fast path fetches 64 bits alongside the cells. It holds if each sequence has under 32 extra bits.
  States fast = at;
  i32 fast_position = position;
  u32 seen = 0;
#pragma unroll
  for (u32 i = 0; i < ZSTD_GROUP; i++) {
    const Cells now(cells, fast);
    const u32* words = window + (fast_position >> 5);
    const u32 low = __funnelshift_r(words[-2], words[-1], fast_position);
    fast = now.next(__funnelshift_l(low, __funnelshift_r(words[-1], words[0], fast_position), now.sum()));
    fast_position = __dp4a((i32)now.sum(), 0xffff, fast_position);  // subtracts both bit counts
    seen |= now.sum();
  }
  if (cell_extra_bits(seen) < 32) {
    at = fast, position = fast_position;
    return;
  }
#pragma unroll 1
  for (u32 i = 0; i < ZSTD_GROUP; i++) {
    const Cells now(cells, at);
    position -= cell_extra_bits(now.sum());
    at = now.next(bits_below(window, position));
    position -= cell_state_bits(now.sum());
  }
}

constexpr i32 WALK_WINDOW = 1024, LANE_VECTORS = ZSTD_FSE_CELLS / 4 + WALK_WINDOW / 16 + 1;

struct WalkMemory {
  uint4 vectors[ZSTD_WALK_LANES * LANE_VECTORS];  // for each lane, its cells and a window of its bits
};

// Leaves a checkpoint of the states and the bit position every ZSTD_GROUP sequences.
// The whole block loads the tables, and then one warp walks, with a lane for each zstd block.
DEVICE void walk_states(const ZstdEntropyJob& jobs, WalkMemory& memory) {
  constexpr i32 GROUP_BITS = ZSTD_GROUP * 89 + 64;
  uint4* const shared = memory.vectors;
  const u32 lane = lane_id(), num_lanes = jobs.num_walked;
  for (u32 k = 0; k < num_lanes; k++) load_cells(member(jobs, k), shared + k * LANE_VECTORS, 128);
  __syncthreads();
  if (warp_id() > 0) return;
  // The shuffle hides the offset from the compiler, which otherwise adds it apart, on the critical path.
  const u32* cells = (const u32*)((u8*)shared + __shfl_sync(ALL_LANES, lane % num_lanes * LANE_VECTORS * 16, lane));

  const ZstdJob job = member(jobs, lane % num_lanes);
  const Span<Checkpoint> checkpoints = block_of(job).checkpoints;
  BackwardBits bits = sequence_bits(block_of(job));
  const auto first_state = [&](u32 table) { return bits.take(describer(job, table).accuracy_logs[table]); };
  States at;
  at.literals = first_state(LITERAL_LENGTHS), at.offset = first_state(OFFSETS), at.match = first_state(MATCH_LENGTHS);
  const u32 num_groups = lane < num_lanes ? (block_of(job).header.num_sequences + ZSTD_GROUP - 1) / ZSTD_GROUP : 0;
  const u64 origin = (u64)bits.words.origin;

  for (u32 group = 0; __any_sync(ALL_LANES, group < num_groups);) {
    // The window ends just past the position. It may begin in the page's padding.
    bits.top = max(bits.top, 0);
    const u64 window = ((origin + bits.top / 8) & ~15ull) + 16 - WALK_WINDOW;
    const i32 window_bit = (i32)(window - origin) * 8;
    __syncwarp();
#pragma unroll
    for (u32 k = 0; k < ZSTD_WALK_LANES; k++) {
      const Span<uint4> from = {(uint4*)__shfl_sync(ALL_LANES, window, k), WALK_WINDOW / 16};
      uint4* to = shared + k * LANE_VECTORS + ZSTD_FSE_CELLS / 4;
#ifdef WARPQUET_SANITIZED
      const Bytes input = block_of(member(jobs, k % num_lanes)).input;
      const i32 at = (u8*)from.data - input.data + 16 * lane;
      const uint4 low = Words(input).load128(at), high = Words(input).load128(at + WALK_WINDOW / 2);
#else
      const uint4 low = from[lane], high = from[lane + 32];
#endif
      to[lane] = low, to[lane + 32] = high;
    }
    __syncwarp();
    i32 position = bits.top - window_bit;
    do {
      if (group >= num_groups) continue;
      checkpoints[group++] = {(u32)(window_bit + position), at.literals | at.match << 10 | at.offset << 20};
      skip_group(cells, cells + ZSTD_FSE_CELLS, at, position);
    } while (__any_sync(ALL_LANES, group < num_groups) &&
             !__any_sync(ALL_LANES, group < num_groups && position < GROUP_BITS));
    bits.top = window_bit + position;
  }
}
