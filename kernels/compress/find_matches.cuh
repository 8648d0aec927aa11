// Finds the matches of a page, for any of the three codecs.
// Grid: a block for each fragment, and in it a warp for each piece.
//
// The block first fills one table with the first place of each hash in the fragment. Each warp then walks its piece in
// windows of 32 positions, one for each lane, and keeps a small table of its own with the latest places. A lane takes
// its candidate from either, and the warp picks among them greedily. Both tables are filled by atomic minima or maxima,
// so the result does not depend on the order of the threads.
#pragma once
#include "compress/matches.cuh"

constexpr u32 FAR_BITS = 13, NEAR_BITS = 9;
// A table's entry is a position, and below it more bits of the hash, which spare most reads of false candidates.
constexpr u32 CHECK_BITS = 13;
constexpr u32 HISTORY_STRIDE = 61;
constexpr u32 LANE_MATCH_BYTES = 16;  // that a lane compares by itself
constexpr u32 WARM_UP_BYTES = 256;    // before a piece, which its warp enters in its table

template <u32 BITS>
struct Slot {
  u32 index, check;

  DEVICE explicit Slot(u32 hash) : index(hash >> (32 - BITS)), check(hash >> 6 & low_bits(CHECK_BITS)) {}

  DEVICE u32 entry(u32 position) const { return position << CHECK_BITS | check; }

  // The entry's position, or a very large one if it is another hash's.
  DEVICE u32 position_in(u32 entry) const { return __funnelshift_r(entry ^ check, entry ^ check, CHECK_BITS); }
};

DEVICE u32 equal_low_bytes(u32 difference) { return __clz(__brev(difference)) / 8; }

DEVICE u32 equal_low_bytes(uint4 a, uint4 b) {
  const u32 x = a.x ^ b.x, y = a.y ^ b.y, z = a.z ^ b.z, w = a.w ^ b.w;
  return (x ? 0 : y ? 4 : z ? 8 : 12) + equal_low_bytes(x ? x : y ? y : z ? z : w);
}

// `Rules` has the codec's limits:
//   HASHED_BYTES    4 to 8: the shortest match that the tables give
//   HISTORY_BYTES   how far before its fragment a match may refer
//   REPEATS_OFFSETS whether the offset of the match before is cheaper than others
//   END_LITERALS    bytes at the page's end that no match covers
//   END_NO_START    bytes at the page's end in which no match starts; at least those that are hashed, less one
template <class Rules>
struct MatchFinder {
  Words words;  // from the first byte that matches may refer to, where all positions here count from
  u32 *far, *near;

  DEVICE static u32 hash_of(u32 low, u32 high) {
    return low * 0x9e3779b1u + (high & (u32)((1ull << 8 * (Rules::HASHED_BYTES - 4)) - 1)) * 0x85ebca6bu;
  }

  DEVICE u32 hash_at(u32 position) const { return hash_of(words.load32(position), words.load32(position + 4)); }

  // The block enters the positions in [start, stop), and a sample of those before.
  DEVICE void enter_far(u32 start, u32 stop) const {
    for (u32 position = threadIdx.x * HISTORY_STRIDE; position < min(start, stop);
         position += FRAGMENT_THREADS * HISTORY_STRIDE) {
      const Slot<FAR_BITS> slot(hash_at(position));
      atomicMin(&far[slot.index], slot.entry(position));
    }
#pragma unroll 2
    for (u32 first = start + threadIdx.x * 16; first < stop; first += FRAGMENT_THREADS * 16) {
      const uint4 low = words.load128(first);
      const u32 bytes[6] = {low.x, low.y, low.z, low.w, words.load32(first + 16), words.load32(first + 20)};
      const auto at = [&](u32 i) { return __funnelshift_r(bytes[i / 4], bytes[i / 4 + 1], i * 8); };
#pragma unroll
      for (u32 i = 0; i < 16; i++) {
        const Slot<FAR_BITS> slot(hash_of(at(i), at(i + 4)));
        if (first + i < stop) atomicMin(&far[slot.index], slot.entry(first + i));
      }
    }
  }

  // Enters a window, and returns each lane's candidate, which is valid if it is below the lane's position.
  DEVICE u32 enter_near(u32 position, u32 hash, bool is_hashed) const {
    const Slot<NEAR_BITS> slot(hash);
    const u32 older = slot.position_in(near[slot.index]) ^ 31;
    __syncwarp();
    // A window's first lane wins, so that the others find it.
    if (is_hashed) atomicMax(&near[slot.index], slot.entry(position ^ 31));
    __syncwarp();
    const u32 newer = slot.position_in(near[slot.index]) ^ 31;
    return older < position ? older : newer;
  }

  // The warp lengthens a match at both ends, within [floor, limit).
  DEVICE Match extend(Match match, u32 floor, u32 limit) const {
    u32 start = match.start, end = match.end();
    const auto difference_at = [&](u32 at) { return words.load32(at) ^ words.load32(at - match.offset); };
    for (u32 gain = 128; gain == 128 && end < limit; end += gain) {
      const u32 at = end + 4 * lane_id(), equal = at < limit ? equal_low_bytes(difference_at(at)) : 0;
      const u32 lane = __ffs(__ballot_sync(ALL_LANES, equal < 4) | 1u << 31) - 1;
      gain = 4 * lane + __shfl_sync(ALL_LANES, equal, lane);
    }
    floor = max(floor, match.offset);
    for (u32 gain = 32; gain == 32 && start > floor; start -= gain) {
      const bool differs = lane_id() >= start - floor || difference_at(start - 1 - lane_id()) & 255;
      gain = __clz(__brev(__ballot_sync(ALL_LANES, differs)));
    }
    return {start, min(end, limit) - start, match.offset};
  }

