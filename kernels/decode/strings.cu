// Writes byte arrays as Arrow offsets and data, whatever their encoding was.
#include "decode/copy_strings.cuh"
#include "decode/source.cuh"

// The bytes of the first `count` strings of a page that has no dictionary.
DEVICE u32 bytes_before(const Values& values, u32 count) { return values.starts[count] - values.gap * count; }

// Totals each tile's string bytes, for `prefix_sum_tiles`.
// Grid:    a warp for each tile of a page.
// Failure: too few values, or an index past the dictionary.
KERNEL(TILE_THREADS) size_strings(const Batch<StringsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work || !check_values(batch, work.job->page, work.tile)) return;
  const Page& page = batch.pages[work.job->page];
  const u32 first = values_before(page, work.tile), end = values_before(page, work.tile + 1);
  Source source(batch.pages, page);
  u64 size = 0;
  if (source.indexed) {
#pragma unroll 4
    for (u32 value = first + lane_id(); value < end; value += 32) size += source.string(source.entry(value)).size;
    size = warp_sum(size);
  } else {
    size = bytes_before(source.values, end) - bytes_before(source.values, first);
  }
  if (lane_id() == 0) work.job->tile_bytes[work.tile] = size;
  if (source.bad_index) fail(batch, work.job->page, Fault::DictionaryIndex);
}

// Writes each slot's offset and, unless it is empty, notes where its bytes are.
// Grid: a warp for each tile of a page.
KERNEL(TILE_THREADS) write_offsets(const Batch<StringsJob> batch) {
  constexpr u32 IN_FLIGHT = 4;
  __shared__ uint4 shared_rows[TILE_THREADS];
  const auto work = warp_tile(batch);
  if (!work) return;
  const StringsJob job = *work.job;
  const Page& page = batch.pages[job.page];
  const LevelTile levels(page, work.tile);
  const Marks values = levels.values();
  const SlotRows rows(shared_rows, job.dense ? values : levels.slots(page.max_repetition), values);
  const Offsets offsets = {job.offsets, job.offset_bytes};
  Source source(batch.pages, page);
  const u32 first = first_value(page, work.tile);
  u64 before = job.first_byte + job.tile_bytes[work.tile];
  const bool small_sums = job.tile_bytes[work.tile + 1] - job.tile_bytes[work.tile] <= NONE;

  for (u32 row = 0, num_rows = rows_in_tile(page, work.tile); row < num_rows; row += IN_FLIGHT) {
    Slot slots[IN_FLIGHT];
    u32 entries[IN_FLIGHT];
    Range ranges[IN_FLIGHT] = {};
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      slots[i] = rows.at(row + i, lane_id());
      entries[i] = slots[i].has_value ? slots[i].value : first;
    }
    if (first != NONE) {
      source.look_up(entries);
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) ranges[i] = source.string(entries[i]);
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const u32 size = slots[i].has_value ? ranges[i].size : 0;
      const u64 end = before + (small_sums ? warp_inclusive_sum(size) : warp_inclusive_sum<u64>(size));
      if (slots[i].exists) offsets.set(slots[i].index, end - size);
      if (size) job.sources[slots[i].index] = ranges[i].start;
      before = __shfl_sync(ALL_LANES, end, 31);
    }
  }
  if (work.tile + 1 == tiles_of(page.num_levels) && lane_id() == 0) offsets.set(offsets.count() - 1, before);
}

// A page's strings by their slots, so a null is an empty string.
template <class Offset>
struct SlotStrings {
  Span<Offset> offsets;
  Span<u32> sources;

  DEVICE u32 count() const { return offsets.size - 1; }
  DEVICE Offset offset(u32 slot) const { return offsets[slot]; }
  DEVICE u32 source(u32 slot) const { return sources[slot]; }
};

// Grid: a warp for each TILE_BYTES of a page's output.
KERNEL(TILE_THREADS) copy_strings(const Batch<StringsJob> batch) {
  __shared__ VectorOwners owners[TILE_THREADS / 32];
  const auto work = warp_tile(batch);
  if (!work) return;
  const StringsJob job = *work.job;
  const Words words(Source(batch.pages, batch.pages[job.page]).values.bytes);
  const auto copy = [&](auto page_start) {
    using Offset = decltype(page_start);
    const SlotStrings<Offset> strings = {job.offsets.as<Offset>(), job.sources};
    copy_string_tile(strings, words, job.data, page_start, work.tile, owners[warp_id()]);
  };
  job.offset_bytes == 4 ? copy((u32)job.first_byte) : copy((u64)job.first_byte);
}
