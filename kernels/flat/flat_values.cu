// Writes the validity and the fixed-width values of flat pages. Nulls become zeros.
//
// Grid:    a block for each page. Neighbouring lanes write neighbouring slots, and gather their values.
// Failure: those of its levels and indices, too few values, or a value that its type cannot hold.
#include "decode/conversions.cuh"
#include "flat/indices.cuh"

// The slots of the values [from, to), each with the nulls before it.
struct Tile {
  const FlatValuesJob& job;
  const Rows& slots;
  Indices& indices;
  bool is_indexed, has_values;
  Bytes stored;
  Words words;
  u32 from, to;

  // The last row that starts before this value.
  DEVICE u32 last_row_before(u32 value) const {
    const u32 num_rows = rows_of(job.page.num_levels);
    if (value == 0 || value == NONE) return value ? num_rows - 1 : 0;
    return warp_search(num_rows, [&](u32 row) { return slots[row].before < value; });
  }

  // Several rows' loads are in flight at once. A branch would serialise them, so a null loads the first value instead.
  template <class Convert>
  DEVICE void gather(Convert convert) {
    using T = decltype(convert(0u));
    constexpr u32 IN_FLIGHT = sizeof(T) > 8 ? 2 : MOST_ROWS_IN_FLIGHT;
    const Span<T> output = job.output.as<T>().from(job.slots.first);
    const u32 last_row = last_row_before(to), lower_lanes = low_bits(lane_id()), count = job.page.num_levels;
#pragma unroll 1
    for (u32 row = last_row_before(from) + warp_id() * IN_FLIGHT; row <= last_row;
         row += FLAT_THREADS / 32 * IN_FLIGHT) {
      const u64 slot = row * 32 + lane_id();
      const i32 slots_left = count - (u32)slot;
      bool is_own[IN_FLIGHT], has_value[IN_FLIGHT];
      u32 entries[IN_FLIGHT];
      T converted[IN_FLIGHT] = {};
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        const Row own = slots[row + i];
        const u32 value = own.before + __popc(own.bits & lower_lanes);
        is_own[i] = value - from < to - from && (i32)i * 32 < slots_left;
        has_value[i] = is_own[i] && own.bits >> lane_id() & 1;
        entries[i] = has_value[i] ? value : from;
      }
      if (has_values) {
        if (is_indexed) indices.look_up(entries);
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) converted[i] = convert(entries[i]);
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (is_own[i]) output[slot + i * 32] = has_value[i] ? converted[i] : T{};
      }
    }
  }

  DEVICE Bytes bytes() const { return stored; }
  DEVICE u32 position(u32 entry) const { return entry * (u32)job.stride; }
  DEVICE Range range(u32 entry) const { return {position(entry), (u32)job.stride}; }
};

// Turns the bits of the slots into those of their values.
DEVICE void write_booleans(const FlatValuesJob& job, Words values, Rows& slots) {
  __syncthreads();
#pragma unroll 1
  for (u32 row = threadIdx.x; row < rows_of(job.page.num_levels); row += FLAT_THREADS) {
    const u32 mask = slots[row].bits;
    u32 dense = mask ? values.load_bits(0, slots[row].before) : 0, bits = mask == NONE ? dense : 0;
#pragma unroll 1
    for (u32 left = mask == NONE ? 0 : mask; left; left &= left - 1, dense >>= 1) bits |= dense & 1 ? left & -left : 0;
    slots[row].bits = bits;
  }
  __syncthreads();
  store_rows(job.output.as<u32>(), job.slots.first, slots, job.page.num_levels);
}

// Has `write(tile)` fill the slots of the block's page.
template <class Write>
DEVICE void with_tiles(const Batch<FlatValuesJob>& batch, Write write) {
  __shared__ IndexMemory memory;
  __shared__ Rows slots;
  const FlatValuesJob* own = block_job(batch);
  if (!own) return;
  const FlatValuesJob job = *own;
  const OpenPage open = open_page(batch, job.page, memory.chain, slots);
  if (!open) return;
  write_validity(job.slots, slots, job.page.num_levels, open.num_values);
  const bool is_indexed = job.page.num_entries != NONE, is_boolean = job.conversion == Conversion::Boolean;
  if (!is_indexed && (u64)open.num_values * (is_boolean ? 1 : 8 * job.stride) > 8 * open.values.size) {
    return fail(batch, job.page.index, Fault::TooFewValues);
  }
  if (is_boolean) return write_booleans(job, Words(open.values), slots);
  const Bytes stored = is_indexed ? job.page.dictionary : open.values;
  const auto write_round = [&](Indices& indices, u32 from, u32 to) {
    Tile tile = {job, slots, indices, is_indexed, open.num_values > 0, stored, Words(stored), from, to};
    write(tile);
  };
  // PLAIN values need no runs, and so take the one round of a page without values.
  for_each_round(batch, job.page, is_indexed ? open : OpenPage{stored.slice(0, 0), 0}, memory, write_round);
}

// The conversions that need few registers.
FLAT_KERNEL(FLAT_THREADS) write_flat_values(const Batch<FlatValuesJob> batch) {
  with_tiles(batch, [](Tile& tile) { copy_values(tile); });
}

FLAT_KERNEL(FLAT_THREADS) convert_flat_values(const Batch<FlatValuesJob> batch) {
  with_tiles(batch,
             [&](Tile& tile) { convert_tile(tile, [&](Fault fault) { fail(batch, tile.job.page.index, fault); }); });
}
