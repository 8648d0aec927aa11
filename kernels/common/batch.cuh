// Maps warps and blocks to the jobs of a batch, and reports faults.
//
// Every kernel starts by asking for its work, and gets none once the error word is set.
// So a kernel may rely on all that earlier kernels of its stream have checked.
#pragma once
#include "common/collectives.cuh"

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

template <class Job>
struct Work {
  const Job* job;
  u32 tile;  // within the job

  DEVICE explicit operator bool() const { return job != nullptr; }
};

template <class Job>
DEVICE bool has_failed(const Batch<Job>& batch) {
  return *(volatile u64*)&batch.status[0] != 0;
}

template <class Job>
DEVICE void fail(const Batch<Job>& batch, u32 page, Fault fault) {
  atomicCAS(&batch.status[0], 0ull, (u64)(page + 1) << 32 | (u32)fault);
}

template <class Job>
DEVICE Work<Job> find_tile(const Batch<Job>& batch, u32 tile) {
  const u32 job = warp_search(batch.jobs.size, [&](u32 index) { return batch.first_tiles[index] <= tile; });
  return {&batch.jobs[job], tile - batch.first_tiles[job]};
}

// The work of this warp, in a kernel of TILE_THREADS threads that gives each warp a tile.
template <class Job>
DEVICE Work<Job> warp_tile(const Batch<Job>& batch) {
  const u32 tile = blockIdx.x * (TILE_THREADS / 32) + warp_id();
  const bool idle = (tile >= batch.first_tiles[batch.jobs.size]) | has_failed(batch);
  const Work<Job> work = find_tile(batch, tile);
  return __any_sync(ALL_LANES, idle) ? Work<Job>{nullptr, 0} : work;
}

// The work of this block, in a kernel that gives each block a tile.
template <class Job>
DEVICE Work<Job> block_tile(const Batch<Job>& batch) {
  return __syncthreads_or(has_failed(batch)) ? Work<Job>{nullptr, 0} : find_tile(batch, blockIdx.x);
}

// The job of this block, in a kernel whose jobs have one tile each.
template <class Job>
DEVICE const Job* block_job(const Batch<Job>& batch) {
  return __syncthreads_or(has_failed(batch)) ? nullptr : &batch.jobs[blockIdx.x];
}

DEVICE u32 tiles_of(u32 num_values) { return (num_values + TILE_VALUES - 1) / TILE_VALUES; }
