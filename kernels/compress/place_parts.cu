// Turns the sizes of the parts of a page's stream into their positions, and reports the sum.
// Grid: a warp for each page.
#include "compress/matches.cuh"

KERNEL(TILE_THREADS) place_parts(const Batch<CompressJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const Span<Piece> pieces = work.job->pieces;
  u32 total = 0;
  for (u32 first = 0; first < pieces.size; first += 32) {
    const u32 index = first + lane_id(), position = take_in_turn(total, index < pieces.size ? pieces[index].part : 0);
    if (index < pieces.size) pieces[index].part = position;
  }
  if (lane_id() == 0) work.job->stream_bytes[0] = total;
}
