// Decides how a block of zstd is encoded, and so finds its size.
//
// The warps split their pieces into literals and symbols. Then three warps encode one field of the sequences each, and
// the whole block builds the Huffman code. No block refers to another's tables or repeat offsets.
#pragma once
#include "compress/huffman.cuh"
#include "compress/zstd_block.cuh"

struct BlockPlanner {
  u32 histograms[FRAGMENT_PIECES][256];  // of each warp's share of the literals
  u32 piece_literals[FRAGMENT_PIECES], literal_bits[FRAGMENT_PIECES], sequence_bits[FRAGMENT_PIECES];
  u32 first_states[3];
  FseEncoder fields[3];
  HuffmanBuilder huffman;

  // Fills the block's literals and symbols, and counts the symbols and extra bits. Returns the number of literals.
  DEVICE u32 split(const BlockView& block, Bytes page) {
    const u32 lane = lane_id();
    u32 matched = 0, extra_bits = 0, num_literals = 0;
    for (u32 index = lane; index < block.num_matches; index += 32) matched += block.list[index].length;
    matched = warp_sum(matched);
    if (lane == 0) piece_literals[warp_id()] = block.list.end - block.list.start - matched;
    if (threadIdx.x < 3 * 64) fields[threadIdx.x / 64].counts[threadIdx.x % 64] = 0;
    __syncthreads();
    const u32 start = take_in_turn(num_literals, lane < FRAGMENT_PIECES ? piece_literals[lane] : 0);
    u32 position = __shfl_sync(ALL_LANES, start, warp_id());
    block.for_each_coded([&](Sequence sequence, u32 index, bool is_sequence, const Coded* coded) {
      copy_literals(block.literals(num_literals), take_in_turn(position, sequence.num_literals), page, sequence);
#pragma unroll
      for (u32 field = 0; is_sequence && field < 3; field++) {
        block.symbols(field)[index] = coded[field].symbol;
        atomicAdd(&fields[field].counts[coded[field].symbol], 1u);
        extra_bits += coded[field].width;
      }
    });
    extra_bits = warp_sum(extra_bits);
    if (lane == 0) sequence_bits[warp_id()] = extra_bits;
    __syncthreads();
    return num_literals;
  }

  DEVICE void encode_sequences(const BlockView& block) {
    if (const u32 field = warp_id(); field < 3) {
      fields[field].fit(FSE_MAX_LOG);
      const u32 state = fields[field].encode(block.symbols(field), block.num_sequences);
      if (lane_id() == 0) first_states[field] = unmarked(state);
    }
    __syncthreads();
    u32 state_bits = 0;
    for (u32 index = lane_id(); index < block.num_matches; index += 32) {
      for (u32 field = 0; field < 3; field++)
        state_bits += marked_width(block.symbols(field)[block.first_sequence + index]);
    }
    state_bits = warp_sum(state_bits);
    if (lane_id() == 0) sequence_bits[warp_id()] += state_bits;
  }

  // One thread describes the sequences' section, and returns its size.
  DEVICE u32 plan_sequences(ZstdPlan& plan, u32 count) const {
    HeaderWriter header(plan.sequence_head);
    if (count >= 128) header.add(128 + count / 256, 8);
    header.add(count % 256, 8);
    u32 num_bits = 0;
    if (count) {
      enum Mode : u32 { SINGLE_SYMBOL = 1, DESCRIBED };
      header.add(0, 2);
      for (u32 field = 3; field-- > 0;) header.add(fields[field].log ? DESCRIBED : SINGLE_SYMBOL, 2);
      for (u32 warp = FRAGMENT_PIECES; warp-- > 0;) plan.sequence_tops[warp] = num_bits += sequence_bits[warp];
      u32 states = 1;
      for (u32 field = 0; field < 3; field++) {
        const FseEncoder& fse = fields[field];
        fse.log ? fse.describe(header) : header.add(fse.cell_symbols[0], 8);
        states = states << fse.log | first_states[field];
      }
      plan.first_states = states;
      num_bits += top_bit(states) + 1;
    }
    plan.sequence_head_bytes = header.size;
    return header.size + (num_bits + 7) / 8;
  }

