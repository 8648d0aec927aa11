// DELTA_BINARY_PACKED, in blocks of 128 with four miniblocks: `size_deltas`, a prefix sum, and `pack_deltas`.
// `find_suffixes` prepares the two delta encodings of byte arrays.
#include "encode/dense.cuh"

// Grid: a warp for each tile of values, and a lane for each value.
KERNEL(TILE_THREADS) find_suffixes(const Batch<SuffixJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const SuffixJob job = *work.job;
  const u32 end = min(job.values.count, (work.tile + 1) * TILE_VALUES);
  for (u32 index = work.tile * TILE_VALUES + lane_id(); index < end; index += 32) {
    const Text text = text_at(job.values, index);
    u32 shared = 0;
    if (job.prefix_lengths.size) {
      const Text before = index ? text_at(job.values, index - 1).prefix(text.size) : Text{};
      u64 difference = 0;
      while (shared < before.size && !(difference = text.word(shared) ^ before.word(shared))) shared += 8;
      for (; difference && !(u8)difference; difference >>= 8) shared++;
      job.prefix_lengths[index] = shared = min(shared, before.size);
      job.suffixes.bytes.as<u64>()[index] = (u64)text.data + shared;
      job.suffixes.offsets[index + 1] = text.size - shared;
      if (index == 0) job.suffixes.offsets[0] = 0;
    }
    job.lengths[index] = text.size - shared;
  }
}

DEVICE u64 to_zigzag(i64 value) { return (u64)value << 1 ^ value >> 63; }

// Calls `put(varint)` for each header field, and `pack(deltas, widths)` for each block. Lane i holds the i-th delta
// of each miniblock. Differences wrap around at the width of the values.
template <class Put, class Pack>
DEVICE void visit_tile(const Dense& values, u32 tile, Put put, Pack pack) {
  const Offsets items = {values.bytes, values.width};
  const auto wrap = [&](u64 value) { return values.width == 4 ? (i64)(i32)value : (i64)value; };
  if (tile == 0) put(128), put(4), put(values.count), put(values.count ? to_zigzag(wrap(items[0])) : 0);
  const u32 end = min(values.count, (tile + 1) * TILE_VALUES + 1);
  for (u32 first = tile * TILE_VALUES + 1; first < end; first += 128) {
    u64 deltas[4];
    u32 widths[4];
    i64 least = ~0ull >> 1;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const u32 index = first + 32 * i + lane_id();
      if (index < end) least = min(least, (i64)(deltas[i] = wrap(items[index] - items[index - 1])));
    }
    for (u32 distance = 16; distance; distance /= 2) least = min(least, __shfl_xor_sync(ALL_LANES, least, distance));
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      deltas[i] = first + 32 * i + lane_id() < end ? deltas[i] - least : 0;
      widths[i] = 64 - warp_min(deltas[i] >> 32 ? __clz(deltas[i] >> 32) : 32 + __clz(deltas[i]));
    }
    put(to_zigzag(least));
    for (u32 i = 0; i < 4; i++) put(widths[i]);
#pragma unroll
    for (u32 i = 0; i < 4; i++) pack(deltas[i], widths[i]);
  }
}

// Grid: a warp for each tile of deltas. The first also takes the header.
KERNEL(TILE_THREADS) size_deltas(const Batch<PackDeltasJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  u32 num_bytes = 0;
  visit_tile(
      work.job->values, work.tile, [&](u64 value) { num_bytes += varint_bytes(value); },
      [&](u64, u32 width) { num_bytes += 4 * width; });
  if (lane_id() == 0) work.job->tile_offsets[work.tile] = num_bytes;
}

// Grid: as above. A miniblock is put together in shared memory.
KERNEL(TILE_THREADS) pack_deltas(const Batch<PackDeltasJob> batch) {
  constexpr u32 WORDS = 34;
  __shared__ u64 shared[TILE_THREADS / 32][WORDS];
  const auto work = warp_tile(batch);
  if (!work) return;
  const Bytes to = work.job->to;
  u64* words = shared[warp_id()];
  u32 position = work.job->tile_offsets[work.tile];
  const auto put = [&](u64 value) {
    lane_id() ? void(position += varint_bytes(value)) : write_varint(to, position, value);
  };
  visit_tile(work.job->values, work.tile, put, [&](u64 delta, u32 width) {
    for (u32 i = lane_id(); i < WORDS; i += 32) words[i] = 0;
    __syncwarp();
    const u32 bit = lane_id() * width;
    atomicOr(&words[bit / 64], delta << bit % 64);
    atomicOr(&words[bit / 64 + 1], delta >> 1 >> (63 - bit % 64));
    __syncwarp();
    for (u32 i = lane_id(); i < 4 * width; i += 32) to[position + i] = words[i / 8] >> i % 8 * 8;
    position += 4 * width;
    __syncwarp();
  });
}
