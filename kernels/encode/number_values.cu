// Builds dictionaries. A cell of the hash table keeps the least position of its value, whatever the order of the
// inserts, and the entries are numbered by that position. So the result is the same in every run.
//
// Values are inserted in stages, one launch each, which stop once the dictionary is too large to be used.
#include "encode/dense.cuh"

// Marks a cell that holds a code, and no longer a position.
constexpr u32 NUMBERED = 1u << 31;
// Loads that a lane starts before it uses the first.
constexpr u32 IN_FLIGHT = 8;

DEVICE u64 mix(u64 word) {
  word *= 0x9e3779b97f4a7c15;
  return (word ^ word >> 32) * 0xd6e8feb86659fd93;
}

DEVICE u64 hash_of(u64 number) { return mix(number); }

DEVICE u64 hash_of(Text text) {
  u64 hash = text.size;
  for (u32 position = 0; position < text.size; position += 8) hash = mix(hash ^ hash >> 29 ^ text.word(position));
  return mix(hash);
}

DEVICE bool are_equal(u64 a, u64 b) { return a == b; }

DEVICE bool are_equal(Text a, Text b) {
  if (a.size != b.size) return false;
  for (u32 position = 0; a.data != b.data && position < a.size; position += 8) {
    if (a.word(position) != b.word(position)) return false;
  }
  return true;
}

DEVICE u64 plain_bytes(const Dense& values, u32 index) {
  return values.width ? values.width : 4 + values.offsets[index + 1] - values.offsets[index];
}

// A plain load may see an older state of a cell. That is harmless: a cell only goes from empty to one value, and
// then to smaller positions of that value.
template <class ValueAt>
DEVICE void insert_tile(const NumberJob& job, u32 tile, ValueAt value_at) {
  const Span<u32> table = job.table, codes = job.codes;
  const u32 first = job.first + tile * INSERT_TILE_VALUES, end = min(job.end, first + INSERT_TILE_VALUES);
  const u64 most_bytes = job.most_bytes;
  u64 added_bytes = 0;
  for (u32 index = first + lane_id(); index - lane_id() < end; index += 32) {
    u32 cell = NONE;
    bool is_repeat = false;
    if (index < end) {
      const auto value = value_at(index);
      const u64 num_bytes = plain_bytes(job.values, index);
      if (num_bytes > most_bytes) {
        added_bytes += num_bytes;
      } else if (!(is_repeat = lane_id() && are_equal(value, value_at(index - 1)))) {
        for (cell = (hash_of(value) >> 32) * table.size >> 32;; cell = cell + 1 < table.size ? cell + 1 : 0) {
          u32 holder = table[cell];
          if (holder == NONE && (holder = atomicCAS(&table[cell], NONE, index)) == NONE) {
            added_bytes += num_bytes;
            break;
          }
          if (!are_equal(value, value_at(holder))) continue;
          if (index < holder) atomicMin(&table[cell], index);
          break;
        }
      }
    }
    cell = of_lane(cell, top_bit(__ballot_sync(ALL_LANES, !is_repeat) & low_bits(lane_id() + 1)));
    if (index < end) codes[index] = cell;
  }
  if (!__any_sync(ALL_LANES, added_bytes != 0)) return;
  added_bytes = warp_sum(added_bytes);
  if (lane_id() == 0) atomicAdd(&job.stage_bytes[job.stage_bytes.size - 1], added_bytes);
}

DEVICE bool stage_runs(const NumberJob& job) {
  u64 num_bytes = 0;
  for (u32 stage = lane_id(); stage + 1 < job.stage_bytes.size; stage += 32) num_bytes += job.stage_bytes[stage];
  return warp_sum(num_bytes) <= job.most_bytes;
}

// Grid: a warp for each INSERT_TILE_VALUES of a stage, and a lane for each value. Of equal neighbours, one probes.
KERNEL(TILE_THREADS) insert_values(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work || !stage_runs(*work.job)) return;
  const Dense values = work.job->values;
  if (values.width == 4) return insert_tile(*work.job, work.tile, [&](u32 i) { return values.bytes.as<u32>()[i]; });
  if (values.width == 8) return insert_tile(*work.job, work.tile, [&](u32 i) { return values.bytes.as<u64>()[i]; });
  insert_tile(*work.job, work.tile, [&](u32 i) { return text_at(values, i); });
}

