// Takes strings and lists. Between the first two kernels, `prefix_sum_tiles` sums the tiles and the host sizes the
// output.
#include "compute/access.cuh"

// Grid: a warp for each tile of output rows, 32 at a time.
KERNEL(TILE_THREADS) find_extents(const Batch<ExtentsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const ExtentsJob job = *work.job;
  const u64 first = (u64)work.tile * TILE_VALUES, end = min(first + TILE_VALUES, job.starts.size);
  u64 total = 0, longest = 0;
  for (u64 row = first + lane_id(); row - lane_id() < end; row += 32) {
    const u64 source = row < end ? source_item(job.rows, job.validity, row) : NO_ROW;
    const Extent extent = source == NO_ROW ? Extent{0, 0} : extent_at(job.extents, source);
    const u64 through_own = total + warp_inclusive_sum(extent.size);
    if (row < end) {
      job.starts[row] = extent.start;
      job.ends[row] = through_own;
    }
    total = __shfl_sync(ALL_LANES, through_own, 31);
    longest = max(longest, extent.size);
  }
  if (lane_id() == 0) {
    job.tile_sums[work.tile] = total;
    atomicAdd(&batch.status[job.word], total);
  }
  raise_word(batch, job.word + 1, longest);
}

// Grid: a warp for each tile of offsets, of which there is one more than rows.
KERNEL(TILE_THREADS) place_extents(const Batch<PlaceExtentsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const PlaceExtentsJob job = *work.job;
  for_tile(work.tile, job.ends.size + 1, [&](u64 row) {
    const u64 in_tile = row % TILE_VALUES ? job.ends[row - 1] : 0;
    store_integer(job.offsets, row, job.width, job.tile_sums[work.tile] + in_tile);
    if (job.sizes.size && row < job.ends.size) store_integer(job.sizes, row, job.width, job.ends[row] - in_tile);
  });
}

// The last row from `row` on that starts at or before an item.
DEVICE u64 row_of_item(Offsets offsets, u64 row, u64 item) {
  u64 count = offsets.count() - 1 - row;
  while (count > 1u << 31) {
    const u64 half = count / 2;
    const bool is_later = offsets[row + half] <= item;
    row += is_later ? half : 0;
    count = is_later ? count - half : half;
  }
  return row + warp_search(count, [&](u32 ahead) { return offsets[row + ahead] <= item; });
}

// Grid: a warp for each EXTENT_UNITS of the output. Its lanes take 32 rows at a time, and share the long ones.
KERNEL(TILE_THREADS) copy_extents(const Batch<CopyExtentsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const CopyExtentsJob job = *work.job;
  const Offsets offsets = {job.offsets, (u32)job.width};
  const bool lists_indices = job.item_bytes == 0;
  const u64 scale = lists_indices ? 8 : job.item_bytes, tile_bytes = EXTENT_UNITS * job.unit_bytes;
  const u64 tile_start = work.tile * tile_bytes, tile_end = min(tile_start + tile_bytes, job.to.size);
  u64 first_row = row_of_item(offsets, 0, tile_start / scale);
  for (u64 done = tile_start; done < tile_end;) {
    const u64 row = min(first_row + lane_id(), job.starts.size), start = offsets[row] * scale;
    const u64 end = min(offsets[min(row + 1, job.starts.size)] * scale, tile_end), to = max(start, tile_start);
    const u32 size = end > to ? end - to : 0;
    const u64 from = size ? job.starts[row] * scale + to - start : 0;
    const bool is_long = size > 64;
    if (!is_long && lists_indices) {
      for (u32 i = 0; i < size / 8; i++) job.to.as<u64>()[to / 8 + i] = from / 8 + i;
    } else if (!is_long) {
      const Bytes own = job.from.slice(from, size);
      for (u32 i = 0; i < size; i++) job.to[to + i] = own[i];
    }
    for (u32 lanes = __ballot_sync(ALL_LANES, is_long); lanes; lanes &= lanes - 1) {
      const auto of_owner = [lanes](u64 value) { return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1); };
      const Bytes shared = job.to.slice(of_owner(to), of_owner(size));
      const u64 source = of_owner(from);
      if (lists_indices) {
        for (u32 i = lane_id(); i < shared.size / 8; i += 32) shared.as<u64>()[i] = source / 8 + i;
      } else {
        copy_unpadded(shared, job.from.slice(source, shared.size));
      }
    }
    // A search skips any number of empty rows.
    const u64 reached = __shfl_sync(ALL_LANES, end, 31);
    first_row = reached > done ? first_row + 32 : row_of_item(offsets, first_row, done / scale);
    done = reached;
  }
}

// Grid: a warp for each tile of strings, and a lane for each.
KERNEL(TILE_THREADS) make_views(const Batch<MakeViewsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const MakeViewsJob job = *work.job;
  for_tile(work.tile, job.views.size / 4, [&](u64 row) {
    const u64 start = job.offsets[row];
    const u32 size = job.offsets[row + 1] - start;
    const auto word = [&](u32 first) {
      u32 bytes = 0;
      for (u32 i = first; i < min(size, first + 4); i++) bytes |= (u32)job.data[start + i] << i % 4 * 8;
      return bytes;
    };
    job.views.as<uint4>()[row] = size <= INLINE_VIEW_BYTES ? make_uint4(size, word(0), word(4), word(8))
                                                           : make_uint4(size, word(0), start >> VIEW_BUFFER_BITS,
                                                                        start & low_bits(VIEW_BUFFER_BITS));
  });
}
