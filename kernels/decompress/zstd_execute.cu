// Writes the output of zstd pages from their literals and sequences, and checks their frames' checksums.
// Grid: a block for each page, which takes the page's zstd blocks in turn.
#include "common/xxh64.cuh"
#include "decompress/execute.cuh"
#include "decompress/zstd.cuh"

using Zstd = Executor<u32>;

// Executes a block's sequences into `frame` from `start` on.
DEVICE bool execute_sequences(Span<ZstdSequence> sequences, Repeats repeats, Bytes literals, Bytes frame, u32 start) {
  constexpr u32 PER_THREAD = 4;
  Zstd& shared = Zstd::of_block();
  const u32 count = sequences.size;
  for (u32 batch_start = 0, from = start; batch_start < count; batch_start += THREADS * PER_THREAD) {
    const u32 first = batch_start + threadIdx.x * PER_THREAD;
    ZstdSequence own[PER_THREAD + 1] = {};
    u32 elements = 0;
    if (first && first < count) own[0] = sequences[first - 1];
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) {
      if (first + i >= count) break;
      own[i + 1] = sequences[first + i];
      elements += 1 + (own[i + 1].literal_end > own[i].literal_end);
    }
    const u32 to = start + sequences[min(batch_start + THREADS * PER_THREAD, count) - 1].output_end;
    u64 total;
    u32 element = block_exclusive_sum(shared.warp_sums, elements, total);
    bool bad = false;
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) {
      if (first + i >= count) break;
      const u32 literal_start = start + own[i].output_end, literal_length = own[i + 1].literal_end - own[i].literal_end;
      const u32 offset = repeats.resolve(own[i + 1].offset);
      if (literal_length) shared.set_literal(element++, literal_start, own[i].literal_end);
      shared.set_match(element++, literal_start + literal_length, offset);
      bad |= offset - 1 >= literal_start + literal_length;
    }
    if (threadIdx.x == 0) shared.starts[total] = to;
    if (__syncthreads_or(bad)) return false;
    shared.execute(total, literals, frame, from, to);
    from = to;
  }
  return true;
}

DEVICE bool execute_page(const ZstdJob& job) {
  Bytes frame = job.output;  // from the current frame's start to the page's end
  Repeats repeats = {};
  u32 written = 0;
  for (u32 index = 0; index < job.num_blocks; index++) {
    const ZstdBlock& block = job.blocks[job.first_block + index];
    const u32 count = block.header.num_sequences, num_literals = block.header.num_literals;
    if (block.header.starts_frame) frame = frame.from(written), written = 0, repeats = {1, 4, 8};
    const Bytes literals = block.header.literal_kind == RAW_LITERALS
                               ? block.input.slice(block.header.literal_start, num_literals)
                               : block.literals.slice(0, num_literals);
    const u32 size = count ? block.sequences[count].output_end : num_literals;
    if (size > frame.size - written) return false;

    const ZstdSequence last = count ? block.sequences[count - 1] : ZstdSequence{};
    copy_together(frame.slice(written + last.output_end, size - last.output_end), literals.from(last.literal_end),
                  threadIdx.x, THREADS);
    if (count) {
      if (!execute_sequences(block.sequences.slice(0, count), repeats, literals, frame, written)) return false;
      repeats = repeats.then({block.repeat_offsets[0], block.repeat_offsets[1], block.repeat_offsets[2]});
    }
    written += size;

    if (const u32 position = block.header.checksum_at) {
      __syncthreads();
      const bool wrong = warp_id() == 0 && (u32)xxh64(frame.slice(0, written)) != Words(block.input).load32(position);
      if (__syncthreads_or(wrong)) return false;
    }
  }
  return written == frame.size;
}

DECOMPRESSOR zstd_execute(const Batch<ZstdJob> batch) {
  const ZstdJob* job = block_job(batch);
  if (job && !execute_page(*job)) fail(batch, block_of(*job).page, Fault::Compression);
}
