// Decodes the literals of zstd blocks.
//
// A block takes one zstd block, and a warp each of its Huffman streams. Each lane guesses that a code starts at
// its slice and counts symbols. Wrong guesses are repaired, since a prefix code soon falls into step (the idea of
// Klein and Wiseman 2003, and of Weissenberger and Schmidt 2018 for GPUs).
#pragma once
#include "decompress/zstd.cuh"

constexpr i32 SLICE_WORDS = 65;  // odd, against bank conflicts

// A stream's staged words, and its table.
struct Decoder {
  const u16* table;
  const u32* words;

  DEVICE u32 cell(u32 bits) const { return table[bits >> (32 - HUFFMAN_BITS)]; }

  DEVICE i32 length_at(i32 position) const { return cell(bits_below(words, position)) & 255; }

  DEVICE u32 take_two(i32& position) const {
    const u32 bits = bits_below(words, position), first = cell(bits), second = cell(__funnelshift_l(0, bits, first));
    position -= (first + second) & 255;
    return __byte_perm(first, second, 0x51);
  }

  DEVICE u32 take_four(i32& position) const {
    const u32 low = take_two(position);
    return __byte_perm(low, take_two(position), 0x5410);
  }

  DEVICE void write(i32 position, Bytes output) const {
    u8* to = output.global();
    u32 left = output.size;
    const auto write_one = [&] {
      const u32 found = cell(bits_below(words, position));
      *to++ = found >> 8, position -= found & 255, left--;
    };
    while (left && (u64)to % 4) write_one();
    for (; left >= 4 && (u64)to % 16; left -= 4, to += 4) *(u32*)to = take_four(position);
    for (; left >= 16; left -= 16, to += 16) {
      const u32 a = take_four(position), b = take_four(position), c = take_four(position);
      *(uint4*)to = make_uint4(a, b, c, take_four(position));
    }
    for (; left >= 4; left -= 4, to += 4) *(u32*)to = take_four(position);
    while (left) write_one();
  }
};

DEVICE bool decode_stream(BackwardBits stream, Bytes output, const u16* table, u32* staged, i32 step) {
  const Decoder decoder = {table, staged};
  const i32 lane = lane_id();
  while (stream.top > stream.floor) {
    const i32 reach = min(stream.top - stream.floor, 32 * 32 * SLICE_WORDS), base = ((stream.top - reach) >> 5) - 2;
    const i32 top = stream.top - base * 32, bottom = top - reach;
    __syncwarp();
#pragma unroll 8
    for (i32 i = lane; i <= top >> 5; i += 32) staged[i] = stream.words[base + i];
    __syncwarp();

    const i32 slice = (max((reach + 31) / 32, 128) + step - 1) / step * step;
    i32 entry = max(top - lane * slice, bottom), exit = entry, count = 0;
    const i32 low = max(entry - slice, bottom);
    for (; exit - (i32)HUFFMAN_BITS > low; count += 2) decoder.take_two(exit);
    for (; exit > low; count++) exit -= decoder.length_at(exit);
    for (;;) {  // each round settles at least one more lane, and usually all
      i32 fresh = __shfl_up_sync(ALL_LANES, exit, 1), stale = entry;
      if (lane == 0) fresh = top;
      if (!__any_sync(ALL_LANES, fresh != stale)) break;
      entry = fresh;
      while (fresh != stale && max(fresh, stale) > low) {  // follows both paths until they meet
        const i32 after_fresh = fresh - decoder.length_at(fresh), after_stale = stale - decoder.length_at(stale);
        const bool moves_fresh = fresh > max(after_stale, low), moves_stale = stale > max(after_fresh, low);
        fresh = moves_fresh ? after_fresh : fresh;
        stale = moves_stale ? after_stale : stale;
        count += moves_fresh - moves_stale;
      }
      if (fresh != stale) exit = fresh;
    }

    const u32 through = warp_inclusive_sum<u32>(count), total = __shfl_sync(ALL_LANES, through, 31);
    if (total > output.size) return false;
    decoder.write(entry, output.slice(through - count, count));
    output = output.from(total);
    stream.top = __shfl_sync(ALL_LANES, exit, 31) + base * 32;
  }
  return output.size == 0 && stream.top == stream.floor;
}

struct LiteralMemory {
  uint4 table[ZSTD_HUFFMAN_CELLS / 8];
  u32 staged[4][32 * SLICE_WORDS + 3];
};

// Returns false, in some threads, if the literals are damaged.
DEVICE bool decode_literals(const ZstdJob& job, LiteralMemory& memory) {
  uint4* const table = memory.table;
  const ZstdBlock& block = block_of(job);
  const ZstdHeader header = block.header;
  if (header.literal_kind == RLE_LITERALS) {
    const u32 word = block.input[header.literal_start] * 0x01010101u;
    const Span<uint4> vectors = block.literals.as<uint4>();
    for (u32 i = threadIdx.x; i * 16 < header.num_literals; i += 128) vectors[i] = make_uint4(word, word, word, word);
    return true;
  }
  const ZstdBlock& described = block_of(job, header.huffman_distance);
  for (u32 i = threadIdx.x; i < ZSTD_HUFFMAN_CELLS / 8; i += 128) table[i] = described.huffman.as<uint4>()[i];
  __syncthreads();
  const u32 index = warp_id();
  if (index >= header.literal_streams) return true;

  u32 from = header.literal_kind == HUFFMAN_LITERALS ? block.huffman_start : header.literal_start;
  u32 to = header.literal_end;
  Bytes output = block.literals.slice(0, header.num_literals);
  if (header.literal_streams == 4) {
    const u64 sizes = Words(block.input).load64(from);
    const u32 quarter = (header.num_literals + 3) / 4;
    from += 6;
    for (u32 i = 0; i < index; i++) from += (u16)(sizes >> 16 * i);
    if (index < 3) to = from + (u16)(sizes >> 16 * index);
    if (to > header.literal_end || header.num_literals < 3 * quarter) return false;
    output = index < 3 ? output.slice(index * quarter, quarter) : output.from(3 * quarter);
  }
  return decode_stream({block.input, from, to}, output, (const u16*)table, memory.staged[index],
                       described.huffman_step);
}
