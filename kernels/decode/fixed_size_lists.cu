// Turns a list into a fixed-size list, whose null rows have child slots too.
#include "common/batch.cuh"

// Grid:    a warp for each tile of rows.
// Failure: a row that is neither empty nor of the list's size. The error word holds the column, not a page.
KERNEL(TILE_THREADS) check_list_sizes(const Batch<SpreadJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const Offsets rows = {work.job->rows, work.job->row_offset_bytes};
  const u64 first = (u64)work.tile * TILE_VALUES, end = min(first + TILE_VALUES, rows.count() - 1);
  for (u64 row = first + lane_id(); row < end; row += 32) {
    const u64 size = rows[row + 1] - rows[row];
    if (size && size != work.job->list_size) fail(batch, work.job->column, Fault::ListSize);
  }
}

// Grid: a warp for each tile of the child's new slots, and a lane for each slot.
KERNEL(TILE_THREADS) spread_slots(const Batch<SpreadJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const SpreadJob job = *work.job;
  const Offsets rows = {job.rows, job.row_offset_bytes};
  const u64 num_rows = rows.count() - 1, first = (u64)work.tile * TILE_VALUES;
  const u64 end = min(first + TILE_VALUES, num_rows * job.list_size + job.holds_offsets);
  for (u64 slot = first + lane_id(); slot - lane_id() < end; slot += 32) {
    const u64 row = min(slot / job.list_size, num_rows);
    const bool stored = row < num_rows && rows[row + 1] > rows[row];
    const u64 source = rows[row] + (stored ? slot % job.list_size : 0);
    if (job.item_bytes == 0) {
      const u32 bits = __ballot_sync(ALL_LANES, stored && job.from[source / 8] >> source % 8 & 1);
      if (lane_id() == 0) job.to.as<u32>()[slot / 32] = bits;
    }
    for (u32 i = 0; slot < end && i < job.item_bytes; i++) {
      job.to[slot * job.item_bytes + i] = stored || job.holds_offsets ? job.from[source * job.item_bytes + i] : 0;
    }
  }
}