// Bit s says whether value `first + 32 * s + lane` is the first of its kind. One without a cell is too large for any.
DEVICE u32 first_occurrences(const NumberJob& job, u32 first) {
  const Span<u32> table = job.table, codes = job.codes;
  const u32 end = job.end;
  u32 bits = 0;
  for (u32 start = 0; start < 32; start += IN_FLIGHT) {
    const auto index = [&](u32 i) { return first + 32 * (start + i) + lane_id(); };
    u32 cells[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) cells[i] = codes[min(index(i), end - 1)];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const u32 holder = table[cells[i] == NONE ? 0 : cells[i]];
      bits |= (u32)((index(i) < end) & ((cells[i] == NONE) | (holder == index(i)))) << (start + i);
    }
  }
  return bits;
}

// Grid: a warp for each tile of a stage. The counts of a stage that added nothing stay 0.
KERNEL(TILE_THREADS) count_new_entries(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work || !work.job->stage_bytes[work.job->stage_bytes.size - 1]) return;
  const NumberJob& job = *work.job;
  const u32 first = job.first + work.tile * TILE_VALUES, bits = first_occurrences(job, first);
  u64 num_bytes = 0;
  for (u32 rest = job.values.width ? 0 : bits; rest; rest &= rest - 1) {
    num_bytes += text_at(job.values, first + 32 * (__ffs(rest) - 1) + lane_id()).size;
  }
  const u32 count = warp_sum(__popc(bits));
  if (job.tile_bytes.size) num_bytes = warp_sum(num_bytes);
  if (lane_id() != 0) return;
  job.tile_entries[first / TILE_VALUES] = count;
  if (job.tile_bytes.size) job.tile_bytes[first / TILE_VALUES] = num_bytes;
}

template <class T>
DEVICE void collect_numbers(const NumberJob& job, u32 first, u32 bits, u32 next) {
  const Span<T> values = job.values.bytes.as<T>(), entries = job.entries.bytes.as<T>();
  const Span<u32> table = job.table, codes = job.codes;
  for (u32 start = 0; start < 32; start += IN_FLIGHT) {
    T found[IN_FLIGHT] = {};
    u32 cells[IN_FLIGHT] = {};
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const u32 index = first + 32 * (start + i) + lane_id();
      if (bits >> (start + i) & 1) found[i] = values[index], cells[i] = codes[index];
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const bool is_new = bits >> (start + i) & 1;
      const u32 lanes = __ballot_sync(ALL_LANES, is_new), code = next + __popc(lanes & lanes_before());
      if (is_new) table[cells[i]] = NUMBERED | code, entries[code] = found[i];
      next += __popc(lanes);
    }
  }
}

// Grid: a warp for each tile of the values that the dictionary covers.
// Other warps read a cell while it changes, but only compare it with their own positions, which it equals neither
// before nor after.
KERNEL(TILE_THREADS) collect_entries(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const NumberJob& job = *work.job;
  u32 next = job.tile_entries[work.tile];
  if (next == job.tile_entries[work.tile + 1]) return;
  const Dense values = job.values, entries = job.entries;
  const u32 first = work.tile * TILE_VALUES, bits = first_occurrences(job, first);
  u64 offset = values.width ? 0 : job.tile_bytes[work.tile];
  if (!values.width && first + lane_id() == 0) entries.offsets[0] = 0;
  if (values.width == 4) return collect_numbers<u32>(job, first, bits, next);
  if (values.width == 8) return collect_numbers<u64>(job, first, bits, next);
  for (u32 step = 0; step < 32; step++) {
    const bool is_new = bits >> step & 1;
    const u32 lanes = __ballot_sync(ALL_LANES, is_new), index = first + 32 * step + lane_id();
    if (!lanes) continue;
    const u32 code = next + __popc(lanes & lanes_before());
    next += __popc(lanes);
    const Text text = is_new ? text_at(values, index) : Text{};
    if (is_new) job.table[job.codes[index]] = NUMBERED | code;
    if (!values.width) {
      const u64 end = offset + warp_inclusive_sum((u64)text.size);
      if (is_new) entries.bytes.as<u64>()[code] = (u64)text.data, entries.offsets[code + 1] = end;
      offset = of_lane(end, 31);
    } else {
      for (u32 i = 0; i < text.size; i++) entries.bytes[(u64)code * text.size + i] = text.data[i];
    }
  }
}

// Grid: a warp for each tile of the values that the dictionary covers.
KERNEL(TILE_THREADS) look_up_codes(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const Span<u32> table = work.job->table, codes = work.job->codes;
  const u32 end = min(work.job->end, (work.tile + 1) * TILE_VALUES);
  for (u32 first = work.tile * TILE_VALUES + lane_id(); first < end; first += 32 * IN_FLIGHT) {
    u32 found[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) found[i] = table[codes[first + 32 * i < end ? first + 32 * i : first]];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (first + 32 * i < end) codes[first + 32 * i] = found[i] - NUMBERED;
    }
  }
}
