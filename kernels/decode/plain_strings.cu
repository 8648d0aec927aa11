// Finds where each PLAIN byte array starts, by following the chain of length prefixes.
//
// One block indexes a small page. A large one is cut into sections: `measure_strings` guesses each section's
// first prefix, and `link_strings` follows the true chain through them, measuring again where a guess was wrong.
#include "common/batch.cuh"
#include "common/chain.cuh"

using StringChain = Chain<STRING_THREADS>;

struct Prefixes {
  Words words;

  DEVICE Item operator()(u32 position) const {
    const u32 length = words.load32(position), left = words.size - position;
    return {left >= 4 && length <= left - 4 ? length + 4 : 0, 1};
  }

  DEVICE u32 section_end(u32 section) const { return min((section + 1) * SECTION_BYTES, words.size); }

  DEVICE Section measure(StringChain& chain, u32 entry, u32 section) const {
    const ChainEnd end = chain.walk(entry, section_end(section), NONE, *this, [](u32, Item, u64) {});
    return {entry, end.position, (u32)end.count, NONE};
  }

  // The nearest landing at or after `start` of a jump from the bytes before it, from which the chain goes on.
  DEVICE u32 guess_entry(u32 start) const {
    constexpr u32 RUN_IN = 4096, PROOF_HOPS = 4;
    u32 nearest = NONE;
    for (u32 position = start - RUN_IN + threadIdx.x; position < start; position += STRING_THREADS) {
      const u32 landing = position + (*this)(position).size;
      if (landing < start || landing >= nearest) continue;
      u32 size = 1;
      for (u32 hop = 0, at = landing; hop < PROOF_HOPS && size && at < words.size; hop++) at += size = (*this)(at).size;
      if (size) nearest = landing;
    }
    return nearest;
  }
};

// Grid: a block for each section.
KERNEL(STRING_THREADS) measure_strings(const Batch<IndexStringsJob> batch) {
  __shared__ StringChain chain;
  __shared__ u32 entry;
  const auto work = block_tile(batch);
  if (!work) return;
  const Prefixes prefixes = {Words(batch.pages[work.job->page].values.bytes)};
  const u32 start = work.tile * SECTION_BYTES;
  if (threadIdx.x == 0) entry = start ? NONE : 0;
  __syncthreads();
  if (start && start < prefixes.words.size) {
    const u32 guess = warp_min(prefixes.guess_entry(start));
    if (lane_id() == 0) atomicMin(&entry, guess);
  }
  __syncthreads();
  const Section section = prefixes.measure(chain, entry, work.tile);
  if (threadIdx.x == 0) work.job->sections[work.tile] = section;
}

// Grid: a block for each large page. Sections that the chain jumps over keep `before == NONE`.
KERNEL(STRING_THREADS) link_strings(const Batch<IndexStringsJob> batch) {
  __shared__ StringChain chain;
  __shared__ Section staged[STRING_THREADS];
  const IndexStringsJob* job = block_job(batch);
  if (!job) return;
  Page& page = batch.pages[job->page];
  const Prefixes prefixes = {Words(page.values.bytes)};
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
    if (section.entry != position) section = prefixes.measure(chain, position, index);
    section.before = count;
    if (threadIdx.x == 0) sections[index] = section;
    count += section.count;
    position = section.exit;
    if (position < prefixes.section_end(index)) break;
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
  const Prefixes prefixes = {Words(page.values.bytes)};
  const Span<u32> starts = page.values.starts;
  const u32 wanted = page.num_levels;
  const bool whole = work.job->sections.size == 0;
  const Section section = whole ? Section{} : work.job->sections[work.tile];
  if (work.tile == 0 && threadIdx.x == 0) starts[0] = 0;
  if (section.before == NONE) return;

  const auto store = [&](u32 position, Item item, u64 before) {
    if (section.before + before < wanted) starts[section.before + before + 1] = position + item.size;
  };
  const u32 end = whole ? prefixes.words.size : prefixes.section_end(work.tile);
  const u64 found = chain.walk(section.entry, end, wanted - section.before, prefixes, store).count;
  if (whole && threadIdx.x == 0) page.values.available = min(found, (u64)wanted);
}
