// Reads a flat page with one block, and keeps its levels and runs in shared memory.
//
// A flat page is short, and its only levels say which slots are null. Those become a bitmap with running counts, which
// gives a slot its value's number in one step. The runs of the dictionary indices get such a bitmap too, of their first
// values, which gives a value its run. So nothing is expanded, and the page crosses the GPU's memory once.
#pragma once
#include "common/batch.cuh"
#include "common/chain.cuh"
#include "common/copy.cuh"
#include "decode/runs.cuh"
// After `Span`, which it needs.
#include "abi/flat.h"

// The bounds keep the registers few enough for a full thousand threads on each multiprocessor.
#define FLAT_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1024 / threads)

constexpr u32 MOST_ROWS_IN_FLIGHT = 4;

// 32 bits of a bitmap, and a count that belongs to the first of them.
struct alignas(8) Row {
  u32 bits, before;
};

using Rows = Row[FLAT_PAGE_LEVELS / 32 + MOST_ROWS_IN_FLIGHT];

DEVICE u32 rows_of(u32 count) { return (count + 31) / 32; }

// A page whose levels have been cut off.
struct OpenPage {
  Bytes values;
  u32 num_values;  // NONE after a fault

  DEVICE explicit operator bool() const { return num_values != NONE; }
};

// Returns false if the levels are longer than the page.
DEVICE bool take_levels(const FlatPage& page, Runs& levels, Bytes& values) {
  levels.bytes = page.levels, levels.framing = page.level_framing, levels.bit_width = 1;
  values = page.body;
  return take_runs(levels, values, page.num_levels);
}

// Sets the bits of the slots that have a value, which start as zeros. Returns the fault in every thread, or 0.
template <u32 THREADS>
DEVICE Fault mark_values(const RunReader& reader, u32 num_levels, Chain<THREADS>& chain, Rows& slots) {
  bool is_too_high = false;
  const auto item_at = [&](u32 position) {
    const Run run = reader.at(position);
    return Item{run.size, run.count};
  };
  const auto mark = [&](u32 position, Item item, u64 before) {
    const u32 first = min(before, (u64)num_levels), end = min(before + item.count, (u64)num_levels);
    if (first == end) return;
    const Run run = reader.checked_at(position);
    const u32 level = run.packed ? 1 : reader.repeated_value(position, run);
    is_too_high |= level > 1;
#pragma unroll 1
    for (u32 from = first, to; level && from < end; from = to) {
      to = min((from | 31) + 1, end);
      const u32 bits = run.packed ? reader.words.load_bits(position + run.header_bytes, from - first) : NONE;
      atomicOr(&slots[from / 32].bits, (bits & low_bits(to - from)) << from % 32);
    }
  };
  if (chain.walk(0, reader.words.size, num_levels, item_at, mark).count < num_levels) return Fault::TooFewLevels;
  return __syncthreads_or(is_too_high) ? Fault::LevelRange : Fault{};
}

// Has each thread replace its share of the rows by `rewrite(row, sum before it)`, and returns the sum of `count(row)`.
// It ends with a barrier.
template <u32 THREADS, class T, class Count, class Rewrite>
DEVICE u64 scan_rows(T* rows, u32 num_rows, Chain<THREADS>& chain, Count count, Rewrite rewrite) {
  const u32 share = (num_rows + THREADS - 1) / THREADS, first = threadIdx.x * share, end = min(first + share, num_rows);
  u64 own = 0, total;
#pragma unroll 1
  for (u32 row = first; row < end; row++) own += count(rows[row]);
  u64 before = block_exclusive_sum(chain.warp_sums, own, total);
#pragma unroll 1
  for (u32 row = first; row < end; row++) {
    const T old = rows[row];
    rows[row] = rewrite(old, before);
    before += count(old);
  }
  __syncthreads();
  return total;
}

// Leaves in `slots` which of them have a value, and the values before each row. It ends with a barrier.
// Failure: levels that are longer than their page, fewer than its header says, or above 1.
template <u32 THREADS, class Job>
DEVICE OpenPage open_page(const Batch<Job>& batch, const FlatPage& page, Chain<THREADS>& chain, Rows& slots) {
  Runs levels;
  Bytes values;
  const auto refuse = [&](Fault fault) { return fail(batch, page.index, fault), OpenPage{values, NONE}; };
  if (!take_levels(page, levels, values)) return refuse(Fault::LevelLength);
  const RunReader reader(levels);
  const u32 count = page.num_levels, num_rows = rows_of(count);
  bool is_full = page.level_framing == Framing::Absent;
  if (!is_full) {
    const Run first = reader.at(0);
    is_full = first.size && !first.packed && first.count >= count && reader.repeated_value(0, first) == 1;
  }
#pragma unroll 1
  for (u32 row = threadIdx.x; row < num_rows + MOST_ROWS_IN_FLIGHT; row += THREADS) {
    const u32 before = min(row * 32, count);
    slots[row] = {is_full ? low_bits(count - before) : 0, before};
  }
  __syncthreads();
  if (is_full) return {values, count};
  if (const Fault fault = mark_values(reader, count, chain, slots); fault != Fault{}) return refuse(fault);
  const auto values_in = [](Row row) { return __popc(row.bits); };
  const auto counted = [](Row row, u64 before) { return Row{row.bits, (u32)before}; };
  return {values, (u32)scan_rows(slots, num_rows + 1, chain, values_in, counted)};
}

// Stores the first `count` bits of the rows at any position of a bitmap.
DEVICE void store_rows(Span<u32> bitmap, u64 position, const Rows& rows, u32 count) {
  const u32 skew = position % 32;
#pragma unroll 1
  for (u32 word = threadIdx.x; word < rows_of(skew + count); word += FLAT_THREADS) {
    const u32 from = max(word * 32, skew) - skew, to = min(word * 32 + 32 - skew, count);
    store_bits(bitmap, position + from, __funnelshift_r(rows[from / 32].bits, rows[from / 32 + 1].bits, from),
               to - from);
  }
}

DEVICE void write_validity(const FlatSlots& to, const Rows& slots, u32 num_levels, u32 num_values) {
  if (!to.validity.size) return;
  store_rows(to.validity, to.first, slots, num_levels);
  if (threadIdx.x == 0 && num_values < num_levels) atomicAdd(&to.null_count[0], (u64)(num_levels - num_values));
}
