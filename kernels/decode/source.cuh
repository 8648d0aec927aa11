// Finds the bytes of a page's values, in the page itself or in its dictionary.
#pragma once
#include "decode/conversions.cuh"
#include "decode/levels.cuh"

struct Source {
  Values values;
  Span<u32> index_words;
  u32 index_bytes, index_mask;
  bool indexed, bad_index;

  DEVICE Source(Span<Page> pages, const Page& page)
      : values(page.values.dictionary == NONE ? page.values : pages[page.values.dictionary].values),
        index_words(page.indices.expanded.as<u32>()),
        index_bytes(page.indices.item_bytes),
        index_mask(low_bits(index_bytes ? index_bytes * 8 : 32)),
        indexed(page.indices.framing != Framing::Absent),
        bad_index(false) {}

  DEVICE u32 expanded(u32 value) const {
    const u64 position = (u64)value * index_bytes;
    return index_words[position / 4] >> (u32)position % 4 * 8 & index_mask;
  }

  // Which of `values` a value of the page is. An index past the dictionary sets `bad_index` and gives 0.
  DEVICE u32 entry(u32 value) {
    if (!indexed) return value;
    const u32 index = expanded(value);
    bad_index |= index >= values.available;
    return index < values.available ? index : 0;
  }

  // The same for several values, whose loads are then in flight together.
  template <u32 COUNT>
  DEVICE void look_up(u32 (&numbers)[COUNT]) {
    if (!indexed) return;
    u32 highest = 0;
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      const u32 index = expanded(numbers[i]);
      highest = max(highest, index), numbers[i] = min(index, values.available - 1);
    }
    bad_index |= highest >= values.available;
  }

  DEVICE Range string(u32 entry) const {
    const u32 start = values.starts[entry] + values.gap;
    return {start, values.starts[entry + 1] - start};
  }
};

// A tile's first value, or NONE. A null slot loads that one in place of its own, since a branch would serialise the
// loads.
DEVICE u32 first_value(const Page& page, u32 tile) {
  const u32 first = values_before(page, tile);
  return first < values_before(page, tile + 1) ? first : NONE;
}

// Whether the page holds all that a tile's levels ask for. Reports the fault if not.
template <class Job>
DEVICE bool check_values(const Batch<Job>& batch, u32 index, u32 tile) {
  const Page& page = batch.pages[index];
  const u32 needed = values_before(page, tile + 1), dictionary = page.values.dictionary;
  if (needed > (page.indices.framing == Framing::Absent ? page.values.available : page.indices.available)) {
    fail(batch, index, Fault::TooFewValues);
    return false;
  }
  if (needed && dictionary != NONE && batch.pages[dictionary].values.available == 0) {
    fail(batch, index, Fault::DictionaryIndex);
    return false;
  }
  return true;
}
