// The least and the greatest value of each page: `bound_tiles`, and then `bound_pages`.
// Values compare by a key of eight bytes, and byte arrays read further only on a tie.
#include "encode/dense.cuh"

struct Candidate {
  u64 key;
  u32 index;  // NONE for a NaN, or for nothing
};

DEVICE u64 big_endian(u64 word) { return (u64)__byte_perm(word, 0, 0x0123) << 32 | __byte_perm(word >> 32, 0, 0x0123); }

template <class Word>
struct Numbers {
  Span<Word> words;
  Ordering ordering;

  DEVICE Candidate at(u32 index) const {
    constexpr Word SIGN = (Word)1 << (8 * sizeof(Word) - 1);
    constexpr Word INFINITE = sizeof(Word) == 2 ? 0x7c00 : sizeof(Word) == 4 ? 0x7f800000 : 0x7ffull << 52;
    const Word word = words[index];
    if (ordering != Ordering::Float) return {ordering == Ordering::Signed ? (Word)(word ^ SIGN) : word, index};
    return {(Word)(word & SIGN ? ~word : word | SIGN), (Word)(word & ~SIGN) > INFINITE ? NONE : index};
  }

  DEVICE bool is_less(Candidate a, Candidate b) const { return a.key < b.key; }
};

struct Texts {
  Dense values;
  u32 most_bytes;
  u64 sign;

  DEVICE Text text(u32 index) const { return text_at(values, index).prefix(most_bytes); }

  DEVICE Candidate at(u32 index) const { return {big_endian(text(index).word(0)) ^ sign, index}; }

  DEVICE bool is_less(Candidate a, Candidate b) const {
    if (a.key != b.key || values.width - 1 < 8) return a.key < b.key;
    const Text first = text(a.index), second = text(b.index);
    for (u32 position = 8; position < min(first.size, second.size); position += 8) {
      const u64 x = first.word(position), y = second.word(position);
      if (x != y) return big_endian(x) < big_endian(y);
    }
    return first.size < second.size;
  }
};

template <class Visit>
DEVICE void with_values(const BoundsJob& job, Visit visit) {
  const Dense values = job.values;
  if (job.ordering >= Ordering::Bytes) {
    return visit(Texts{values, job.most_bytes, (u64)(job.ordering == Ordering::SignedBytes) << 63});
  }
  if (values.width == 2) return visit(Numbers<u16>{values.bytes.as<u16>(), job.ordering});
  if (values.width == 4) return visit(Numbers<u32>{values.bytes.as<u32>(), job.ordering});
  visit(Numbers<u64>{values.bytes.as<u64>(), job.ordering});
}

struct Extremes {
  Candidate least = {0, NONE}, greatest = {0, NONE};

  template <class Values>
  DEVICE void add(const Values& values, Candidate low, Candidate high) {
    if (low.index == NONE) return;
    if (least.index == NONE || values.is_less(low, least)) least = low;
    if (greatest.index == NONE || values.is_less(greatest, high)) greatest = high;
  }

  template <class Values>
  DEVICE void merge_lanes(const Values& values) {
    for (u32 distance = 16; distance; distance /= 2) {
      const auto other = [&](Candidate own) {
        return Candidate{of_lane(own.key, lane_id() ^ distance), of_lane(own.index, lane_id() ^ distance)};
      };
      const Candidate low = other(least), high = other(greatest);
      add(values, low, high);
    }
  }
};

// Grid: a warp for each BOUNDS_TILE_VALUES of a page.
KERNEL(TILE_THREADS) bound_tiles(const Batch<BoundsJob> batch) {
  constexpr u32 IN_FLIGHT = 4;
  const auto work = warp_tile(batch);
  if (!work) return;
  const u32 end = min(work.job->values.count, (work.tile + 1) * BOUNDS_TILE_VALUES);
  Extremes extremes;
  u32 num_nans = 0;
  with_values(*work.job, [&](const auto& values) {
    for (u32 first = work.tile * BOUNDS_TILE_VALUES + lane_id(); first < end; first += 32 * IN_FLIGHT) {
      Candidate found[IN_FLIGHT];
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) found[i] = values.at(min(first + 32 * i, end - 1));
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        num_nans += found[i].index == NONE && first + 32 * i < end;
        extremes.add(values, found[i], found[i]);
      }
    }
    extremes.merge_lanes(values);
  });
  num_nans = warp_sum(num_nans);
  if (lane_id() != 0) return;
  const Span<u32> tile = work.job->tiles.slice(3 * work.tile, 3);
  tile[0] = extremes.least.index;
  tile[1] = extremes.greatest.index;
  tile[2] = num_nans;
}

// Grid: a warp for each page. Candidates that tie have the same bytes, so it does not matter which a lane keeps.
KERNEL(TILE_THREADS) bound_pages(const Batch<BoundsJob> batch) {
  const auto work = warp_tile(batch);
  if (!work) return;
  const BoundsJob job = *work.job;
  Extremes extremes;
  u32 num_nans = 0;
  with_values(job, [&](const auto& values) {
    for (u32 i = 3 * lane_id(); i < job.tiles.size; i += 3 * 32) {
      if (job.tiles[i] != NONE) extremes.add(values, values.at(job.tiles[i]), values.at(job.tiles[i + 1]));
      num_nans += job.tiles[i + 2];
    }
    extremes.merge_lanes(values);
  });
  num_nans = warp_sum(num_nans);
  if (lane_id() == 0) job.found[0] = num_nans;
  const u32 num_words = (job.found.size - BOUNDS_HEAD_WORDS) / 2;
  for (u32 side = 0; side < 2 && extremes.least.index != NONE; side++) {
    const Candidate bound = side ? extremes.greatest : extremes.least;
    const Text text = text_at(job.values, bound.index).prefix(job.most_bytes);
    if (lane_id() == 0) job.found[1 + 2 * side] = bound.key, job.found[2 + 2 * side] = text.size;
    for (u32 i = lane_id(); i < num_words; i += 32)
      job.found[BOUNDS_HEAD_WORDS + side * num_words + i] = text.word(8 * i);
  }
}
