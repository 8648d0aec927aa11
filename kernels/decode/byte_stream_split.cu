// Turns BYTE_STREAM_SPLIT values into PLAIN ones.
#include "decode/levels.cuh"

// Grid:    a warp for each TILE_BYTES of a page. A lane gathers four bytes from their streams and stores a word.
// Failure: the page's size does not match its count of values.
KERNEL(TILE_THREADS) unsplit_streams(const Batch<UnsplitJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const Page& page = batch.pages[work.job->page];
  const Bytes streams = page.values.bytes;
  const u32 width = page.values.stride, count = values_before(page, tiles_of(page.num_levels));
  if ((u64)count * width != streams.size) return fail(batch, work.job->page, Fault::TooFewValues);
  const u32 end = min((work.tile + 1) * TILE_BYTES, (u32)streams.size);
  for (u32 position = work.tile * TILE_BYTES + lane_id() * 4; position < end; position += 32 * 4) {
    u32 word = 0, value = position / width, stream = position % width;
    for (u32 i = 0; i < 4 && value < count; i++) {
      word |= (u32)streams[stream * count + value] << 8 * i;
      if (++stream == width) stream = 0, value++;
    }
    work.job->plain.as<u32>()[position / 4] = word;
  }
}

// Points a page at its values in their plain form, once a kernel has written them.
// Grid: a warp for each page.
KERNEL(TILE_THREADS) adopt_plain_values(const Batch<UnsplitJob> batch) {
  const auto work = warp_tile(batch);
  if (work && lane_id() == 0) batch.pages[work.job->page].values.bytes = work.job->plain;
}
