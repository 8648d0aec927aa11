// Finds the matches of a page, for any of the three codecs.
// Grid: a block for each fragment, and in it a warp for each piece.
//
// The block first fills a far table with the first place of each hash in the fragment. Each warp then walks its piece
// in windows, four positions for each lane, and keeps a near table of its own with the latest places. Each lane
// proposes one candidate, and the warp chooses among them greedily. Both tables are filled by atomic minima or
// maxima, so the result does not depend on the order of the threads.
#pragma once
#include "compress/context.cuh"
#include "compress/matches.cuh"

constexpr u32 LANE_BYTES = 4, WINDOW = 32 * LANE_BYTES;
constexpr u32 ALL_FAR_BITS = 13, NEAR_BITS = 9;  // together all 48 KiB of shared memory
// A table's entry is a position, and below it more bits of the hash, which spare most reads of false candidates.
constexpr u32 CHECK_BITS = 13;
constexpr u32 WARM_UP_BYTES = 256;  // before a piece, which its warp enters in its table
constexpr u32 LANE_REACH = 32;      // bytes that a lane compares by itself

template <u32 BITS>
struct Slot {
  u32 index, check;

  DEVICE explicit Slot(u32 hash = 0) : index(hash >> (32 - BITS)), check(hash >> 6 & ((1 << CHECK_BITS) - 1)) {}

  DEVICE u32 entry(u32 position) const { return position << CHECK_BITS | check; }

  // The entry's position, or a very large one if it is another hash's.
  DEVICE u32 position_in(u32 entry) const { return __funnelshift_r(entry ^ check, entry ^ check, CHECK_BITS); }
};

DEVICE u32 lowest_lane(u32 lanes) { return __clz(__brev(lanes)); }  // or 32

// Tells the compiler that all lanes hold one value, so that branches on it need no guard against divergence.
DEVICE u32 uniform(u32 value) { return __shfl_sync(ALL_LANES, value, 0); }

// `Rules` suits the search to a codec:
//   hashed_bytes()   4 to 8: the shortest match that the tables give
//   GROUPS           1, or 2 if each half of the fragment has a far table of its own
//   HISTORY_BYTES    how far before its group a match may refer
//   REPEATS_OFFSETS  whether the offset of the match before is cheaper than others
//   END_LITERALS     bytes at the page's end that no match covers
//   END_NO_START     bytes at the page's end in which no match starts; at least those that are hashed, less one
template <class Rules>
struct MatchFinder {
  static constexpr u32 GROUP_BYTES = FRAGMENT_BYTES / Rules::GROUPS, GROUP_THREADS = FRAGMENT_THREADS / Rules::GROUPS;
  static constexpr u32 FAR_BITS = ALL_FAR_BITS - (Rules::GROUPS == 2);

  struct Candidate {
    u32 start, end, offset;  // the end is 0 if there is none
  };

  // The page from the first byte that the group's matches may refer to. All positions here count from there.
  Words words;
  u32 *far, *near;
  u32 group_start, group_stop;  // the group's positions that can be hashed
  u32 start, stop, limit;       // the piece's matches start in [start, stop), and end by `limit`
  u32 value_bytes;
  // If values are hashed whole, which of a lane's positions starts one. It is preferred, and has the near table to
  // itself, so that repeats are found close by.
  u32 whole_value;
  u32 high_factor;  // its low zero bits leave out the bytes after the hashed ones

