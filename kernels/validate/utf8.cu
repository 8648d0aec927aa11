// Checks that the byte arrays of tiled pages are UTF-8.
// Grid:    a warp for each TILE_BYTES of a page.
// Failure: a value that is not UTF-8.
#include "common/batch.cuh"
#include "validate/utf8.cuh"

KERNEL(TILE_THREADS) check_utf8(const Batch<u32> batch) {
  __shared__ PrefixBits prefixes[TILE_THREADS / 32];
  const auto work = warp_tile(batch);
  if (!work) return;
  const Values values = batch.pages[*work.job].values;
  if (!is_utf8(values, work.tile, prefixes[warp_id()])) fail(batch, *work.job, Fault::Utf8);
}
