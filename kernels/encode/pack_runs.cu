// Writes the RLE/bit-packed hybrid: `size_runs`, a prefix sum, and `pack_runs`.
//
// Grid: a warp for each tile of items, and no run crosses a tile's edge. Lane i takes the long runs that start among
// items 32i to 32i + 31, and the items in front of each. Those are packed in groups of eight, and borrow what their
// last group lacks from the long run. So a lane need only know where the long run before its own has ended.
#include "encode/dense.cuh"
#include "encode/staging.cuh"

DEVICE u32 item_at(const PackRunsJob& job, u32 index) {
  const u32 at = job.first + index;
  return job.item_bits == 32  ? job.items.as<u32>()[at]
         : job.item_bits == 8 ? job.items[at]
                              : job.items[at / 8] >> at % 8 & 1;
}

// A bit for each of the four bytes that differs from the byte before it.
DEVICE u32 changed_bytes(u32 before, u32 word) {
  const u32 difference = word ^ __funnelshift_l(before, word, 8);
  return (((difference & 0x7f7f7f7f) + 0x7f7f7f7f | difference) & 0x80808080) * 0x00204081 >> 28;
}

// The lane's 32 bits. Those of the tile's first item and of all beyond its last are set.
DEVICE u32 find_changes(const PackRunsJob& job, u32 first, u32 count) {
  const u32 own = job.first + first + 32 * lane_id();
  const Words words(job.items);
  u32 changes = 0;
  if (job.item_bits == 1) {
    const u32 bits = words.load_bits(0, own);
    changes = bits ^ __funnelshift_l(__shfl_up_sync(ALL_LANES, bits, 1), bits, 1);
  } else if (job.item_bits == 8) {
    const uint4 low = words.load128(own), high = words.load128(own + 16);
    const u32 all[] = {
        __shfl_up_sync(ALL_LANES, high.w, 1), low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (u32 i = 0; i < 8; i++) changes |= changed_bytes(all[i], all[i + 1]) << 4 * i;
  } else {
    const Span<u32> items = job.items.as<u32>().slice(job.first + first, count);
#pragma unroll 8
    for (u32 step = 0; step < 32; step++) {
      const u32 index = min(32 * step + lane_id(), count - 1);
      const u32 bits = __ballot_sync(ALL_LANES, items[index] != items[max(index, 1u) - 1]);
      if (lane_id() == step) changes = bits;
    }
  }
  return changes | (lane_id() == 0) | ~low_bits(count - min(count, 32 * lane_id()));
}

// The runs of one lane.
struct Plan {
  u32 changes, changes_before, next_change, long_runs = 0, start, count, bit_width, value_bytes;
  bool may_pad;

  DEVICE Plan(const PackRunsJob& job, u32 first, u32 changes)
      : changes(changes),
        changes_before(__shfl_up_sync(ALL_LANES, changes, 1)),
        count(min(job.count - first, TILE_VALUES)),
        bit_width(job.bit_width),
        value_bytes((job.bit_width + 7) / 8),
        may_pad(job.count - first <= TILE_VALUES) {
    const u32 later = __ballot_sync(ALL_LANES, changes != 0) & ~low_bits(lane_id() + 1);
    next_change = of_lane(32 * lane_id() + __ffs(changes) - 1, __ffs(later) - 1);
    if (!later) next_change = TILE_VALUES;

    const u32 changes_after = of_lane(changes, lane_id() + 1) | (lane_id() == 31 ? ALL_LANES : 0);
    u64 within_seven = ((u64)changes_after << 32 | changes) >> 1;
    for (u32 shift = 1; shift <= 3; shift++) within_seven |= within_seven >> shift;
    // A shorter run saves fewer bits than its header and its value take.
    const u32 least = 8 * (1 + value_bytes) / bit_width;
    u32 last_end = 0;
    for (u32 rest = changes & ~within_seven; rest; rest &= rest - 1) {
      const u32 bit = __ffs(rest) - 1, end = end_of_run(bit);
      if (end - 32 * lane_id() - bit >= least) long_runs |= 1u << bit, last_end = end;
    }
    const u32 earlier = __ballot_sync(ALL_LANES, long_runs != 0) & lanes_before();
    start = of_lane(last_end, top_bit(earlier | 1));
    if (!earlier) start = 0;
  }

  DEVICE u32 end_of_run(u32 bit) const {
    const u32 rest = changes & ~low_bits(bit + 1);
    return rest ? 32 * lane_id() + __ffs(rest) - 1 : next_change;
  }

  // Calls `repeat(first, count)` and `pack(first, groups)` in order.
  template <class Repeat, class Pack>
  DEVICE void visit(Repeat repeat, Pack pack) const {
    u32 next = start;
    for (u32 rest = long_runs; rest; rest &= rest - 1) {
      const u32 bit = __ffs(rest) - 1, gap = 32 * lane_id() + bit - next, end = end_of_run(bit);
      const u64 around = (u64)changes << 32 | changes_before;
      if (gap && gap < 8 && bit_width > value_bytes && !(around >> (33 + bit - gap) & low_bits(gap - 1))) {
        repeat(next, gap);
        next += gap;
      } else if (gap) {
        pack(next, (gap + 7) / 8);
        next += (gap + 7) / 8 * 8;
      }
      repeat(next, end - next);
      next = end;
    }
    if (lane_id() != 31) return;
    const u32 groups = (count - next + (may_pad ? 7 : 0)) / 8;
    if (groups) pack(next, groups);
    for (next += 8 * groups; next < count; next = end_of_run(next % 32)) repeat(next, end_of_run(next % 32) - next);
  }

  DEVICE u32 num_bytes() const {
    u32 total = 0;
    visit([&](u32, u32 count) { total += (count < 64 ? 1 : 2) + value_bytes; },
          [&](u32, u32 groups) { total += (groups < 64 ? 1 : 2) + groups * bit_width; });
    return total;
  }
};

KERNEL(TILE_THREADS) size_runs(const Batch<PackRunsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const PackRunsJob job = *work.job;
  const u32 first = work.tile * TILE_VALUES, changes = find_changes(job, first, min(job.count - first, TILE_VALUES));
  job.changes[32 * work.tile + lane_id()] = changes;
  const u32 num_bytes = warp_sum(Plan(job, first, changes).num_bytes());
  if (lane_id() == 0) job.tile_offsets[work.tile] = num_bytes;
}

// At 32 bits, a group of eight and a run of one take 38 bytes.
using Output = Staging<4608>;

DEVICE void pack_group(const PackRunsJob& job, u32 first, const Output& to, u32 position) {
  u32 items[8];
#pragma unroll
  for (u32 i = 0; i < 8; i++) items[i] = first + i < job.count ? item_at(job, first + i) : 0;
  u64 bits = 0;
  u32 num_bits = 0;
#pragma unroll
  for (u32 i = 0; i < 8; i++) {
    bits |= (u64)items[i] << num_bits;
    for (num_bits += job.bit_width; num_bits >= 8; num_bits -= 8, bits >>= 8) to[position++] = bits;
  }
}

KERNEL(TILE_THREADS) pack_runs(const Batch<PackRunsJob> batch) {
  __shared__ Output::Shared shared;
  const auto work = warp_tile(batch);
  if (!work) return;
  const PackRunsJob job = *work.job;
  const u64 offset = job.tile_offsets[work.tile];
  const Output to(shared, job.to.slice(offset, job.tile_offsets[work.tile + 1] - offset));
  const u32 first = work.tile * TILE_VALUES;
  const Plan plan(job, first, job.changes[32 * work.tile + lane_id()]);
  const u32 num_bytes = plan.num_bytes();
  u32 position = warp_inclusive_sum(num_bytes) - num_bytes;
  // Only what starts before a lane's own items can be long. The whole warp packs that.
  u32 long_first = 0, long_groups = 0, long_position = 0;
  const auto repeat = [&](u32 start, u32 count) {
    write_varint(to, position, count << 1);
    for (u32 i = 0, value = item_at(job, first + start); i < plan.value_bytes; i++) to[position++] = value >> 8 * i;
  };
  plan.visit(repeat, [&](u32 start, u32 groups) {
    write_varint(to, position, groups << 1 | 1);
    if (groups > 4) long_first = first + start, long_groups = groups, long_position = position;
    for (u32 i = 0; groups <= 4 && i < groups; i++)
      pack_group(job, first + start + 8 * i, to, position + i * job.bit_width);
    position += groups * job.bit_width;
  });
  for (u32 lanes = __ballot_sync(ALL_LANES, long_groups != 0); lanes; lanes &= lanes - 1) {
    const u32 owner = __ffs(lanes) - 1, groups = of_lane(long_groups, owner);
    const u32 start = of_lane(long_first, owner), at = of_lane(long_position, owner);
    for (u32 i = lane_id(); i < groups; i += 32) pack_group(job, start + 8 * i, to, at + i * job.bit_width);
  }
  to.flush();
}
