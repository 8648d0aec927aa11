// Decompresses Snappy pages.
// Grid: a block for each page.
#include "decompress/snappy.cuh"

DECOMPRESSOR snappy(const Batch<DecompressJob> batch) {
  if (const DecompressJob* job = block_job(batch)) decode_whole_page(batch, *job);
}
