// CRC-32, of pages and of gzip's output.
// Grid: a warp for each CRC_TILE_BYTES, and a lane for each 32nd of them. The parts combine by XOR.
#include "common/batch.cuh"
#include "common/crc32.cuh"

KERNEL(TILE_THREADS) checksum(const Batch<CrcJob> batch) {
  constexpr u32 PART_BYTES = CRC_TILE_BYTES / 32;
  __shared__ u32 tables[4][256];  // a byte's remainder after one to four bytes
  for (u32 byte = threadIdx.x; byte < 256; byte += TILE_THREADS) {
    for (u32 bit = 0, remainder = byte; bit < 32; bit++) tables[bit / 8][byte] = remainder = crc_times_x(remainder);
  }
  __syncthreads();
  const auto work = warp_tile(batch);
  if (!work) return;
  const Bytes bytes = work.job->bytes;
  const Words words(bytes);
  u32 position = min(work.tile * CRC_TILE_BYTES + lane_id() * PART_BYTES, words.size), crc = NONE;
  const u32 end = min(position + PART_BYTES, words.size);
  const auto add_word = [&](u32 word) {
    word ^= crc;
    crc = tables[3][word & 255] ^ tables[2][word >> 8 & 255] ^ tables[1][word >> 16 & 255] ^ tables[0][word >> 24];
  };
  // Each lane reads other cache lines, so the number of loads decides the speed. Decompressed pages are aligned.
  const bool is_aligned = (u64)bytes.data % 16 == 0;
  for (; position + 16 <= end; position += 16) {
    const uint4 four = is_aligned ? bytes.from(position).as<uint4>()[0] : words.load128(position);
    add_word(four.x), add_word(four.y), add_word(four.z), add_word(four.w);
  }
  for (; position < end; position++) crc = tables[0][(crc ^ bytes[position]) & 255] ^ crc >> 8;
  crc = crc_shift(~crc, words.size - end);
  for (u32 distance = 16; distance; distance /= 2) crc ^= __shfl_xor_sync(ALL_LANES, crc, distance);
  if (lane_id() == 0) atomicXor(&work.job->checksum[0], (u64)crc);
}
