// Turns stored values into fixed-width Arrow values.
//
// A `Tile` has some slots of a page. Its `gather(convert)` stores `convert(entry)` in each slot that has a value, where
// the entry counts the values of the page or of its dictionary.
#pragma once
#include "common/collectives.cuh"

struct Range {
  u32 start, size;
};

template <u32 WORDS>
struct alignas(WORDS < 4 ? 4 * WORDS : 16) Integer {
  u32 words[WORDS];
};

// Returns false, and does nothing, unless the width is a power of two up to 16.
template <class Tile>
DEVICE bool copy_values(Tile& tile) {
  const Bytes bytes = tile.bytes();
  // A dictionary is nearly always aligned. Its lanes' loads are scattered, so it pays to make only one for each entry.
  const bool is_aligned = (((u64)bytes.data | tile.position(1)) & (tile.job.width - 1)) == 0;
  const auto byte = [&](u32 entry, u32 index) { return bytes[(u64)tile.position(entry) + index]; };
  switch (tile.job.width) {
    case 1:
      return tile.gather([&](u32 entry) -> u8 { return byte(entry, 0); }), true;
    case 2:
      return tile.gather([&](u32 entry) -> u16 { return byte(entry, 0) | byte(entry, 1) << 8; }), true;
    case 4:
      if (is_aligned)
        return tile.gather([&](u32 entry) { return bytes.from(tile.position(entry)).template as<u32>()[0]; }), true;
      return tile.gather([&](u32 entry) { return tile.words.load32(tile.position(entry)); }), true;
    case 8:
      if (is_aligned)
        return tile.gather([&](u32 entry) { return bytes.from(tile.position(entry)).template as<u64>()[0]; }), true;
      return tile.gather([&](u32 entry) { return tile.words.load64(tile.position(entry)); }), true;
    case 16:
      return tile.gather([&](u32 entry) { return tile.words.load128(tile.position(entry)); }), true;
    default:
      return false;
  }
}

template <u32 WORDS, class Tile>
DEVICE void sign_extend(Tile& tile) {
  const bool narrow = tile.job.parameter == 4;
  tile.gather([&](u32 entry) {
    const u64 stored = tile.words.load64(tile.position(entry));
    const i64 value = narrow ? (i32)stored : (i64)stored;
    Integer<WORDS> wide;
#pragma unroll
    for (u32 i = 0; i < WORDS; i++) wide.words[i] = value >> min(32 * i, 63u);
    return wide;
  });
}

// Returns whether every value fits.
template <u32 WORDS, class Tile>
DEVICE bool from_big_endian(Tile& tile) {
  const Bytes bytes = tile.bytes();
  bool fits = true;
  tile.gather([&](u32 entry) {
    const Range range = tile.range(entry);
    const u32 excess = range.size - min(range.size, 4 * WORDS);
    const u32 sign = range.size && bytes[range.start + excess] >= 128 ? 0xffffffffu : 0;
    fits &= range.size > 0 && range.size <= MOST_DECIMAL_BYTES;
    for (u32 i = 0; fits && i < excess; i++) fits &= bytes[range.start + i] == (u8)sign;
    Integer<WORDS> value;
#pragma unroll
    for (u32 i = 0; i < WORDS; i++) {
      const i32 left = range.size - 4 * i;  // the stored bytes in this word and above it
      value.words[i] = sign;
      if (left > 0) {
        const u32 swapped = __byte_perm(tile.words.load32(range.start + max(left - 4, 0)), 0, 0x0123);
        value.words[i] = __funnelshift_r(swapped, sign, 8 * max(4 - left, 0));
      }
    }
    return value;
  });
  return fits;
}

// Returns whether every value fits.
template <class Tile>
DEVICE bool from_int96(Tile& tile) {
  constexpr i64 EPOCH_JULIAN_DAY = 2440588, DAY_NANOSECONDS = 86400000000000;
  const i64 unit = (u32)tile.job.parameter, per_day = DAY_NANOSECONDS / unit;
  const bool is_exact = tile.job.parameter >> 32;
  bool fits = true;
  tile.gather([&](u32 entry) -> u64 {
    i64 nanoseconds = tile.words.load64(tile.position(entry)), day = (i32)tile.words.load32(tile.position(entry) + 8);
    // Spark's count of microseconds overflows after the year 287,000. This adds the 2^64 back.
    if (nanoseconds <= 0 && day >= -106751991 && day < -104311403) day += 213503982, nanoseconds += 28909551616000;
    if (day == 0 && nanoseconds == 0) return 0ull;  // what old writers put in place of a null
    const i64 days = day - EPOCH_JULIAN_DAY, within = nanoseconds / unit - (nanoseconds % unit < 0);
    const u64 low = (u64)days * per_day + within;
    const i64 high = __mul64hi(days, per_day) + (within >> 63) + (low < (u64)within);
    fits &= high == (i64)low >> 63 && !(is_exact && nanoseconds % unit);
    return low;
  });
  return fits;
}

// Decimals and INT96, which need more registers than a copy. Calls `refuse(fault)` if a value does not fit its type.
template <class Tile, class Refuse>
DEVICE void convert_tile(Tile& tile, Refuse refuse) {
  const u32 width = tile.job.width;
  if (tile.job.conversion == Conversion::SignExtend) {
    width == 8 ? sign_extend<2>(tile) : width == 16 ? sign_extend<4>(tile) : sign_extend<8>(tile);
  } else if (tile.job.conversion == Conversion::Int96) {
    if (!from_int96(tile)) refuse(Fault::Int96Range);
  } else {
    const bool fits = width == 4    ? from_big_endian<1>(tile)
                      : width == 8  ? from_big_endian<2>(tile)
                      : width == 16 ? from_big_endian<4>(tile)
                                    : from_big_endian<8>(tile);
    if (!fits) refuse(Fault::DecimalWidth);
  }
}
