// Split-block bloom filters: https://parquet.apache.org/docs/file-format/bloomfilter/
#include "common/xxh64.cuh"
#include "encode/dense.cuh"

// Grid: a warp for each tile of values, and a lane for each value.
KERNEL(TILE_THREADS) fill_bloom_filter(const Batch<BloomJob> batch) {
  constexpr u32 SALTS[8] = {0x47b6137b, 0x44974d91, 0x8824ad5b, 0xa2b7289d,
                            0x705495c7, 0x2df1424b, 0x9efc4947, 0x5c6bfb31};
  const auto work = warp_tile(batch);
  if (!work) return;
  const BloomJob job = *work.job;
  const u32 end = min(job.values.count, (work.tile + 1) * TILE_VALUES);
  for (u32 index = work.tile * TILE_VALUES + lane_id(); index < end; index += 32) {
    const Text text = text_at(job.values, index);
    const u64 hash = xxh64_alone(text.size, [&](u32 position) { return text.word(position); });
    const Span<u32> block = job.bitset.slice(((hash >> 32) * (job.bitset.size / 8) >> 32) * 8, 8);
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
      // Bits are only ever set, so a stale load costs no more than an atomic.
      const u32 bit = 1u << ((u32)hash * SALTS[i] >> 27);
      if (!(block[i] & bit)) atomicOr(&block[i], bit);
    }
  }
}
