// Walks the states of some zstd blocks, and decodes the literals of others. A walk is long and leaves the GPU
// nearly idle, so in one launch the literals cost no time.
// Grid: a block for each job.
#include "decompress/zstd_literals.cuh"
#include "decompress/zstd_walk.cuh"

KERNEL(128) zstd_entropy(const Batch<ZstdEntropyJob> batch) {
  __shared__ union {
    WalkMemory walk;
    LiteralMemory literals;
  } memory;
  const ZstdEntropyJob* job = block_job(batch);
  if (!job) return;
  if (job->num_walked) return walk_states(*job, memory.walk);
  const ZstdJob only = member(*job, 0);
  if (!decode_literals(only, memory.literals)) fail(batch, block_of(only).page, Fault::Compression);
}