  // Calls `keep(index, match)` for matches that start in [start, stop) and end by `limit`, and returns their number.
  template <class Keep>
  DEVICE u32 walk(u32 start, u32 stop, u32 limit, u32 repeat, Keep keep) const {
    const u32 lane = lane_id();
    for (u32 position = start - min(start, WARM_UP_BYTES) + lane; position < start; position += 32) {
      const Slot<NEAR_BITS> slot(hash_at(position));
      atomicMax(&near[slot.index], slot.entry(position ^ 31));
    }
    __syncwarp();

    u32 count = 0, covered = start, misses = 0;
    uint4 ahead = words.load128(start + lane);
    for (u32 window = start; window < stop;) {
      // Where nothing matches, ever more windows are passed over.
      u32 next = window + 32 * (1 + misses / 8);
      const uint4 own = ahead;
      ahead = words.load128(next + lane);
      const u32 position = window + lane, hash = hash_of(own.x, own.y);
      const Slot<FAR_BITS> slot(hash);
      const u32 first_seen = slot.position_in(far[slot.index]), last_seen = enter_near(position, hash, position < stop);
      const u32 source = last_seen < position ? last_seen : first_seen;

      Match match = {position, 0, position - source};
      u32 behind = 0;
      if (source < position && position >= covered && position < stop) {
        match.length = min(equal_low_bytes(own, words.load128(source)), limit - position);
        if (source >= 4) behind = __clz(words.load32(position - 4) ^ words.load32(source - 4)) / 8;
      }
      if (Rules::REPEATS_OFFSETS && position >= max(covered, repeat) && position < stop) {
        const u32 length = min(equal_low_bytes(own, words.load128(position - repeat)), limit - position);
        if (length >= MIN_MATCH_BYTES && length + 2 >= match.length) match = {position, length, repeat}, behind = 0;
      }
      u32 found = __ballot_sync(ALL_LANES, match.length >= MIN_MATCH_BYTES);
      misses = found ? 0 : misses + 1;
      if (found) {
        const u32 next_length = __shfl_down_sync(ALL_LANES, match.length, 1);
        found &= __ballot_sync(ALL_LANES, next_length <= match.length);
        u32 chosen = 0, floor = 0;
        for (; found; found &= ~low_bits(covered - window)) {
          const u32 owner = __ffs(found) - 1;
          Match taken = {window + owner, __shfl_sync(ALL_LANES, match.length, owner), 0};
          if (taken.length == LANE_MATCH_BYTES) {
            taken.offset = __shfl_sync(ALL_LANES, match.offset, owner);
            taken = extend(taken, covered, limit);
            if (lane == owner) match = taken, behind = 0;
          }
          if (lane == owner) floor = covered;
          chosen |= 1u << owner;
          covered = taken.end();
        }
        if (chosen >> lane & 1) {
          behind = min(behind, match.start - floor);
          keep(count + __popc(chosen & low_bits(lane)),
               Match{match.start - behind, match.length + behind, match.offset});
        }
        count += __popc(chosen);
        if (Rules::REPEATS_OFFSETS) repeat = __shfl_sync(ALL_LANES, match.offset, top_bit(chosen));
        const u32 resume = max(window + 32, covered & ~31u);
        if (resume != next) next = resume, ahead = words.load128(next + lane);
      }
      window = next;
    }
    return count;
  }
};

template <class Rules>
DEVICE void find_matches(const Batch<CompressJob>& batch) {
  __shared__ uint4 far[(1 << FAR_BITS) / 4], near[FRAGMENT_PIECES][(1 << NEAR_BITS) / 4];
  for (u32 i = threadIdx.x; i < (1 << FAR_BITS) / 4; i += FRAGMENT_THREADS) far[i] = make_uint4(~0u, ~0u, ~0u, ~0u);
  for (u32 i = lane_id(); i < (1 << NEAR_BITS) / 4; i += 32) near[warp_id()][i] = make_uint4(0, 0, 0, 0);
  const auto work = block_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const u32 history = min(work.tile * FRAGMENT_BYTES, Rules::HISTORY_BYTES),
            origin = work.tile * FRAGMENT_BYTES - history;
  const u32 size = job.bytes.size - origin;
  const u32 last_stop = size - min(size, Rules::END_NO_START), last_limit = size - min(size, Rules::END_LITERALS);
  const MatchFinder<Rules> finder = {Words(job.bytes.from(origin)), (u32*)far, (u32*)near[warp_id()]};
  finder.enter_far(history, min(last_stop, history + FRAGMENT_BYTES));
  __syncthreads();

  const u32 piece = work.tile * FRAGMENT_PIECES + warp_id();
  if (piece >= job.pieces.size) return;
  const MatchList list(job, piece);
  const u32 start = list.start - origin, end = list.end - origin;
  const auto keep = [&](u32 index, Match match) { list.set(index, match); };
  const u32 count = start < last_stop ? finder.walk(start, min(end, last_stop), min(end, last_limit),
                                                    job.value_bytes ? job.value_bytes : 1, keep)
                                      : 0;
  if (lane_id() == 0) job.pieces[piece] = {count, 0};
}
