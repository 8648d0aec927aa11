// The three FSE states that a zstd block's sequences are read with.
#pragma once
#include "decompress/zstd.cuh"

struct States {
  u32 literals, match, offset;
};

// The cells of three states.
struct Cells {
  u32 literals, match, offset;

  DEVICE Cells(const u32* cells, States at)
      : literals(cells[at.literals]), match(cells[MATCH_CELLS + at.match]), offset(cells[OFFSET_CELLS + at.offset]) {}

  DEVICE u32 sum() const { return literals + match + offset; }

  DEVICE States next(u32 bits) const {
    return {next_state(literals, bits), next_state(match, __funnelshift_l(0, bits, literals >> 8)),
            next_state(offset, __funnelshift_l(0, bits, (literals + match) >> 8))};
  }
};

DEVICE const ZstdBlock& describer(const ZstdJob& job, u32 table) {
  return block_of(job, block_of(job).header.fse_distances[table]);
}

DEVICE void load_cells(const ZstdJob& job, uint4* cells, u32 threads) {
  const Span<uint4> literals = describer(job, LITERAL_LENGTHS).fse.as<uint4>();
  const Span<uint4> match = describer(job, MATCH_LENGTHS).fse.as<uint4>();
  const Span<uint4> offset = describer(job, OFFSETS).fse.as<uint4>();
  for (u32 i = threadIdx.x; i < ZSTD_FSE_CELLS / 4; i += threads) {
#ifdef WARPQUET_SANITIZED
    const u32 table = i < MATCH_CELLS / 4 ? LITERAL_LENGTHS : i < OFFSET_CELLS / 4 ? MATCH_LENGTHS : OFFSETS;
    const u32 first = table == LITERAL_LENGTHS ? 0 : table == OFFSETS ? OFFSET_CELLS : MATCH_CELLS;
    cells[i] = make_uint4(POISON, POISON, POISON, POISON);
    if (4 * i - first >= 1u << describer(job, table).accuracy_logs[table]) continue;
#endif
    cells[i] = (i < MATCH_CELLS / 4 ? literals : i < OFFSET_CELLS / 4 ? match : offset)[i];
  }
}

DEVICE BackwardBits sequence_bits(const ZstdBlock& block) {
  return {block.input, block.bits_start, block.header.sequence_end};
}