  DEVICE MatchFinder(const CompressJob& job, u32 piece, u32* far_tables, u32* near_table)
      : words(job.bytes), far(far_tables + (threadIdx.x / GROUP_THREADS << FAR_BITS)), near(near_table) {
    const u32 page_bytes = uniform(job.bytes.size), group = min(piece * PIECE_BYTES & -GROUP_BYTES, page_bytes);
    group_start = min(group, Rules::HISTORY_BYTES);
    const u32 origin = group - group_start, size = page_bytes - origin;
    words = Words(job.bytes.from(origin));
    start = piece * PIECE_BYTES - origin;
    group_stop = min(group_start + GROUP_BYTES, size - min(size, Rules::END_NO_START));
    stop = min(start + PIECE_BYTES, group_stop);
    limit = min(start + PIECE_BYTES, size - min(size, Rules::END_LITERALS));
    value_bytes = job.value_bytes - 1 < WINDOW ? job.value_bytes : 1;
    const u32 hashed_bytes = Rules::hashed_bytes(value_bytes);
    whole_value = hashed_bytes == LANE_BYTES ? size % LANE_BYTES : NONE;
    high_factor = hashed_bytes > 4 ? 0x85ebca6bu << 8 * (8 - hashed_bytes) : 0;
  }

  template <class Bytes>
  DEVICE u32 hash_in(const Bytes& context, u32 i) const {
    return context.at(i) * 0x9e3779b1u + context.at(i + 4) * high_factor;
  }

  // The group enters half of its positions, of every alignment, and a sample of those before. The sample keeps to the
  // starts of values, which end with the page.
  DEVICE void enter_far() const {
    const auto enter = [&](u32 position, u32 hash) {
      const Slot<FAR_BITS> slot(hash);
      atomicMin(&far[slot.index], slot.entry(position));
    };
    const u32 thread = threadIdx.x % GROUP_THREADS;
    const u32 stride = (group_start / (2 << FAR_BITS) / value_bytes | 1) * value_bytes,
              end = min(group_start, group_stop);
    for (u32 at = words.size % value_bytes + thread * stride; at < end; at += GROUP_THREADS * stride) {
      enter(at, hash_in(Context<2>(words, at), 0));
    }
#pragma unroll 2
    for (u32 first = group_start + thread * 16; first + 16 <= group_stop; first += GROUP_THREADS * 16) {
      const Context<6> bytes(words, first);
#pragma unroll
      for (u32 i = 0; i < 16; i += 2) enter(first + i + i / 8, hash_in(bytes, i + i / 8));
    }
  }

  // A window's first position wins a slot, so that the others find it.
  DEVICE void enter_near(Slot<NEAR_BITS> slot, u32 position) const {
    atomicMax(&near[slot.index], slot.entry(position ^ (WINDOW - 1)));
  }

  DEVICE u32 find_near(Slot<NEAR_BITS> slot) const { return slot.position_in(near[slot.index]) ^ (WINDOW - 1); }

