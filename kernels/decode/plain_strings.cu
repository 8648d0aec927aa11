// Finds where each PLAIN byte array starts, by following the chain of length prefixes.
//
// One block indexes a small page. A large one is cut into sections: `measure_strings` guesses each section's
// first prefix, and `link_strings` follows the true chain through them, measuring again where a guess was wrong.
#include "common/batch.cuh"
#include "decode/prefixes.cuh"

using StringChain = Chain<STRING_THREADS>;

DEVICE u32 section_end(const Prefixes& prefixes, u32 section) {
  return min((section + 1) * SECTION_BYTES, prefixes.words.size);
}

DEVICE Section measure(const Prefixes& prefixes, StringChain& chain, u32 entry, u32 section) {
  const ChainEnd end = prefixes.walk(chain, entry, section_end(prefixes, section), NONE, [](u32, Item, u64) {});
  return {entry, end.position, (u32)end.count, NONE};
}

// The nearest landing in [start, start + reach) of a jump from the `run_in` bytes before it, from which the chain goes
// on. The whole block looks, and leaves it in `entry`.
DEVICE void guess_entry(const Prefixes& prefixes, u32 start, u32 run_in, u32 reach, u32& entry) {
  constexpr u32 PROOF_HOPS = 4;
  u32 nearest = NONE;
  for (u32 position = start - run_in + threadIdx.x; position < start; position += STRING_THREADS) {
    const u32 landing = position + prefixes(position).size;
    if (landing < start || landing >= nearest || landing - start >= reach) continue;
    u32 size = 1;
    for (u32 hop = 0, at = landing; hop < PROOF_HOPS && size && at < prefixes.words.size; hop++) {
      at += size = prefixes(at).size;
    }
    if (size) nearest = landing;
  }
  nearest = warp_min(nearest);
  if (lane_id() == 0) atomicMin(&entry, nearest);
  __syncthreads();
}

// Grid: a block for each section.
KERNEL(STRING_THREADS) measure_strings(const Batch<IndexStringsJob> batch) {
  __shared__ StringChain chain;
  __shared__ u32 entry;
  const auto work = block_tile(batch);
  if (!work) return;
  const Prefixes prefixes(batch.pages[work.job->page].values.bytes);
  const u32 start = work.tile * SECTION_BYTES;
  if (threadIdx.x == 0) entry = start ? NONE : 0;
  __syncthreads();
  if (start && start < prefixes.words.size) {
    constexpr u32 SHORT_STRING = STRING_THREADS, LONG_STRING = 4096;
    guess_entry(prefixes, start, SHORT_STRING, SHORT_STRING, entry);
    if (__syncthreads_or(entry == NONE)) guess_entry(prefixes, start, LONG_STRING, NONE, entry);
  }
  const Section section = measure(prefixes, chain, entry, work.tile);
  if (threadIdx.x == 0) work.job->sections[work.tile] = section;
}

// Grid: a block for each large page. Sections that the chain jumps over keep `before == NONE`.
KERNEL(STRING_THREADS) link_strings(const Batch<IndexStringsJob> batch) {
  __shared__ StringChain chain;
  __shared__ Section staged[STRING_THREADS];
  const IndexStringsJob* job = block_job(batch);
  if (!job) return;
  Page& page = batch.pages[job->page];
  const Prefixes prefixes(page.values.bytes);
  const Span<Section> sections = job->sections;
  const u32 wanted = page.num_levels;
  u32 position = 0, count = 0, staged_end = 0;
  while (position < prefixes.words.size && count < wanted) {
    const u32 index = position / SECTION_BYTES;
    if (index >= staged_end) {
      __syncthreads();
      if (index + threadIdx.x < sections.size) staged[threadIdx.x] = sections[index + threadIdx.x];
      staged_end = index + STRING_THREADS;
      __syncthreads();
    }
    Section section = staged[index + STRING_THREADS - staged_end];
    if (section.entry != position) section = measure(prefixes, chain, position, index);
    section.before = count;
    if (threadIdx.x == 0) sections[index] = section;
    count += section.count;
    position = section.exit;
    if (position < section_end(prefixes, index)) break;
  }
  if (threadIdx.x == 0) page.values.available = min(count, wanted);
}

// Fills `values.starts`. Strings that are missing show where they are used.
// Grid: a block for each small page, or for each section of a large one.
KERNEL(STRING_THREADS) index_strings(const Batch<IndexStringsJob> batch) {
  __shared__ StringChain chain;
  const auto work = block_tile(batch);
  if (!work) return;
  Page& page = batch.pages[work.job->page];
  const Prefixes prefixes(page.values.bytes);
  const Span<u32> starts = page.values.starts;
  const u32 wanted = page.num_levels;
  const bool whole = work.job->sections.size == 0;
  const Section section = whole ? Section{} : work.job->sections[work.tile];
  if (work.tile == 0 && threadIdx.x == 0) starts[0] = 0;
  if (section.before == NONE) return;

  const auto store = [&](u32 position, Item item, u64 before) {
    if (section.before + before < wanted) starts[section.before + before + 1] = position + item.size;
  };
  const u32 end = whole ? prefixes.words.size : section_end(prefixes, work.tile);
  const u64 found = prefixes.walk(chain, section.entry, end, wanted - section.before, store).count;
  if (whole && threadIdx.x == 0) page.values.available = min(found, (u64)wanted);
}
