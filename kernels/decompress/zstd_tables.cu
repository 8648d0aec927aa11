// Builds the Huffman and FSE tables that zstd blocks describe.
// Grid: two warps for each block, one for its Huffman table and one for its three FSE tables.
#include "decompress/zstd.cuh"

__device__ const signed char PREDEFINED_COUNTS[3][53] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};

struct Distribution {
  short counts[64];
  u16 before[64];
  u8 symbols[512];

  // All lanes parse it alike, and move `position` past it. Returns the accuracy log, or 0.
  DEVICE u32 read(Bytes input, u32& position, u32 end, u32 max_log, u32 max_symbols) {
    const Words words(input);
    const u32 log = words.load32(position) % 16 + 5;
    if (log > max_log) return 0;
    i32 left = 1 << log, low = 0, high = 0;
    u32 bit = 4, symbol = 0;
    while (left > 0 && symbol < max_symbols) {
      const i32 width = top_bit(left + 1), half = 1 << width, shorter = 2 * half - left - 2;
      i32 value = words.load_bits(position, bit) & (2 * half - 1);
      if ((value & (half - 1)) < shorter) {
        value &= half - 1, bit += width;
      } else {
        value -= value >= half ? shorter : 0, bit += width + 1;
      }
      if (symbol == lane_id()) low = value - 1;
      if (symbol++ == lane_id() + 32) high = value - 1;
      left -= value ? value - 1 : 1;
      for (u32 zeros = 3; value == 1 && zeros == 3 && symbol < max_symbols; bit += 2) {
        symbol += zeros = words.load_bits(position, bit) % 4;
      }
    }
    counts[lane_id()] = low, counts[lane_id() + 32] = high;
    position += (bit + 7) / 8;
    return left || position > end ? 0 : log;
  }

  DEVICE void build(u32* cells, u32 log, u32 table) {
    const u32 size = 1 << log, lane = lane_id(), lower_lanes = low_bits(lane);
    u32 common = size, sum = 0;  // the cells from `common` up go to the rarest symbols
    for (u32 symbol = lane; symbol < 64; symbol += 32) {
      const i32 count = counts[symbol];
      const u32 rare = __ballot_sync(ALL_LANES, count < 0), through = sum + warp_inclusive_sum<u32>(max(count, 0));
      if (count < 0) symbols[common - 1 - __popc(rare & lower_lanes)] = symbol, counts[symbol] = 1;
      before[symbol] = through - max(count, 0);
      common -= __popc(rare);
      sum = __shfl_sync(ALL_LANES, through, 31);
    }
    __syncwarp();
    for (u32 i = lane, placed = 0; i < size; i += 32) {
      const u32 cell = i * (size / 2 + size / 8 + 3) & (size - 1), used = __ballot_sync(ALL_LANES, cell < common);
      const u32 rank = placed + __popc(used & lower_lanes);
      u32 symbol = 0;
      for (u32 step = 32; step; step /= 2) symbol += before[symbol + step] <= rank ? step : 0;
      if (cell < common) symbols[cell] = symbol;
      placed += __popc(used);
    }
    __syncwarp();
    for (u32 i = lane; i < size; i += 32) {
      const u32 symbol = symbols[i], same = __match_any_sync(ALL_LANES, symbol);
      const u32 state = counts[symbol] + __popc(same & lower_lanes), bits = log - top_bit(state);
      __syncwarp();
      if (same >> lane == 1) counts[symbol] = state + 1;
      __syncwarp();
      cells[i] = extra_bits(table, symbol) | bits << 8 | symbol << 16 | (state - (size >> bits)) << 23;
    }
    __syncwarp();
  }
};

DEVICE bool build_sequence_tables(ZstdBlock& block, Distribution& distribution) {
  enum Mode : u32 { PREDEFINED, SINGLE_SYMBOL, DESCRIBED };
  const u32 end = block.header.sequence_end;
  u32 position = block.header.sequence_start;
  for (u32 table = 0; table < 3; table++) {
    u32* cells = &block.fse[table == LITERAL_LENGTHS ? 0 : table == OFFSETS ? OFFSET_CELLS : MATCH_CELLS];
    const u32 mode = block.header.table_modes >> (6 - 2 * table) & 3;
    const u32 max_symbols = table == LITERAL_LENGTHS ? 36 : table == OFFSETS ? 32 : 53;
    u32 log = 0;
    if (mode == PREDEFINED) {
      for (u32 i = lane_id(); i < 64; i += 32) distribution.counts[i] = i < 53 ? PREDEFINED_COUNTS[table][i] : 0;
      log = table == OFFSETS ? 5 : 6;
    } else if (mode == SINGLE_SYMBOL) {
      if (position >= end || block.input[position] >= max_symbols) return false;
      const u32 symbol = block.input[position++];
      if (lane_id() < 4) cells[lane_id()] = extra_bits(table, symbol) | symbol << 16;  // a whole vector
    } else if (mode == DESCRIBED) {
      log = distribution.read(block.input, position, end, table == OFFSETS ? 8 : 9, max_symbols);
      if (log == 0) return false;
    }
    if (log) distribution.build(cells, log, table);
    if (lane_id() == 0) block.accuracy_logs[table] = log;
  }
  if (lane_id() == 0) block.bits_start = position;
  return BackwardBits(block.input, position, end).top >= 0;
}

