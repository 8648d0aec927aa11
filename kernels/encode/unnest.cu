// Goes one list deeper: `count_children`, a prefix sum, and `list_children`.
#include "encode/cursor.cuh"

// Grid: a warp for each COUNT_TILE_LISTS, and a lane for each list.
KERNEL(TILE_THREADS) count_children(const Batch<UnnestJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const UnnestJob job = *work.job;
  const Step list = job.descent.steps[job.descent.steps.size - 1];
  const Offsets offsets = {list.items, list.width}, sizes = {list.sizes, list.width};
  const u32 end = min(job.descent.count, (work.tile + 1ull) * COUNT_TILE_LISTS);
  for (u32 slot = work.tile * COUNT_TILE_LISTS + lane_id(); slot < end; slot += 32) {
    Cursor cursor = descend(job.descent, slot);
    u64 count = 0;
    if (!cursor.has_ended()) {
      const u64 at = cursor.position(), first = list.kind == StepKind::FixedList ? at * list.width : offsets[at];
      count = list.kind == StepKind::FixedList ? list.width
              : list.kind == StepKind::List    ? offsets[at + 1] - first
                                               : sizes[at];
      cursor.move_to(first);
    }
    count ? cursor.define(1) : cursor.end();
    job.heads[slot] = cursor.packed;
    job.ends[slot] = max(count, 1ull);
  }
}

// Grid: a warp for each tile of children. It marks where lists start, so a child finds its list by counting marks.
KERNEL(TILE_THREADS) list_children(const Batch<UnnestJob> batch) {
  __shared__ u32 shared[TILE_THREADS];
  const auto work = warp_tile(batch);
  if (!work) return;
  const UnnestJob job = *work.job;
  const u32 first = work.tile * TILE_VALUES, count = min(job.children.size - first, (u64)TILE_VALUES);
  const auto start_of = [&](u32 list) { return list ? job.ends[list - 1] : 0; };
  u32 list = warp_search(job.ends.size, [&](u32 list) { return start_of(list) <= first; });
  u32* marks = shared + 32 * warp_id();
  marks[lane_id()] = 0;
  __syncwarp();
  for (u32 next = list + lane_id(); next < job.ends.size && job.ends[next] < first + count; next += 32) {
    const u32 start = job.ends[next] - first;
    atomicOr(&marks[start / 32], 1u << start % 32);
  }
  __syncwarp();
#pragma unroll 4
  for (u32 child = lane_id(); child < count; child += 32) {
    const u32 word = marks[child / 32], own = list + __popc(word & low_bits(lane_id() + 1));
    const u64 distance = first + child - start_of(own);
    job.children[first + child] = Cursor{job.heads[own]}.sibling(distance, job.repetition_level).packed;
    list += __popc(word);
  }
}
