// Follows the chain of length prefixes through PLAIN byte arrays, with a whole block.
//
// A prefix below 65,536 ends with two zeros, and text has none. So each thread guesses a prefix in its slice, and walks
// to the next thread's guess. If all arrive, the guesses were right. If not, `Chain` takes those bytes.
#pragma once
#include "common/chain.cuh"

struct Prefixes {
  static constexpr u32 GUESSED_BYTES = 64;  // of each thread's slice
  static constexpr u32 MOST_HOPS = 64;      // of one thread, since empty strings offer no guess

  Bytes bytes;
  Words words;

  DEVICE explicit Prefixes(Bytes bytes) : bytes(bytes), words(bytes) {}

  DEVICE Item operator()(u32 position) const {
    const u32 length = words.load32(position), left = words.size - position;
    return {left >= 4 && length <= left - 4 ? length + 4 : 0, 1};
  }

  // Like `Chain::walk`.
  template <u32 THREADS, class Visit>
  DEVICE ChainEnd walk(Chain<THREADS>& chain, u32 start, u32 end, u64 wanted, Visit visit) const {
    ChainEnd at = {start, 0};
    while (at.position < end && at.count < wanted) {
      const u32 stop = at.position + min(end - at.position, THREADS * GUESSED_BYTES);
      const auto visit_later = [&](u32 position, Item item, u64 before) { visit(position, item, at.count + before); };
      ChainEnd step;
      if (!walk_from_guesses(chain, at.position, stop, visit_later, step)) {
        step = chain.walk(at.position, stop, wanted - at.count, *this, visit_later);
      }
      at = {step.position, at.count + step.count};
      if (at.position < stop) break;
    }
    __syncthreads();
    return at;
  }

  // A position in (start, stop) at which two zeros and another byte would end a prefix, from this thread's slice.
  DEVICE u32 guess(u32 start, u32 stop) const {
    const u32 first = start + threadIdx.x * GUESSED_BYTES - (u32)((u64)bytes.data + start) % 16;
    u32 zeros_before = 0;
#pragma unroll 1
    for (u32 position = first; position < first + GUESSED_BYTES && position + 16 <= stop; position += 16) {
      const uint4 vector = bytes.slice(position, 16).as<uint4>()[0];
      const u32 four[4] = {vector.x, vector.y, vector.z, vector.w};
      u32 found = NONE;
#pragma unroll
      for (u32 i = 0; i < 4; i++) {
        const u32 zeros = ~(((four[i] & 0x7f7f7f7fu) + 0x7f7f7f7fu) | four[i]) & 0x80808080u;
        const u32 ends = ~zeros & __funnelshift_l(zeros_before, zeros, 8) & __funnelshift_l(zeros_before, zeros, 16);
        if (ends) found = position + 4 * i + top_bit(ends) / 8 - 4;
        zeros_before = zeros;
      }
      if (found != NONE) return found;
    }
    return NONE;
  }

  // Visits all strings that begin in [start, stop), or returns false and visits none.
  template <u32 THREADS, class Visit>
  DEVICE bool walk_from_guesses(Chain<THREADS>& chain, u32 start, u32 stop, Visit visit, ChainEnd& end) const {
    const u32 own = threadIdx.x ? guess(start, stop) : start;
    const u32 guessers = __ballot_sync(ALL_LANES, own != NONE), later = guessers & ~low_bits(lane_id() + 1);
    const u32 first_of_warp = __shfl_sync(ALL_LANES, own, __ffs(guessers | 1u << 31) - 1);
    u32 goal = __shfl_sync(ALL_LANES, own, __ffs(later | 1u << 31) - 1);
    if (lane_id() == 0) chain.warp_firsts[warp_id()] = first_of_warp;
    __syncthreads();
    if (!later) goal = NONE;
#pragma unroll 1
    for (u32 warp = warp_id() + 1; warp < THREADS / 32; warp++) goal = min(goal, chain.warp_firsts[warp]);

    constexpr u64 MISSED = 1ull << 32;
    u64 count = 0;
    if (own != NONE) {
      u32 position = own;
#pragma unroll 1
      for (u32 size = 1; position < min(goal, stop) && size && count < MOST_HOPS; count++) {
        position += size = (*this)(position).size;
      }
      if (goal == NONE) chain.next = position;
      if (goal == NONE ? position < stop : position != goal) count = MISSED;
    }
    u64 before = block_exclusive_sum(chain.warp_sums, count, end.count);
    if (end.count >= MISSED) return false;
#pragma unroll 1
    for (u32 position = own; count; count--) {
      const Item item = (*this)(position);
      visit(position, item, before++);
      position += item.size;
    }
    end.position = chain.next;
    return true;
  }
};
