// Decodes the sequences of zstd blocks. Only the chain of FSE states is serial, so it is walked on its own.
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
    cells[i] = (i < MATCH_CELLS / 4 ? literals : i < OFFSET_CELLS / 4 ? match : offset)[i];
  }
}

DEVICE BackwardBits sequence_bits(const ZstdBlock& block) {
  return {block.input, block.bits_start, block.header.sequence_end};
}

// Moves ZSTD_GROUP sequences on, skipping their extra bits.
DEVICE void skip_group(const u32* cells, const u32* window, States& at, i32& position) {
  // The fast path fetches 64 bits alongside the cells. It holds if each sequence has under 32 extra bits.
  States fast = at;
  i32 fast_position = position;
  u32 seen = 0;
#pragma unroll
  for (u32 i = 0; i < ZSTD_GROUP; i++) {
    const Cells now(cells, fast);
    const u32* words = window + (fast_position >> 5);
    const u32 low = __funnelshift_r(words[-2], words[-1], fast_position);
    fast = now.next(__funnelshift_l(low, __funnelshift_r(words[-1], words[0], fast_position), now.sum()));
    fast_position = __dp4a((i32)now.sum(), 0xffff, fast_position);  // subtracts both bit counts
    seen |= now.sum();
  }
  if (cell_extra_bits(seen) < 32) {
    at = fast, position = fast_position;
    return;
  }
#pragma unroll 1
  for (u32 i = 0; i < ZSTD_GROUP; i++) {
    const Cells now(cells, at);
    position -= cell_extra_bits(now.sum());
    at = now.next(bits_below(window, position));
    position -= cell_state_bits(now.sum());
  }
}

// Leaves a checkpoint of the states and the bit position every ZSTD_GROUP sequences.
// Grid: a warp for each ZSTD_WALK_LANES blocks, and a lane for each block.
KERNEL(32) zstd_walk(const Batch<ZstdJob> batch) {
  constexpr i32 WINDOW = 1024, LANE_VECTORS = ZSTD_FSE_CELLS / 4 + WINDOW / 16 + 1, GROUP_BITS = ZSTD_GROUP * 89 + 64;
  __shared__ uint4 shared[ZSTD_WALK_LANES * LANE_VECTORS];
  if (__any_sync(ALL_LANES, has_failed(batch))) return;
  const u32 lane = lane_id(), first = blockIdx.x * ZSTD_WALK_LANES;
  const u32 num_lanes = min(ZSTD_WALK_LANES, (u32)batch.jobs.size - first);
  for (u32 k = 0; k < num_lanes; k++) load_cells(batch.jobs[first + k], shared + k * LANE_VECTORS, 32);
  // The shuffle hides the offset from the compiler, which otherwise adds it apart, on the critical path.
  const u32* cells = (const u32*)((u8*)shared + __shfl_sync(ALL_LANES, lane % num_lanes * LANE_VECTORS * 16, lane));

  const ZstdJob& job = batch.jobs[first + lane % num_lanes];
  const Span<Checkpoint> checkpoints = block_of(job).checkpoints;
  BackwardBits bits = sequence_bits(block_of(job));
  const auto first_state = [&](u32 table) { return bits.take(describer(job, table).accuracy_logs[table]); };
  States at;
  at.literals = first_state(LITERAL_LENGTHS), at.offset = first_state(OFFSETS), at.match = first_state(MATCH_LENGTHS);
  const u32 num_groups = lane < num_lanes ? (block_of(job).header.num_sequences + ZSTD_GROUP - 1) / ZSTD_GROUP : 0;
  const u64 origin = (u64)bits.words.origin;

  for (u32 group = 0; __any_sync(ALL_LANES, group < num_groups);) {
    // The window ends just past the position. It may begin in the page's padding.
    bits.top = max(bits.top, 0);
    const u64 window = ((origin + bits.top / 8) & ~15ull) + 16 - WINDOW;
    const i32 window_bit = (i32)(window - origin) * 8;
    __syncwarp();
#pragma unroll
    for (u32 k = 0; k < ZSTD_WALK_LANES; k++) {
      const Span<uint4> from = {(uint4*)__shfl_sync(ALL_LANES, window, k), WINDOW / 16};
      uint4* to = shared + k * LANE_VECTORS + ZSTD_FSE_CELLS / 4;
      const uint4 low = from[lane], high = from[lane + 32];
      to[lane] = low, to[lane + 32] = high;
    }
    __syncwarp();
    i32 position = bits.top - window_bit;
    do {
      if (group >= num_groups) continue;
      checkpoints[group++] = {(u32)(window_bit + position), at.literals | at.match << 10 | at.offset << 20};
      skip_group(cells, cells + ZSTD_FSE_CELLS, at, position);
    } while (__any_sync(ALL_LANES, group < num_groups) &&
             !__any_sync(ALL_LANES, group < num_groups && position < GROUP_BITS));
    bits.top = window_bit + position;
  }
}

// What some sequences do. `then` is associative, so effects combine by a prefix scan.
struct Effect {
  u32 output, literals;
  Repeats repeats;

  DEVICE static Effect none() { return {0, 0, Repeats::unknown()}; }

  DEVICE Effect then(Effect later) const {
    return {output + later.output, literals + later.literals, repeats.then(later.repeats)};
  }

