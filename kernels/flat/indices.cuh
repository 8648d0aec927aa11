// Looks up the dictionary indices of a flat page where they lie, for as many runs at a time as one round of a chain
// finds.
#pragma once
#include "flat/page.cuh"

struct IndexMemory {
  static constexpr u32 NOTES = Chain<FLAT_THREADS>::WINDOW;

  union {
    Chain<FLAT_THREADS> chain;
    // A note for each run of the round, by its number. Bit 0 is set for a bit-packed run. The other bits hold the
    // repeated index, or the bit position that value 0 would have, which may be negative.
    // The notes overwrite only the chain's tables, which it no longer needs when it visits the runs.
    u32 notes[NOTES];
  };
  // The bits mark the values that begin a run, except at the start of a row. The count is the run of that first value.
  Rows runs;

  static_assert(sizeof(notes) <= sizeof(JumpTables<FLAT_THREADS>), "the rest of the chain is in use");
};

struct Indices {
  IndexMemory& memory;
  Words words;
  u32 bit_width, mask, num_entries;
  u32 highest;  // that this thread has met

  // All lanes turn the numbers of some of this round's values into their indices.
  // An index that is out of range becomes that of the last entry.
  template <u32 COUNT>
  DEVICE void look_up(u32 (&values)[COUNT]) {
    u32 notes[COUNT], all_notes = 0;
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      const Row row = memory.runs[values[i] / 32];
      all_notes |= notes[i] = memory.notes[(row.before + __popc(row.bits << ~values[i] % 32)) % IndexMemory::NOTES];
    }
    if (__any_sync(ALL_LANES, all_notes % 2)) {
      u32 low[COUNT], high[COUNT];
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) {
        values[i] = notes[i] % 2 ? ((i32)notes[i] >> 1) + values[i] * bit_width : 0;
        low[i] = words[values[i] / 32], high[i] = words[values[i] / 32 + 1];
      }
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) {
        values[i] = notes[i] % 2 ? __funnelshift_r(low[i], high[i], values[i]) & mask : notes[i] / 2;
      }
    } else {
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) values[i] = notes[i] / 2;
    }
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) highest = max(highest, values[i]), values[i] = min(values[i], num_entries - 1);
  }
};

// Calls `use(indices, from, to)` for each round, which has the values [from, to). The last one, which a page of nulls
// has too, ends at NONE. Returns false after a fault.
// Failure: a bit width above 32, too few indices, or an index past the dictionary.
template <class Job, class Use>
DEVICE bool for_each_round(const Batch<Job>& batch, const FlatPage& page, OpenPage open, IndexMemory& memory, Use use) {
  const auto refuse = [&](Fault fault) { return fail(batch, page.index, fault), false; };
  Runs runs;
  runs.bytes = open.values, runs.framing = Framing::WidthPrefixed, runs.bit_width = 0;
  take_runs(runs, open.values, page.num_levels);
  if (runs.bit_width > 32) return refuse(Fault::BitWidth);
  const RunReader reader(runs);
  const u32 wanted = open.num_values;
#pragma unroll 1
  for (u32 row = threadIdx.x; row < rows_of(wanted); row += FLAT_THREADS) memory.runs[row].bits = 0;
  Indices indices = {memory, reader.words, runs.bit_width, low_bits(runs.bit_width), page.num_entries, 0};

  // An item counts its values and, above them, itself.
  constexpr u32 ONE_RUN = 1 << 26;
  static_assert(IndexMemory::NOTES * FLAT_PAGE_LEVELS < ONE_RUN, "a round's values must not count as runs");
  const auto item_at = [&](u32 position) {
    const Run run = reader.at(position);
    return Item{run.size, run.count ? ONE_RUN + min(run.count, wanted) : 0};
  };
  u32 from = 0, num_runs = 0;
  const auto note = [&](u32 position, Item item, u64 before) {
    const u32 first = from + (u32)before % ONE_RUN, end = min(first + item.count % ONE_RUN, wanted);
    if (first >= end) return;
    const u32 number = num_runs + before / ONE_RUN;
    const Run run = reader.checked_at(position);
    memory.notes[number % IndexMemory::NOTES] =
        run.packed ? 2 * (8 * (reader.words.skew + position + run.header_bytes) - first * runs.bit_width) + 1
                   : 2 * min(reader.repeated_value(position, run), page.num_entries);
    if (first % 32) atomicOr(&memory.runs[first / 32].bits, 1u << first % 32);
#pragma unroll 1
    for (u32 row = rows_of(first); row * 32 < end; row++) memory.runs[row].before = number;
  };

  for (u32 position = 0; from != NONE;) {
    const ChainEnd round = memory.chain.walk(position, runs.bytes.size, min(wanted, 1u), item_at, note);
    if (wanted && round.count == 0) return refuse(Fault::TooFewValues);
    if (wanted && page.num_entries == 0) return refuse(Fault::DictionaryIndex);
    const u32 to = from + (u32)round.count % ONE_RUN < wanted ? from + (u32)round.count % ONE_RUN : NONE;
    use(indices, from, to);
    if (__syncthreads_or(wanted && indices.highest >= page.num_entries)) return refuse(Fault::DictionaryIndex);
    position = round.position, from = to, num_runs += round.count / ONE_RUN;
  }
  return true;
}