// Returns how many weights the bytes hold, or 0.
DEVICE u32 decode_weights(Bytes input, u32 position, u32 end, Distribution& distribution, u8* weights) {
  __shared__ u32 cells[64];
  const u32 log = distribution.read(input, position, end, 6, 13);
  if (log == 0) return 0;
  distribution.build(cells, log, WEIGHTS);
  BackwardBits bits(input, position, end);
  if (bits.top - 2 * (i32)log < bits.floor) return 0;
  u32 state = bits.take(log), other = bits.take(log), count = 0;
  for (; bits.top >= bits.floor && count < 256; count++) {  // two states take turns until the bits run out
    const u32 cell = cells[state];
    if (lane_id() == 0) weights[count] = cell_symbol(cell);
    state = other;
    other = next_state(cell, bits.peek());
    bits.top -= cell_state_bits(cell);
  }
  if (lane_id() == 0) weights[count] = cell_symbol(cells[state]);
  return count < 255 ? count + 1 : 0;
}

// A cell is symbol << 8 | length, and the table is always HUFFMAN_BITS wide.
DEVICE bool build_huffman_table(ZstdBlock& block, Distribution& distribution) {
  __shared__ u8 weights[260];
  const u32 lane = lane_id(), start = block.header.literal_start + 1;
  if (start > block.header.literal_end) return false;
  const u32 head = block.input[start - 1], end = start + (head < 128 ? head : (head - 126) / 2);
  if (end > block.header.literal_end) return false;
  const u32 count = head < 128 ? decode_weights(block.input, start, end, distribution, weights) : head - 127;
  for (u32 i = lane; head >= 128 && i < count; i += 32) weights[i] = block.input[start + i / 2] >> (i % 2 ? 0 : 4) & 15;
  __syncwarp();

  u32 share = 0;  // lane w adds up the cells of the symbols of weight w
  for (u32 i = 0; i < count; i++) share += weights[i] == lane ? (1u << lane) / 2 : 0;
  const u32 total = warp_sum(share);
  if (total == 0 || total >= ZSTD_HUFFMAN_CELLS) return false;
  const u32 depth = top_bit(total) + 1, rest = (1 << depth) - total;
  if (rest & (rest - 1)) return false;
  if (lane == top_bit(rest) + 1) share += rest, weights[count] = lane;
  __syncwarp();

  const u32 scale = HUFFMAN_BITS - depth, lengths = __brev(__ballot_sync(ALL_LANES, share)) >> (30 - depth);
  u32 next = (warp_inclusive_sum(share) - share) << scale, step = HUFFMAN_BITS;
  for (;; step--) {
    u32 multiples = 0;
    for (u32 multiple = step; multiple <= HUFFMAN_BITS; multiple += step) multiples |= 1 << multiple;
    if (!(lengths & ~multiples)) break;
  }
  const Span<u16> table = block.huffman;
  for (u32 symbol = 0; symbol <= count; symbol++) {
    const u32 weight = weights[symbol];
    if (weight == 0) continue;
    const u32 first = __shfl_sync(ALL_LANES, next, weight), cells = 1 << (weight - 1 + scale);
    for (u32 i = lane; i < cells; i += 32) table[first + i] = (depth + 1 - weight) | symbol << 8;
    if (lane == weight) next += cells;
  }
  if (lane == 0) block.huffman_start = end, block.huffman_step = step;
  return true;
}

KERNEL(64) zstd_tables(const Batch<ZstdJob> batch) {
  __shared__ Distribution distributions[2];
  const ZstdJob* job = block_job(batch);
  if (!job) return;
  ZstdBlock& block = block_of(*job);
  const bool built = warp_id() == 0
                         ? block.header.literal_kind != HUFFMAN_LITERALS || build_huffman_table(block, distributions[0])
                         : block.header.num_sequences == 0 || build_sequence_tables(block, distributions[1]);
  if (!built) fail(batch, block.page, Fault::Compression);
}
