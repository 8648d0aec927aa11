// Builds dictionaries. A cell of the hash table keeps the least position of its value, whatever the order of the
// inserts, and the entries are numbered by that position. So the result is the same in every run.
//
// Values are inserted in stages, one launch each, which stop once the dictionary is too large to be used. A bitmap
// follows the positions that the table holds, so an entry's number is a count of bits.
#include "encode/dense.cuh"

// Marks a cell in place of a position, for a value whose least position was not settled when it was inserted.
constexpr u32 IN_CELL = 1u << 31;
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
// then to smaller positions of that value. A position's bit flips when it enters a cell and when it leaves, in
// either order.
template <class ValueAt>
DEVICE void insert_tile(const NumberJob& job, u32 tile, ValueAt value_at) {
  const Span<u32> table = job.table, codes = job.codes;
  const Span<ValueRow> rows = job.rows;
  const u32 stage_first = job.first, first = stage_first + tile * INSERT_TILE_VALUES;
  const u32 end = min(job.end, first + INSERT_TILE_VALUES);
  const u64 most_bytes = job.most_bytes;
  u64 added_bytes = 0;
  for (u32 index = first + lane_id(); index - lane_id() < end; index += 32) {
    u32 found = NONE;
    bool is_repeat = false, has_entered = false;
    if (index < end) {
      const auto value = value_at(index);
      const u64 num_bytes = plain_bytes(job.values, index);
      if (num_bytes > most_bytes) {
        added_bytes += num_bytes, has_entered = true;
      } else if (!(is_repeat = lane_id() && are_equal(value, value_at(index - 1)))) {
        u32 cell = (hash_of(value) >> 32) * table.size >> 32, holder;
        for (;; cell = cell + 1 < table.size ? cell + 1 : 0) {
          if ((holder = table[cell]) == NONE) holder = atomicCAS(&table[cell], NONE, index);
          if (holder == NONE || are_equal(value, value_at(holder))) break;
        }
        if (holder == NONE) {
          added_bytes += num_bytes, has_entered = true;
        } else if (index < holder && index < (holder = atomicMin(&table[cell], index))) {
          atomicXor(&rows[holder / 32].repeats, 1u << holder % 32);
          has_entered = true;
        }
        found = holder < stage_first ? holder : IN_CELL | cell;
      }
    }
    const u32 entered = __ballot_sync(ALL_LANES, has_entered);
    if (lane_id() == 0 && entered) atomicXor(&rows[index / 32].repeats, entered);
    found = of_lane(found, top_bit(__ballot_sync(ALL_LANES, !is_repeat) & low_bits(lane_id() + 1)));
    if (index < end) codes[index] = found;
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

// Grid: a warp for each tile of a stage, and a lane for each row. The counts of a stage that added nothing stay 0.
KERNEL(TILE_THREADS) count_new_entries(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work || !work.job->stage_bytes[work.job->stage_bytes.size - 1]) return;
  const NumberJob& job = *work.job;
  const u32 first = job.first + work.tile * TILE_VALUES, bits = ~job.rows[first / 32 + lane_id()].repeats;
  u64 num_bytes = 0;
  for (u32 rest = __ballot_sync(ALL_LANES, bits && !job.values.width); rest; rest &= rest - 1) {
    const u32 row = __ffs(rest) - 1;
    if (of_lane(bits, row) >> lane_id() & 1) num_bytes += text_at(job.values, first + 32 * row + lane_id()).size;
  }
  const u32 count = warp_sum(__popc(bits));
  if (job.tile_bytes.size) num_bytes = warp_sum(num_bytes);
  if (lane_id() != 0) return;
  job.tile_entries[first / TILE_VALUES] = count;
  if (job.tile_bytes.size) job.tile_bytes[first / TILE_VALUES] = num_bytes;
}

// `bits` marks the new entries in the lane's row, of which the first has the code `before`.
template <class T>
DEVICE void collect_numbers(const NumberJob& job, u32 first, u32 bits, u32 before) {
  const Span<T> values = job.values.bytes.as<T>(), entries = job.entries.bytes.as<T>();
  for (u32 row = 0; row < 32; row += IN_FLIGHT) {
    T found[IN_FLIGHT] = {};
    u32 lanes[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      lanes[i] = of_lane(bits, row + i);
      if (lanes[i] >> lane_id() & 1) found[i] = values[first + 32 * (row + i) + lane_id()];
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const u32 code = of_lane(before, row + i) + __popc(lanes[i] & lanes_before());
      if (lanes[i] >> lane_id() & 1) entries[code] = found[i];
    }
  }
}

// Grid: a warp for each tile of the values that the dictionary covers.
KERNEL(TILE_THREADS) collect_entries(const Batch<NumberJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const NumberJob& job = *work.job;
  const u32 before_tile = job.tile_entries[work.tile], first = work.tile * TILE_VALUES;
  if (before_tile == job.tile_entries[work.tile + 1]) return;
  ValueRow& own = job.rows[first / 32 + lane_id()];
  const u32 bits = ~own.repeats, before = before_tile + warp_inclusive_sum<u32>(__popc(bits)) - __popc(bits);
  own.entries_before = before;

  const Dense values = job.values, entries = job.entries;
  if (values.width == 4) return collect_numbers<u32>(job, first, bits, before);
  if (values.width == 8) return collect_numbers<u64>(job, first, bits, before);
  u64 offset = values.width ? 0 : job.tile_bytes[work.tile];
  if (!values.width && first + lane_id() == 0) entries.offsets[0] = 0;
  for (u32 rest = __ballot_sync(ALL_LANES, bits != 0); rest; rest &= rest - 1) {
    const u32 row = __ffs(rest) - 1, lanes = of_lane(bits, row);
    const u32 code = of_lane(before, row) + __popc(lanes & lanes_before());
    const bool is_new = lanes >> lane_id() & 1;
    const Text text = is_new ? text_at(values, first + 32 * row + lane_id()) : Text{};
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
  const Span<ValueRow> rows = work.job->rows;
  const u32 end = min(work.job->end, (work.tile + 1) * TILE_VALUES);
  for (u32 first = work.tile * TILE_VALUES + lane_id(); first < end; first += 32 * IN_FLIGHT) {
    u32 found[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) found[i] = codes[first + 32 * i < end ? first + 32 * i : first];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (found[i] & IN_CELL) found[i] = table[found[i] - IN_CELL];
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      const uint2 words = rows.as<uint2>()[found[i] / 32];  // one load
      const ValueRow row = {words.x, words.y};
      found[i] = row.entries_before + __popc(~row.repeats & low_bits(found[i] % 32));
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (first + 32 * i < end) codes[first + 32 * i] = found[i];
    }
  }
}
