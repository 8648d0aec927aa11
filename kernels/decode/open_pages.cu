// Finds the sections of each page's body: the levels, and then the indices or values.
// Grid:    one job, with a warp for each 32 pages and a thread for each page.
// Failure: a section that is longer than its page, or a bit width above 32.
#include "common/batch.cuh"
#include "decode/runs.cuh"

KERNEL(TILE_THREADS) open_pages(const Batch<u32> batch) {
  const auto work = warp_tile(batch);
  const u32 index = work.tile * 32 + lane_id();
  if (!work || index >= batch.pages.size) return;
  Page& page = batch.pages[index];
  Values& values = page.values;
  if (!take_runs(page.repetition, values.bytes, page.num_levels) ||
      !take_runs(page.definition, values.bytes, page.num_levels)) {
    return fail(batch, index, Fault::LevelLength);
  }
  // A page of nulls may have no value bytes at all, so missing values are a fault only once they are needed.
  if (!take_runs(page.indices, values.bytes, page.num_levels)) page.indices.bytes = values.bytes.slice(0, 0);
  if (page.indices.bit_width > 32) return fail(batch, index, Fault::BitWidth);
  const u64 stored = values.stride ? values.bytes.size / values.stride : values.bytes.size * 8;
  values.available = min(stored, (u64)page.num_levels);
}