  DEVICE Effect of_lower_lane(u32 distance) const {
    const auto lower = [distance](u32 value) { return __shfl_up_sync(ALL_LANES, value, distance); };
    return {lower(output), lower(literals), {lower(repeats.first), lower(repeats.second), lower(repeats.third)}};
  }
};

// The least length of each literal code, and from 64 on of each match code.
DEVICE u32 length_base(u32 index) {
  const u32 table = index < 64 ? LITERAL_LENGTHS : MATCH_LENGTHS, code = min(index % 64, index < 64 ? 35u : 52u);
  u32 plain = min(code, index < 64 ? 16u : 32u), base = plain + (index < 64 ? 0 : 3);
  for (; plain < code; plain++) base += 1 << extra_bits(table, plain);
  return base;
}

// Decodes one sequence and adds it to `effect`.
DEVICE ZstdSequence read_sequence(const u32* cells, const u32* bases, BackwardBits& stream, States& at, bool last,
                                  Effect& effect) {
  const Cells now(cells, at);
  const u32 offset_value = __funnelshift_l(stream.peek(), 1, now.offset);
  stream.top -= cell_extra_bits(now.offset);
  const u32 bits = stream.peek(), match = bases[64 + cell_symbol(now.match)] + __funnelshift_l(bits, 0, now.match);
  const u32 literals =
      bases[cell_symbol(now.literals)] + __funnelshift_l(__funnelshift_l(0, bits, now.match), 0, now.literals);
  stream.top -= cell_extra_bits(now.literals + now.match);
  if (!last) at = now.next(stream.peek()), stream.top -= cell_state_bits(now.sum());
  effect.output += literals + match, effect.literals += literals;
  return {effect.output, effect.literals, effect.repeats.use(offset_value, literals)};
}

// Writes the sequences, with the block's last literals as one more.
// Grid: a block for each zstd block, and a thread for each checkpoint.
KERNEL(128) zstd_expand(const Batch<ZstdJob> batch) {
  __shared__ uint4 cells[ZSTD_FSE_CELLS / 4];
  __shared__ u32 bases[128];
  __shared__ Effect of_warp[4];
  const ZstdJob* job = block_job(batch);
  if (!job) return;
  ZstdBlock& block = block_of(*job);
  const u32 count = block.header.num_sequences, num_literals = block.header.num_literals;
  const Span<uint4> vectors = block.sequences.as<uint4>();
  BackwardBits stream = sequence_bits(block);
  load_cells(*job, cells, 128);
  bases[threadIdx.x] = length_base(threadIdx.x);

  Effect done = Effect::none();
  for (u32 start = 0; start < count; start += 128 * ZSTD_GROUP) {
    __syncthreads();
    const u32 first = start + threadIdx.x * ZSTD_GROUP;
    ZstdSequence own[ZSTD_GROUP] = {};
    Effect effect = Effect::none();
    if (first < count) {
      const Checkpoint checkpoint = block.checkpoints[first / ZSTD_GROUP];
      States at = {checkpoint.first_value & 1023, checkpoint.first_value >> 10 & 1023, checkpoint.first_value >> 20};
      stream.top = max((i32)checkpoint.position, 0);
#pragma unroll
      for (u32 i = 0; i < ZSTD_GROUP; i++) {
        if (first + i < count) own[i] = read_sequence((u32*)cells, bases, stream, at, first + i + 1 == count, effect);
      }
      if (stream.top < stream.floor || (first + ZSTD_GROUP >= count && stream.top != stream.floor)) {
        fail(batch, block.page, Fault::Compression);
      }
    }
    for (u32 distance = 1; distance < 32; distance *= 2) {
      const Effect earlier = effect.of_lower_lane(distance);
      if (lane_id() >= distance) effect = earlier.then(effect);
    }
    if (lane_id() == 31) of_warp[warp_id()] = effect;
    effect = effect.of_lower_lane(1);
    __syncthreads();
    Effect before = done;
    for (u32 warp = 0; warp < 4; warp++) {
      if (warp == warp_id()) before = done;
      done = done.then(of_warp[warp]);
    }
    if (lane_id()) before = before.then(effect);
    if (done.literals > num_literals || done.output - done.literals > ZSTD_BLOCK_BYTES - num_literals) {
      return fail(batch, block.page, Fault::Compression);
    }
    if (first >= count) continue;
    const auto placed = [&](u32 i) {
      return ZstdSequence{before.output + own[i].output_end, before.literals + own[i].literal_end,
                          before.repeats.resolve(own[i].offset)};
    };
#pragma unroll
    for (u32 i = 0; i < ZSTD_GROUP; i += 4) {
      const ZstdSequence a = placed(i), b = placed(i + 1), c = placed(i + 2), d = placed(i + 3);
      const u32 vector = (first + i) / 4 * 3;
      vectors[vector] = make_uint4(a.output_end, a.literal_end, a.offset, b.output_end);
      vectors[vector + 1] = make_uint4(b.literal_end, b.offset, c.output_end, c.literal_end);
      vectors[vector + 2] = make_uint4(c.offset, d.output_end, d.literal_end, d.offset);
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  block.sequences[count] = {done.output + num_literals - done.literals, num_literals, 0};
  block.repeat_offsets[0] = done.repeats.first;
  block.repeat_offsets[1] = done.repeats.second;
  block.repeat_offsets[2] = done.repeats.third;
}
