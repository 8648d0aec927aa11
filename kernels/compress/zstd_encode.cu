// Writes zstd (RFC 8878): one frame for each page, and in it a block for each fragment.
// Grid: a block of threads for each fragment. A warp writes the sequences of one piece, a lane for each of 32 at a
// time, and half of a Huffman stream, 16 literals for each lane at a time. Both kinds of stream run from their top bit
// down.
#include "compress/find_matches.cuh"
#include "compress/zstd_plan.cuh"

struct ZstdRules {
  static constexpr u32 END_LITERALS = 0, END_NO_START = 5, GROUPS = 1;
  static constexpr u32 HISTORY_BYTES = (1 << FrameHeader::WINDOW_LOG) - FRAGMENT_BYTES;
  static constexpr bool REPEATS_OFFSETS = true;

  DEVICE static u32 hashed_bytes(u32) { return 6; }
};

FINDER_KERNEL find_zstd_matches(const Batch<CompressJob> batch) { find_matches<ZstdRules>(batch); }

// Much of it is serial, so it gains more from further blocks than it loses by spilled registers.
FRAGMENT_KERNEL(6) size_zstd(const Batch<CompressJob> batch) {
  __shared__ BlockPlanner planner;
  const auto work = block_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const u32 block_bytes = planner.plan_block(job.plans[work.tile], BlockView(job, work.tile), job.bytes);
  const u32 frame_bytes = work.tile == 0 ? FrameHeader(job.bytes.size).size : 0;
  if (threadIdx.x == 0) job.pieces[work.tile * FRAGMENT_PIECES].part = frame_bytes + BLOCK_HEADER_BYTES + block_bytes;
}

DEVICE void clear_together(Bytes bytes) {
  const u32 head = min((u32)bytes.size, (u32)(-(u64)bytes.data & 15)), vectors = (bytes.size - head) / 16;
  const u32 thread = threadIdx.x, tail = head + vectors * 16;
  for (u32 i = thread; i < vectors; i += FRAGMENT_THREADS) bytes.from(head).as<uint4>()[i] = make_uint4(0, 0, 0, 0);
  if (thread < head) bytes[thread] = 0;
  if (tail + thread < bytes.size) bytes[tail + thread] = 0;
}

// Lanes take `num_bits` each, downwards from `top`.
DEVICE SharedBitWriter take_below(Bytes body, u32 top, u32& taken, u32 num_bits) {
  return SharedBitWriter(body, top - take_in_turn(taken, num_bits) - num_bits);
}

DEVICE void mark_end(Bytes body, u32 top, u32 bits) {
  SharedBitWriter writer(body, top);
  writer.add(bits, top_bit(bits) + 1);
  writer.flush();
}

DEVICE void write_literals(Bytes body, u32 top, Bytes literals, const u16* codes) {
  const Words words(literals);
  const LiteralShare share(literals.size);
  if (threadIdx.x % 64 == 0) mark_end(body, top, 1);
  for (u32 row = share.first, taken = 0; row < share.end; row += 16 * 32) {
    const u32 first = row + 16 * lane_id();
    const uint4 loaded = words.load128(first);
    u32 pairs[8], widths[8], num_bits = 0;
#pragma unroll
    for (u32 pair = 0; pair < 8; pair++) {
      const auto code_at = [&](u32 i) -> u32 { return first + i < share.end ? codes[byte_of(loaded, i)] : 0; };
      const u32 earlier = code_at(2 * pair), later = code_at(2 * pair + 1);
      pairs[pair] = earlier >> 4 << later % 16 | later >> 4;
      num_bits += widths[pair] = earlier % 16 + later % 16;
    }
    SharedBitWriter writer = take_below(body, top, taken, num_bits);
#pragma unroll
    for (i32 pair = 7; pair >= 0; pair--) writer.add(pairs[pair], widths[pair]);
    writer.flush();
  }
}

DEVICE void write_sequences(Bytes body, const ZstdPlan& plan, const BlockView& block) {
  const u32 top = plan.sequence_tops[warp_id()];
  if (threadIdx.x == 0) mark_end(body, top, plan.first_states);
  u32 taken = 0;
  block.for_each_coded([&](Sequence, u32 index, bool is_sequence, const Coded* coded) {
    u32 steps = 1, num_bits = 0;
    if (is_sequence) {
      const auto append = [&](u32 field) {
        const u32 marked = block.symbols(field)[index];
        steps = steps << marked_width(marked) | unmarked(marked);
        num_bits += marked_width(marked) + coded[field].width;
      };
      append(LITERAL_LENGTH), append(MATCH_LENGTH), append(OFFSET);
    }
    SharedBitWriter writer = take_below(body, top, taken, num_bits);
    if (!is_sequence) return;
    const auto add_extra = [&](u32 field) { writer.add(coded[field].extra(), coded[field].width); };
    writer.add(unmarked(steps), marked_width(steps));
    add_extra(LITERAL_LENGTH), add_extra(MATCH_LENGTH), add_extra(OFFSET);
    writer.flush();
  });
}

KERNEL(FRAGMENT_THREADS) write_zstd(const Batch<CompressJob> batch) {
  __shared__ u16 codes[256];
  const auto work = block_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const ZstdPlan& plan = job.plans[work.tile];
  const BlockView block(job, work.tile);
  const u32 thread = threadIdx.x;
  Bytes rest = job.stream.from(job.pieces[work.tile * FRAGMENT_PIECES].part);
  const auto take = [&](u32 size) {
    const Bytes taken = rest.slice(0, size);
    return rest = rest.from(size), taken;
  };
  const auto put = [&](u64 bits, u32 size) {
    const Bytes to = take(size);
    if (thread < size) to[thread] = bits >> 8 * thread;
  };
  if (const FrameHeader frame(job.bytes.size); work.tile == 0)
    put(FrameHeader::MAGIC, 4), put(frame.bits, frame.size - 4);
  const bool is_last = work.tile + 1 == job.plans.size, is_raw = plan.block_bytes == block.bytes.size;
  put(is_last | (is_raw ? 0 : 2) << 1 | plan.block_bytes << 3, BLOCK_HEADER_BYTES);
  rest = take(plan.block_bytes);
  if (is_raw) return copy_together(rest, block.bytes, thread, FRAGMENT_THREADS);

  const Bytes literal_head = take(plan.literal_head_bytes), literal_body = take(plan.literal_body_bytes);
  const Bytes sequence_head = take(plan.sequence_head_bytes), literals = block.literals(plan.num_literals);
  if (thread < literal_head.size) literal_head[thread] = plan.literal_head[thread];
  if (thread < sequence_head.size) sequence_head[thread] = plan.sequence_head[thread];
  if (plan.literal_kind == HUFFMAN) {
    codes[thread] = plan.codes[thread];
    clear_together(literal_body);
  } else {
    copy_together(literal_body, literals, thread, FRAGMENT_THREADS);
  }
  clear_together(rest);
  __syncthreads();
  if (plan.literal_kind == HUFFMAN) write_literals(literal_body, plan.literal_tops[warp_id()], literals, codes);
  if (block.num_sequences) write_sequences(rest, plan, block);
}
