// Writes fixed-width values into their slots. Nulls become zeros.
//
// Grid:    a warp for each tile of a page. Neighbouring lanes write neighbouring slots, and gather their values.
// Failure: too few values, an index past the dictionary, or a value that its type cannot hold.
#include "common/copy.cuh"
#include "decode/source.cuh"

struct Tile {
  const ValuesJob& job;
  SlotRows rows;
  u32 num_rows, first_value;
  Source source;
  Words words;

  // Stores `convert(entry)` in each slot that has a value. Several rows' loads are in flight at once.
  template <class Convert>
  DEVICE void gather(Convert convert) {
    using T = decltype(convert(0u));
    constexpr u32 IN_FLIGHT = sizeof(T) > 8 ? 2 : 4;
    const Span<T> output = job.output.as<T>().from(job.first_slot);
#pragma unroll 1
    for (u32 row = 0; row < num_rows; row += IN_FLIGHT) {
      Slot slots[IN_FLIGHT];
      u32 entries[IN_FLIGHT];
      T converted[IN_FLIGHT] = {};
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        slots[i] = rows.at(row + i, lane_id());
        entries[i] = slots[i].has_value ? slots[i].value : first_value;
      }
      if (first_value != NONE) {
        source.look_up(entries);
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) converted[i] = convert(entries[i]);
      }
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (slots[i].exists) output[slots[i].index] = slots[i].has_value ? converted[i] : T{};
      }
    }
  }

  DEVICE Bytes bytes() const { return source.values.bytes; }

  DEVICE u32 position(u32 entry) const { return entry * source.values.stride; }

  DEVICE Range range(u32 entry) const {
    return source.values.starts.size ? source.string(entry) : Range{position(entry), source.values.stride};
  }
};

// Values of any width, a word or a byte for each lane.
template <class Unit>
DEVICE void copy_units(Tile& tile) {
  const u32 units = tile.job.width / sizeof(Unit);
  const Span<Unit> output = tile.job.output.as<Unit>().from(tile.job.first_slot * units);
  for (u32 row = 0; row < tile.num_rows; row++) {
    for (u32 i = lane_id(); i < 32 * units; i += 32) {
      const Slot slot = tile.rows.at(row, i / units);
      if (!slot.exists) continue;
      const u32 unit = i % units;
      output[(u64)slot.index * units + unit] =
          slot.has_value ? tile.words.load32(tile.position(tile.source.entry(slot.value)) + unit * sizeof(Unit)) : 0;
    }
  }
}

DEVICE void write_views(Tile& tile) {
  const u32 buffer = tile.job.parameter >> 32;
  const u32 shift = (u32)tile.job.parameter + (u32)((u64)tile.source.values.bytes.data - tile.job.origin);
  tile.gather([&](u32 entry) {
    const Range range = tile.source.string(entry);
    const uint4 text = tile.words.load128(range.start);
    if (range.size > 12) return make_uint4(range.size, text.x, buffer, range.start + shift);
    const auto kept = [&](i32 skipped) { return low_bits(8 * max((i32)range.size - skipped, 0)); };
    return make_uint4(range.size, text.x & kept(0), text.y & kept(4), text.z & kept(8));
  });
}

// Each lane writes the bits of its own row.
DEVICE void write_booleans(Tile& tile, Marks slots, Marks values) {
  Source& source = tile.source;
  u32 bits = 0, value = values.before;
  for (u32 left = values.mask; left; left &= left - 1, value++) {
    u32 bit;
    if (source.indexed && source.values.stride) {
      bit = source.expanded(value);
    } else {
      const u32 entry = source.entry(value);
      bit = source.values.bytes[entry / 8] >> entry % 8;
    }
    bits |= bit & 1 ? left & -left : 0;
  }
  store_bits(tile.job.output.as<u32>(), tile.job.first_slot + slots.before, compress_bits(bits, slots.mask),
             __popc(slots.mask));
}

// Finds the warp's tile, and has `write(tile, slots, values)` fill its slots.
template <class Write>
DEVICE void with_tile(const Batch<ValuesJob>& batch, Write write) {
  __shared__ uint4 shared_rows[TILE_THREADS];
  const auto work = warp_tile(batch);
  if (!work || !check_values(batch, work.job->page, work.tile)) return;
  const ValuesJob job = *work.job;
  const Page& page = batch.pages[job.page];
  const LevelTile levels(page, work.tile);
  const Marks slots = levels.slots(page.max_repetition), values = levels.values();
  const Source source(batch.pages, page);
  Tile tile = {job,
               SlotRows(shared_rows, slots, values),
               rows_in_tile(page, work.tile),
               first_value(page, work.tile),
               source,
               Words(source.values.bytes)};
  write(tile, slots, values);
  if (tile.source.bad_index) fail(batch, job.page, Fault::DictionaryIndex);
}

// The conversions that need few registers.
KERNEL(TILE_THREADS) write_values(const Batch<ValuesJob> batch) {
  with_tile(batch, [&](Tile& tile, Marks slots, Marks values) {
    const ValuesJob& job = tile.job;
    if (job.conversion == Conversion::Copy && !copy_values(tile)) {
      job.width % 4 == 0 ? copy_units<u32>(tile) : copy_units<u8>(tile);
    }
    if (job.conversion == Conversion::Boolean) write_booleans(tile, slots, values);
    if (job.conversion == Conversion::Code) tile.gather([&](u32 entry) { return (u32)job.parameter + entry; });
    if (job.conversion == Conversion::View) write_views(tile);
  });
}

// Decimals and INT96.
KERNEL(TILE_THREADS) convert_values(const Batch<ValuesJob> batch) {
  with_tile(batch, [&](Tile& tile, Marks, Marks) {
    convert_tile(tile, [&](Fault fault) { fail(batch, tile.job.page, fault); });
  });
}