  // Enters a window, and finds the first and the last of the lane's positions that the tables know.
  DEVICE void look_up(u32 first, const Context<4>& own, Candidate& earliest, Candidate& latest) const {
    Slot<NEAR_BITS> slots[LANE_BYTES];
    u32 sources[LANE_BYTES];
#pragma unroll
    for (u32 i = 0; i < LANE_BYTES; i++) {
      const u32 hash = hash_in(own, i);
      const Slot<FAR_BITS> slot(hash);
      slots[i] = Slot<NEAR_BITS>(hash);
      const u32 first_seen = slot.position_in(far[slot.index]), last_seen = find_near(slots[i]);
      sources[i] = last_seen < first + i ? last_seen : first_seen;
    }
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < LANE_BYTES; i++) {
      if (first + LANE_BYTES <= stop && (whole_value == NONE || whole_value == i)) enter_near(slots[i], first + i);
    }
    __syncwarp();
    bool is_settled = false;
#pragma unroll
    for (u32 i = 0; i < LANE_BYTES; i++) {
      const u32 in_window = find_near(slots[i]), source = in_window < first + i ? in_window : sources[i];
      if (source < first + i && !is_settled) {
        latest = {first + i, 0, first + i - source};
        is_settled = whole_value == i;
        if (!earliest.offset || is_settled) earliest = latest;
      }
    }
  }

  // Finds how far the bytes agree on both sides of a candidate's start, within the lane's context.
  DEVICE Candidate measure(Candidate candidate, u32 first, const Context<4>& own) const {
    const Context<4> other(words, first - candidate.offset);
    u32 differences[5];
#pragma unroll
    for (u32 i = 0; i < 5; i++) differences[i] = own.words[i] ^ other.words[i];
    const u32 shift = 8 * (candidate.start - first);
    const u32 behind = __clz(__funnelshift_r(differences[0], differences[1], shift)) / 8;
    const u32 ahead = equal_low_bytes(differences[1] & ~0u << shift, differences[2], differences[3], differences[4]);
    const u32 end = min(first + ahead, limit);
    return {candidate.start - min(behind, candidate.start - candidate.offset),
            end >= candidate.start + MIN_MATCH_BYTES ? end : 0, candidate.offset};
  }

  // The lane's best candidate, measured up to LANE_REACH.
  DEVICE Candidate propose(u32 first, u32 covered, u32 repeat) const {
    const Context<4> own(words, first);
    Candidate best = {}, second = {};
    look_up(first, own, best, second);
    if (first + LANE_BYTES <= covered || first + LANE_BYTES > stop) return {};
    if (best.offset) best = measure(best, first, own);
    if (second.offset != best.offset) {
      second = measure(second, first, own);
      if (second.end && (!best.end || second.end - second.start > best.end - best.start)) best = second;
    }
    if (Rules::REPEATS_OFFSETS && first >= repeat) {
      const Context<2> earlier(words, first - repeat);
      Candidate repeated = {0, 0, repeat};
#pragma unroll
      for (u32 i = 0; i < LANE_BYTES; i++) repeated.start = own.at(i) == earlier.at(i) ? first + i : repeated.start;
      if (repeated.start) repeated = measure(repeated, first, own);
      if (repeated.end && repeated.end + 2 >= best.end) best = repeated;
    }
    if (best.end == first + 16) {
      const uint4 a = words.load128(best.end), b = words.load128(best.end - best.offset);
      best.end = min(best.end + equal_low_bytes(a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w), limit);
    }
    return best;
  }

  // The warp lengthens a match at both ends, but not below `floor`.
  DEVICE Candidate extend(Candidate match, u32 floor) const {
    const auto difference_at = [&](u32 at) { return words.load32(at) ^ words.load32(at - match.offset); };
    for (u32 gain = 128; gain == 128 && match.end < limit; match.end += gain) {
      const u32 equal = equal_low_bytes(difference_at(match.end + 4 * lane_id()));
      const u32 lane = lowest_lane(__ballot_sync(ALL_LANES, equal < 4) | 1u << 31);
      gain = 4 * lane + __shfl_sync(ALL_LANES, equal, lane);
    }
    floor = max(floor, match.offset);
    for (u32 gain = 32; gain == 32 && match.start > floor; match.start -= gain) {
      const bool differs = lane_id() >= match.start - floor || difference_at(match.start - 1 - lane_id()) & 255;
      gain = lowest_lane(__ballot_sync(ALL_LANES, differs));
    }
    return {match.start, min(match.end, limit), match.offset};
  }

  // Returns the lanes whose candidates cover the window from `covered` on, and extends those that are cut short.
  DEVICE u32 choose(Candidate& own, u32 found, u32 window, u32 covered) const {
    const u32 lane = lane_id();
    const bool is_cut = own.end == window + lane * LANE_BYTES + LANE_REACH;
    const u32 cut = __ballot_sync(ALL_LANES, is_cut);
    u32 furthest = own.end << 5 | 31 - lane;  // up to this lane
    for (u32 distance = 1; distance < 32; distance *= 2) {
      furthest = max(furthest, __shfl_up_sync(ALL_LANES, furthest, distance));
    }
    // After a match comes the one that gets furthest from its end, or else the next one.
    const auto lane_after = [&](u32 end) {
      const u32 passed = min((max(end, window) - window) / LANE_BYTES, 31u);
      const u32 best = __shfl_sync(ALL_LANES, furthest, passed);
      const u32 next = best >> 5 >= end + MIN_MATCH_BYTES ? ~best % 32 : lowest_lane(found & ~1u << passed);
      return end < stop ? next : 32;
    };
    // Doubling gives each lane the chain that follows from it, up to a match that is cut short.
    u32 link = lane_after(own.end), chain = 1u << lane;
    if (is_cut || link == 32 || !own.end) link = lane;
    chain |= 1u << link;
    for (u32 links = 1; links + 1 < __popc(found); links *= 2) {
      chain |= __shfl_sync(ALL_LANES, chain, link);
      link = __shfl_sync(ALL_LANES, link, link);
    }

    u32 chosen = 0;
    for (u32 next = uniform(lane_after(covered)); next < 32;) {
      chosen |= __shfl_sync(ALL_LANES, chain, next);
      const u32 last = top_bit(chosen);
      if (!(cut >> last & 1)) break;
      const auto of_last = [last](u32 value) { return __shfl_sync(ALL_LANES, value, last); };
      const Candidate short_one = {of_last(own.start), of_last(own.end), of_last(own.offset)};
      const Candidate whole = extend(short_one, last == next ? covered : short_one.start);
      if (lane == last) own = whole;
      covered = whole.end, next = uniform(lane_after(covered));
    }
    return chosen;
  }

  // Lists the piece's matches, and returns their number.
  DEVICE u32 walk(const MatchList& list) const {
    if (start >= stop) return 0;
    const u32 lane = lane_id();
    for (u32 position = start - min(start, WARM_UP_BYTES) + lane; position < start; position += 32) {
      enter_near(Slot<NEAR_BITS>(hash_in(Context<2>(words, position), 0)), position);
    }
    __syncwarp();

    u32 count = 0, covered = start, repeat = value_bytes, misses = 0;
    for (u32 window = start; window < stop;) {
      Candidate own = propose(window + lane * LANE_BYTES, covered, repeat);
      const u32 found = __ballot_sync(ALL_LANES, own.end), chosen = found ? choose(own, found, window, covered) : 0;
      if (!uniform(chosen)) {
        // Where nothing matches, ever more windows are passed over.
        window += WINDOW * (1 + misses++ / 2);
        continue;
      }
      const u32 earlier = chosen & low_bits(lane), its_end = __shfl_sync(ALL_LANES, own.end, top_bit(earlier | 1));
      own.start = max(own.start, earlier ? its_end : covered);
      if (chosen >> lane & 1) list.set(count + __popc(earlier), {own.start, own.end - own.start, own.offset});
      count += __popc(chosen), misses = 0;
      covered = uniform(__shfl_sync(ALL_LANES, own.end, top_bit(chosen)));
      if (Rules::REPEATS_OFFSETS) repeat = __shfl_sync(ALL_LANES, own.offset, top_bit(chosen));
      window = max(window + WINDOW, covered & ~(WINDOW - 1));
    }
    return count;
  }
};

