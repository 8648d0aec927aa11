// The lists of matches that `find_matches.cuh` leaves for the three codecs.
#pragma once
#include "common/batch.cuh"
#include "common/copy.cuh"
#include "compress/bits.cuh"
// The jobs are made of the types above.
#include "abi/compress.h"

constexpr u32 FRAGMENT_PIECES = FRAGMENT_BYTES / PIECE_BYTES;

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

  DEVICE Match operator[](u32 index) const {
    const u32 place = places[index], length = lengths[index], within = place % PIECE_BYTES;
    return {start + within, length ? length : long_lengths[within / LONG_MATCH_BYTES], place / PIECE_BYTES};
  }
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
  const auto match_at = [&](u32 index) { return index < count ? list[index] : Match{list.end, 0, 0}; };
  Match ahead = match_at(lane_id());
  for (u32 first = 0, covered = list.start; first <= count; first += 32) {
    const Match match = ahead;
    ahead = match_at(first + 32 + lane_id());
    const u32 earlier = __shfl_up_sync(ALL_LANES, match.end(), 1);
    visit(Sequence{match.start - (lane_id() ? earlier : covered), match}, first + lane_id());
    covered = __shfl_sync(ALL_LANES, match.end(), 31);
  }
}

// The warp copies each lane's literals to that lane's `position`. Short runs are laid end to end and dealt out by the
// byte, which keeps the stores together.
DEVICE void copy_literals(Bytes to, u32 position, Bytes page, Sequence sequence) {
  const u32 source = sequence.first_literal();
  const bool is_long = sequence.num_literals >= 96;
  for (u32 lanes = __ballot_sync(ALL_LANES, is_long); lanes; lanes &= lanes - 1) {
    const auto of_owner = [lanes](u32 value) { return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1); };
    copy_together(to.slice(of_owner(position), of_owner(sequence.num_literals)), page.from(of_owner(source)), lane_id(),
                  32);
  }
  const u32 count = is_long ? 0 : sequence.num_literals, through = warp_inclusive_sum(count), before = through - count;
  const u32 total = __shfl_sync(ALL_LANES, through, 31);
  for (u32 first = 0; first < total; first += 32) {
    const u32 index = first + lane_id();
    u32 owner = 0;
    for (u32 step = 16; step; step /= 2) owner += __shfl_sync(ALL_LANES, before, owner + step) <= index ? step : 0;
    const u32 target = index + __shfl_sync(ALL_LANES, position - before, owner);
    const u32 origin = index + __shfl_sync(ALL_LANES, source - before, owner);
    if (index < total) to[target] = page[origin];
  }
}
