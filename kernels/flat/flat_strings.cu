// Finds, measures and writes the strings of flat pages. The first two kernels leave out the nulls.
#include "decode/copy_strings.cuh"
#include "decode/prefixes.cuh"
#include "flat/indices.cuh"
#include "validate/utf8.cuh"

DEVICE void report_totals(const FlatStrings& job, u32 num_strings, u64 num_bytes) {
  if (threadIdx.x == 0 && job.totals.size) job.totals[0] = (u64)num_strings << STRING_COUNT_SHIFT | num_bytes;
}

// The block calls `store(index, load(index))` for each index below `count`, with several loads in flight.
template <class Load, class Store>
DEVICE void for_each_in_flight(u32 count, Load load, Store store) {
  constexpr u32 IN_FLIGHT = 8;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < count; first += IN_FLIGHT * FLAT_THREADS) {
    decltype(load(0u)) loaded[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++)
      loaded[i] = load(first + i * FLAT_THREADS < count ? first + i * FLAT_THREADS : first);
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (first + i * FLAT_THREADS < count) store(first + i * FLAT_THREADS, loaded[i]);
    }
  }
}

// Fills `starts`.
// Grid:    a block for each page of PLAIN strings, dictionary pages included.
// Failure: those of its levels, too few strings, or one that is not UTF-8.
FLAT_KERNEL(STRING_THREADS) index_flat_strings(const Batch<FlatStrings> batch) {
  __shared__ Chain<STRING_THREADS> chain;
  __shared__ union {
    Rows slots;
    PrefixBits prefixes[STRING_THREADS / 32];
  } memory;
  const FlatStrings* own = block_job(batch);
  if (!own) return;
  const FlatStrings job = *own;
  // A dictionary may have more entries than a page has slots.
  const OpenPage open = job.page.level_framing == Framing::Absent ? OpenPage{job.page.body, job.page.num_levels}
                                                                  : open_page(batch, job.page, chain, memory.slots);
  if (!open) return;
  const u32 count = open.num_values;
  if (threadIdx.x == 0) job.starts[0] = 0;
  const auto store = [&](u32 position, Item item, u64 before) {
    if (before < count) job.starts[before + 1] = position + item.size;
  };
  if (Prefixes(open.values).walk(chain, 0, open.values.size, count, store).count < count) {
    return fail(batch, job.page.index, Fault::TooFewValues);
  }
  const u32 end = job.starts[count];
  report_totals(job, count, end - 4 * count);

  Values values;
  values.bytes = open.values, values.starts = job.starts, values.gap = 4, values.available = count;
#pragma unroll 1
  for (u32 tile = warp_id(); job.is_text && tile * TILE_BYTES < end + 16; tile += STRING_THREADS / 32) {
    if (!is_utf8(values, tile, memory.prefixes[warp_id()])) fail(batch, job.page.index, Fault::Utf8);
    __syncwarp();
  }
}

