// The lists of matches that `find_matches.cuh` leaves for the three codecs.
#pragma once
#include "common/batch.cuh"
#include "common/copy.cuh"
#include "compress/bits.cuh"
// The jobs are made of the types above.
#include "abi/compress.h"

constexpr u32 FRAGMENT_PIECES = FRAGMENT_BYTES / PIECE_BYTES;

// A kernel with a block for each fragment, whose registers leave room for `blocks` on a multiprocessor.
#define FRAGMENT_KERNEL(blocks) extern "C" __global__ void __launch_bounds__(FRAGMENT_THREADS, blocks)

// `length` bytes from `start` in the page equal those `offset` before them.
struct Match {
  u32 start, length, offset;

  DEVICE u32 end() const { return start + length; }
};

// The matches of a piece, which holds the bytes [start, end) of its page.
struct MatchList {
  u32 start, end;
  Span<u32> places;
  Bytes lengths;
  Span<u16> long_lengths;

  DEVICE MatchList(const CompressJob& job, u32 piece)
      : start(piece * PIECE_BYTES),
        end(min(start + PIECE_BYTES, (u32)job.bytes.size)),
        places(job.places.from(start / MIN_MATCH_BYTES)),
        lengths(job.lengths.from(start / MIN_MATCH_BYTES)),
        long_lengths(job.long_lengths.from(start / LONG_MATCH_BYTES)) {}

  DEVICE void set(u32 index, Match match) const {
    const bool is_long = match.length >= LONG_MATCH_BYTES;
    places[index] = match.offset * PIECE_BYTES + match.start % PIECE_BYTES;
    lengths[index] = is_long ? 0 : match.length;
    if (is_long) long_lengths[match.start % PIECE_BYTES / LONG_MATCH_BYTES] = match.length;
  }

  DEVICE Match unpack(u32 place, u32 length) const {
    const u32 within = place % PIECE_BYTES;
    return {start + within, length ? length : long_lengths[within / LONG_MATCH_BYTES], place / PIECE_BYTES};
  }

  DEVICE Match operator[](u32 index) const { return unpack(places[index], lengths[index]); }
};

// Literal bytes, and the match that follows them.
struct Sequence {
  u32 num_literals;
  Match match;

  DEVICE u32 first_literal() const { return match.start - num_literals; }
};

// Calls `visit(sequence, index)` with the whole warp, 32 sequences at a time. Sequence `count` has the piece's last
// literals and an empty match, and any after it are empty.
template <class Visit>
DEVICE void for_each_sequence(const MatchList& list, u32 count, Visit visit) {
  u32 place = 0, length = 0;  // loaded a round ahead
  const auto load = [&](u32 index) {
    if (index < count) place = list.places[index], length = list.lengths[index];
  };
  load(lane_id());
  for (u32 first = 0, covered = list.start; first <= count; first += 32) {
    const Match match = first + lane_id() < count ? list.unpack(place, length) : Match{list.end, 0, 0};
    load(first + 32 + lane_id());
    const u32 earlier = __shfl_up_sync(ALL_LANES, match.end(), 1);
    visit(Sequence{match.start - (lane_id() ? earlier : covered), match}, first + lane_id());
    covered = __shfl_sync(ALL_LANES, match.end(), 31);
  }
}

// Runs of bytes, one for each lane, seen end to end.
struct JoinedRuns {
  u32 before;                // the bytes of the runs before this lane's
  u32 to_shift, from_shift;  // what takes an index in this lane's run to its places
  u32 total;

  // The warp copies `ROWS` rows of 32 bytes. All loads come before the stores, so that they overlap.
  template <u32 ROWS>
  DEVICE void copy(Bytes to, Bytes from, u32 first) const {
    u32 targets[ROWS], bytes[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
      const u32 index = min(first + 32 * row + lane_id(), total - 1);
      u32 owner = 0;
      for (u32 step = 16; step; step /= 2) owner += __shfl_sync(ALL_LANES, before, owner + step) <= index ? step : 0;
      targets[row] = index + __shfl_sync(ALL_LANES, to_shift, owner);
      bytes[row] = from[index + __shfl_sync(ALL_LANES, from_shift, owner)];
    }
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
      if (first + 32 * row + lane_id() < total) to[targets[row]] = bytes[row];
    }
  }
};

// The warp copies each lane's literals to that lane's `position`. Short runs are dealt out by the byte, which keeps the
// stores together.
DEVICE void copy_literals(Bytes to, u32 position, Bytes page, Sequence sequence) {
  const u32 source = sequence.first_literal();
  const bool is_long = sequence.num_literals >= 256;
  for (u32 lanes = __ballot_sync(ALL_LANES, is_long); lanes; lanes &= lanes - 1) {
    const auto of_owner = [lanes](u32 value) { return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1); };
    const Bytes run = to.slice(of_owner(position), of_owner(sequence.num_literals));
    copy_together(run, page.from(of_owner(source)), lane_id(), 32);
  }
  u32 total = 0, first = 0;
  const u32 before = take_in_turn(total, is_long ? 0 : sequence.num_literals);
  const JoinedRuns runs = {before, position - before, source - before, total};
  for (; first + 128 < total; first += 256) runs.copy<8>(to, page, first);
  for (; first < total; first += 64) runs.copy<2>(to, page, first);
}
