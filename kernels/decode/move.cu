// Moves finished data between buffers.
#include "common/batch.cuh"
#include "common/copy.cuh"

// Grid: a warp for each TILE_BYTES of the job's bytes, bits or offsets.
KERNEL(TILE_THREADS) move_items(const Batch<MoveJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const MoveJob job = *work.job;
  const u64 done = (u64)work.tile * TILE_BYTES, first = job.first + done;
  const u32 count = min(job.count - done, (u64)TILE_BYTES);
  switch (job.movement) {
    case Movement::Bytes:
      return copy_together(job.to.slice(first, count), job.from.slice(first, count), lane_id(), 32);
    case Movement::Bits:
      for (u64 word = first / 32 + lane_id(); word * 32 < first + count; word += 32) {
        const u64 start = max(word * 32, first), end = min(word * 32 + 32, first + count);
        store_bits(job.to.as<u32>(), start, job.from.as<u32>()[word] >> start % 32, end - start);
      }
      return;
    case Movement::Widen:
      for (u32 i = lane_id(); i < count; i += 32) job.to.as<u64>()[first + i] = job.from.as<u32>()[first + i];
      return;
    case Movement::Fill:
      for (u32 i = lane_id(); i < count; i += 32) job.to[done + i] = job.first >> i % 8 * 8;
      return;
    case Movement::Sizes:
      const Offsets offsets = {job.from, (u32)job.first}, sizes = {job.to, (u32)job.first};
      for (u64 i = done + lane_id(); i < done + count; i += 32) sizes.set(i, offsets[i + 1] - offsets[i]);
      return;
  }
}

// Copies between the device and pinned memory. Both ends are aligned to 16 bytes.
// Grid: a thread for each 16 bytes, so that all of them cross the bus at once.
KERNEL(PULL_THREADS) pull_bytes(const Pull pull) {
  const Span<uint4> to = pull.to.as<uint4>();
  const u32 index = blockIdx.x * PULL_THREADS + threadIdx.x;
  if (index < to.size) to[index] = pull.from.as<uint4>()[index];
  if (const u64 byte = 16 * to.size + index; byte < pull.to.size) pull.to[byte] = pull.from[byte];
}