// Fills `offsets` and `sources`.
// Grid:    a block for each page of indices.
// Failure: those of its levels and indices.
FLAT_KERNEL(FLAT_THREADS) look_up_flat_strings(const Batch<FlatStrings> batch) {
  __shared__ IndexMemory memory;
  __shared__ union {
    Rows slots;
    // The bytes of each row of 32 strings, and then the bytes before it.
    u32 row_bytes[sizeof(Rows) / sizeof(Row)];
  } rows;
  const FlatStrings* own = block_job(batch);
  if (!own) return;
  const FlatStrings job = *own;
  const OpenPage open = open_page(batch, job.page, memory.chain, rows.slots);
  if (!open) return;
  const u32 count = open.num_values;
#pragma unroll 1
  for (u32 row = threadIdx.x; row < rows_of(count); row += FLAT_THREADS) rows.row_bytes[row] = 0;
  // The offsets first count within their rows.
  const auto look_up = [&](Indices& indices, u32 from, u32 to) {
    constexpr u32 IN_FLIGHT = MOST_ROWS_IN_FLIGHT;
    to = min(to, count);
#pragma unroll 1
    for (u32 row = from / 32 + warp_id() * IN_FLIGHT; row * 32 < to; row += FLAT_THREADS / 32 * IN_FLIGHT) {
      const auto value_in = [&](u32 i) { return (row + i) * 32 + lane_id(); };
      const auto is_own = [&](u32 i) { return value_in(i) - from < to - from; };
      u32 entries[IN_FLIGHT], starts[IN_FLIGHT], sizes[IN_FLIGHT], ends[IN_FLIGHT];
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) entries[i] = is_own(i) ? value_in(i) : from;
      indices.look_up(entries);
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        starts[i] = job.starts[entries[i]] + 4;
        sizes[i] = job.starts[entries[i] + 1] - starts[i];
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++)
        ends[i] = warp_inclusive_sum(is_own(i) ? sizes[i] : 0) + rows.row_bytes[row + i];
      __syncwarp();
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (is_own(i)) job.sources[value_in(i)] = starts[i], job.offsets[value_in(i) + 1] = ends[i];
        if (lane_id() == 31) rows.row_bytes[row + i] = ends[i];
      }
    }
  };
  if (!for_each_round(batch, job.page, open, memory, look_up)) return;

  const auto bytes_in = [](u32 bytes) { return bytes; };
  const auto bytes_before = [](u32, u64 before) { return (u32)before; };
  report_totals(job, count, scan_rows(rows.row_bytes, rows_of(count), memory.chain, bytes_in, bytes_before));
  if (threadIdx.x == 0) job.offsets[0] = 0;
  const auto end_in_row = [&](u32 value) { return job.offsets[value + 1]; };
  const auto store = [&](u32 value, u32 end) { job.offsets[value + 1] = rows.row_bytes[value / 32] + end; };
  for_each_in_flight(count, end_in_row, store);
}

// A page's strings, whose offsets count from `origin`.
struct FoundStrings {
  DenseStrings found;
  u32 gap;  // of PLAIN strings: the bytes before each, which `found.ends` includes
  u32 origin;

  DEVICE FoundStrings(const FlatPage& page, DenseStrings found, u32 origin)
      : found(found), gap(page.num_entries == NONE ? 4 : 0), origin(origin) {}

  DEVICE u32 count() const { return found.count; }
  DEVICE u32 offset(u32 index) const { return origin + found.ends[index] - gap * index; }
  DEVICE u32 source(u32 index) const { return gap ? found.ends[index] + gap : found.sources[index]; }
};

// Also writes the validity.
// Grid: a block for each page.
FLAT_KERNEL(FLAT_THREADS) write_flat_offsets(const Batch<FlatOffsetsJob> batch) {
  __shared__ Chain<FLAT_THREADS> chain;
  __shared__ Rows slots;
  const FlatOffsetsJob* own = block_job(batch);
  if (!own) return;
  const FlatOffsetsJob& job = *own;
  open_page(batch, job.page, chain, slots);
  write_validity(job.slots, slots, job.page.num_levels, job.strings.count);
  const Offsets offsets = {job.offsets, (u32)job.offset_bytes};
  const FoundStrings strings(job.page, job.strings, 0);
  const auto offset_of = [&](u32 slot) {
    const Row row = slots[slot / 32];
    return strings.offset(row.before + __popc(row.bits & low_bits(slot % 32)));
  };
  const auto store = [&, first_byte = job.first_byte](u32 slot, u32 offset) { offsets.set(slot, first_byte + offset); };
  for_each_in_flight(job.page.num_levels + 1, offset_of, store);
}

// Grid: a warp for each TILE_BYTES of a page's output.
KERNEL(TILE_THREADS) copy_flat_strings(const Batch<FlatCopyJob> batch) {
  __shared__ VectorOwners owners[TILE_THREADS / 32];
  const auto work = warp_tile(batch);
  if (!work) return;
  const FlatCopyJob job = *work.job;
  Runs levels;
  Bytes stored = job.page.dictionary;
  if (job.page.num_entries == NONE) take_levels(job.page, levels, stored);
  const FoundStrings strings(job.page, job.strings, (u64)job.data.data % 16);
  copy_string_tile(strings, Words(stored), job.data, strings.origin, work.tile, owners[warp_id()]);
}
