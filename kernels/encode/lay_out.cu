// The encodings that only rearrange bytes. PLAIN values of one width need no more than a copy.
#include "encode/dense.cuh"
#include "encode/staging.cuh"

// Grid: a warp for each TILE_BYTES of the output, so long and short byte arrays cost the same. A lane copies the part
// of one that falls into the tile, and the warp helps with the long ones.
KERNEL(TILE_THREADS) lay_out_texts(const Batch<LayOutJob> batch) {
  using Output = Staging<TILE_BYTES>;
  __shared__ Output::Shared shared;
  const auto work = warp_tile(batch);
  if (!work) return;
  const LayOutJob job = *work.job;
  const Dense& values = job.values;
  const u32 first = work.tile * TILE_BYTES, end = min((u32)job.to.size, first + TILE_BYTES), gap = job.length_bytes;
  const Output to(shared, job.to.slice(first, end - first));
  const u64 origin = values.offsets[0];
  const auto start_of = [&](u32 index) -> u32 { return values.offsets[index] - origin + gap * index; };
  const auto copy = [&](Text text, u32 position, u32 lane, u32 lanes) {
    for (u32 done = 8 * lane; done < text.size; done += 8 * lanes) {
      const u64 word = text.word(done);
#pragma unroll
      for (u32 i = 0; i < 8; i++) {
        if (done + i < text.size) to[position + done + i] = word >> 8 * i;
      }
    }
  };
  for (u32 index = warp_search(values.count, [&](u32 index) { return start_of(index) <= first; }) + lane_id();;
       index += 32) {
    const u32 start = index < values.count ? start_of(index) : end;
    Text part = {};
    u32 position = 0;
    if (start < end) {
      const Text text = text_at(values, index);
      for (u32 i = 0; i < gap; i++) {
        if (start + i - first < end - first) to[start + i - first] = text.size >> 8 * i;
      }
      const u32 from = max(start + gap, first), until = min(start + gap + text.size, end);
      if (from < until) part = {text.data + (from - start - gap), until - from}, position = from - first;
    }
    if (part.size <= 64) copy(part, position, 0, 1);
    for (u32 lanes = __ballot_sync(ALL_LANES, part.size > 64); lanes; lanes &= lanes - 1) {
      const u32 owner = __ffs(lanes) - 1;
      copy({(u8*)of_lane((u64)part.data, owner), of_lane(part.size, owner)}, of_lane(position, owner), lane_id(), 32);
    }
    if (__any_sync(ALL_LANES, start >= end)) break;
  }
  to.flush();
}

// Grid: a warp for each TILE_BYTES of the output, and a lane for each byte.
KERNEL(TILE_THREADS) lay_out_booleans(const Batch<LayOutJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const LayOutJob job = *work.job;
  const u32 end = min((u32)job.to.size, (work.tile + 1) * TILE_BYTES);
  for (u32 byte = work.tile * TILE_BYTES + lane_id(); byte < end; byte += 32) {
    // The product moves the low bit of each byte into the top byte.
    job.to[byte] = Text{job.values.bytes.data, job.values.count}.word(8 * byte) * 0x0102040810204080 >> 56;
  }
}

// BYTE_STREAM_SPLIT. Grid: a warp for each TILE_BYTES of the output, and a lane for each byte.
KERNEL(TILE_THREADS) lay_out_streams(const Batch<LayOutJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const LayOutJob job = *work.job;
  const u32 end = min((u32)job.to.size, (work.tile + 1) * TILE_BYTES), count = job.values.count;
#pragma unroll 4
  for (u32 byte = work.tile * TILE_BYTES + lane_id(); byte < end; byte += 32) {
    job.to[byte] = job.values.bytes[byte % count * job.values.width + byte / count];
  }
}