// Shared memory has room for four blocks.
#define FINDER_KERNEL FRAGMENT_KERNEL(4)

template <class Rules>
DEVICE void find_matches(const Batch<CompressJob>& batch) {
  __shared__ uint4 far[(1 << ALL_FAR_BITS) / 4], near[FRAGMENT_PIECES][(1 << NEAR_BITS) / 4];
  const u32 warp = uniform(warp_id());
  for (u32 i = threadIdx.x; i < (1 << ALL_FAR_BITS) / 4; i += FRAGMENT_THREADS) far[i] = make_uint4(~0u, ~0u, ~0u, ~0u);
  for (u32 i = lane_id(); i < (1 << NEAR_BITS) / 4; i += 32) near[warp][i] = make_uint4(0, 0, 0, 0);
  const auto work = block_tile(batch);
  if (!work) return;
  const CompressJob& job = *work.job;
  const u32 piece = uniform(work.tile) * FRAGMENT_PIECES + warp;
  const MatchFinder<Rules> finder(job, piece, (u32*)far, (u32*)near[warp]);
  finder.enter_far();
  __syncthreads();
  if (piece >= uniform(job.pieces.size)) return;
  const u32 count = finder.walk(MatchList(job, piece));
  if (lane_id() == 0) job.pieces[piece] = {count, 0};
}
