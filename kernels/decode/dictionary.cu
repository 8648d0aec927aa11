// Merges the entries of all chunks of a dictionary column, keeping the order of first occurrence.
// Every kernel gives each tile of entries or codes a warp, and each of them a lane.
#include "common/batch.cuh"
#include "common/copy.cuh"

DEVICE Bytes entry_at(const UnifyJob& job, u32 entry) {
  return job.entry_bytes.slice(job.entry_offsets[entry], job.entry_offsets[entry + 1] - job.entry_offsets[entry]);
}

DEVICE u64 hash_bytes(Bytes text, u64 seed) {
  u64 hash = seed;  // FNV-1a
  for (u32 i = 0; i < text.size; i++) hash = (hash ^ text[i]) * 0x100000001b3;
  return hash ^ hash >> 32;
}

DEVICE bool equal_bytes(Bytes a, Bytes b) {
  bool equal = a.size == b.size;
  for (u32 i = 0; equal && i < a.size; i++) equal = a[i] == b[i];
  return equal;
}

// Calls `visit(job, index)` for the tile's indices below `count(job)`.
template <class Count, class Visit>
DEVICE void for_each_index(const Batch<UnifyJob>& batch, Count count, Visit visit) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const u64 first = (u64)work.tile * TILE_VALUES, end = min(first + TILE_VALUES, count(*work.job));
  for (u64 index = first + lane_id(); index < end; index += 32) visit(*work.job, index);
}

DEVICE u64 num_entries(const UnifyJob& job) { return job.firsts.size; }

// Leaves the least number of each set of equal entries in one cell, whatever the order of the inserts.
KERNEL(TILE_THREADS) hash_entries(const Batch<UnifyJob> batch) {
  for_each_index(batch, num_entries, [](const UnifyJob& job, u32 entry) {
    const Bytes text = entry_at(job, entry);
    const u64 mask = job.table.size - 1;
    u64 cell = hash_bytes(text, job.seed) & mask;
    for (;; cell = (cell + 1) & mask) {
      const u32 holder = atomicCAS(&job.table[cell], NONE, entry);
      if (holder == NONE) break;
      if (equal_bytes(text, entry_at(job, holder))) {
        if (entry < holder) atomicMin(&job.table[cell], entry);
        break;
      }
    }
    job.firsts[entry] = cell;
  });
}

// Marks the first occurrences, for the prefix sums that number and place them.
KERNEL(TILE_THREADS) mark_first_entries(const Batch<UnifyJob> batch) {
  for_each_index(batch, num_entries, [](const UnifyJob& job, u32 entry) {
    const u32 first = job.table[job.firsts[entry]];
    job.firsts[entry] = first;
    job.ranks[entry] = first == entry;
    job.byte_ends[entry] = first == entry ? entry_at(job, entry).size : 0;
  });
}

KERNEL(TILE_THREADS) write_dictionary(const Batch<UnifyJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const UnifyJob job = *work.job;
  const Offsets offsets = {job.offsets, job.offset_bytes};
  if (work.tile == 0 && lane_id() == 0) offsets.set(0, 0);
  const u32 end = min((u64)(work.tile + 1) * TILE_VALUES, num_entries(job));
  for (u32 entry = work.tile * TILE_VALUES + lane_id(); entry - lane_id() < end; entry += 32) {
    Bytes to = {}, from = {};
    if (entry < end && job.firsts[entry] == entry) {
      from = entry_at(job, entry);
      to = job.data.slice(job.byte_ends[entry] - from.size, from.size);
      offsets.set(job.ranks[entry], job.byte_ends[entry]);
    }
    copy_per_lane(to, from);
  }
}

KERNEL(TILE_THREADS) write_codes(const Batch<UnifyJob> batch) {
  const auto num_codes = [](const UnifyJob& job) { return job.entry_numbers.size; };
  for_each_index(batch, num_codes, [](const UnifyJob& job, u64 slot) {
    const u64 code = num_entries(job) ? job.ranks[job.firsts[job.entry_numbers[slot]]] - 1 : 0;
    if (job.code_bytes == 1) {
      job.codes[slot] = code;
    } else if (job.code_bytes == 2) {
      job.codes.as<u16>()[slot] = code;
    } else {
      Offsets{job.codes, job.code_bytes}.set(slot, code);
    }
  });
}