  // Returns how often this thread's literal occurs.
  DEVICE u32 count_literals(Bytes literals) {
    u32* const histogram = histograms[warp_id()];
    for (u32 literal = lane_id(); literal < 256; literal += 32) histogram[literal] = 0;
    __syncwarp();
    const Words words(literals);
    const LiteralShare share(literals.size);
    for (u32 first = share.first + 16 * lane_id(); first < share.end; first += 16 * 32) {
      const uint4 loaded = words.load128(first);
#pragma unroll
      for (u32 i = 0; i < 16; i++) {
        if (first + i < share.end) atomicAdd(&histogram[byte_of(loaded, i)], 1u);
      }
    }
    __syncthreads();
    u32 count = 0;
    for (u32 warp = 0; warp < FRAGMENT_PIECES; warp++) count += histograms[warp][threadIdx.x];
    return count;
  }

  // Builds the code and sizes each warp's share. The first warp returns the size of the code's description.
  DEVICE u32 code_literals(ZstdPlan& plan, u32 count, u32 distinct, u32 num_literals) {
    plan.codes[threadIdx.x] = huffman.build(count, distinct, num_literals);
    u32 num_bits = 0;
    for (u32 literal = lane_id(); literal < 256; literal += 32) {
      num_bits += histograms[warp_id()][literal] * huffman.lengths[literal];
    }
    num_bits = warp_sum(num_bits);
    if (lane_id() == 0) literal_bits[warp_id()] = num_bits;
    __syncthreads();
    return warp_id() == 0 ? huffman.describe() : 0;
  }

  // One thread describes the literals' section, and returns its size.
  DEVICE u32 plan_literals(ZstdPlan& plan, Bytes literals, u32 distinct, u32 tree_bytes) const {
    const u32 count = literals.size;
    const auto stream_bytes = [&](u32 stream) {
      return (literal_bits[2 * stream] + literal_bits[2 * stream + 1]) / 8 + 1;
    };
    u32 body_bytes = 0;
    for (u32 stream = 0; tree_bytes && stream < 4; stream++) {
      plan.literal_tops[2 * stream + 1] = 8 * body_bytes + literal_bits[2 * stream + 1];
      plan.literal_tops[2 * stream] = plan.literal_tops[2 * stream + 1] + literal_bits[2 * stream];
      body_bytes += stream_bytes(stream);
    }
    // Raw literals are read faster, so a code must save something.
    const u32 coded_bytes = tree_bytes + 6 + body_bytes;
    const u32 kind = distinct == 1 ? REPEATED : tree_bytes && coded_bytes + count / 64 + 2 < count ? HUFFMAN : RAW;
    HeaderWriter header(plan.literal_head);
    header.add(kind, 2);
    if (kind == HUFFMAN) {
      const u32 format = count < 1 << 10 ? 1 : count < 1 << 14 ? 2 : 3;
      header.add(format, 2), header.add(count, 6 + 4 * format), header.add(coded_bytes, 6 + 4 * format);
      for (u32 i = 0; i < tree_bytes; i++) header.add(huffman.description[i], 8);
      for (u32 stream = 0; stream < 3; stream++) header.add(stream_bytes(stream), 16);
    } else {
      count < 32        ? header.add(count << 1, 6)
      : count < 1 << 12 ? header.add(count << 2 | 1, 14)
                        : header.add(count << 2 | 3, 22);
      if (kind == REPEATED) header.add(literals[0], 8);
      body_bytes = kind == RAW ? count : 0;
    }
    plan.num_literals = count, plan.literal_kind = kind;
    plan.literal_head_bytes = header.size, plan.literal_body_bytes = body_bytes;
    return header.size + body_bytes;
  }

  // The first thread returns the block's size.
  DEVICE u32 plan_block(ZstdPlan& plan, const BlockView& block, Bytes page) {
    const u32 num_literals = block.num_sequences ? split(block, page) : block.bytes.size;
    if (block.num_sequences) encode_sequences(block);
    const Bytes literals = block.literals(num_literals);
    const u32 count = count_literals(literals), distinct = __syncthreads_count(count);
    // If no literal is twice as common as the mean, a code would save too little.
    const bool may_pay = __syncthreads_or(count > num_literals / 128 + 4) && distinct > 1 && num_literals >= 64;
    const u32 tree_bytes = may_pay ? code_literals(plan, count, distinct, num_literals) : 0;
    if (threadIdx.x) return 0;
    const u32 size = plan_literals(plan, literals, distinct, tree_bytes) + plan_sequences(plan, block.num_sequences);
    return plan.block_bytes = min(size, (u32)block.bytes.size);
  }
};
