// The RLE/bit-packed hybrid: https://parquet.apache.org/docs/file-format/data-pages/encodings/
#pragma once
#include "common/collectives.cuh"

// Cuts the stream off the front of `rest`.
DEVICE bool take_runs(Runs& runs, Bytes& rest, u32 num_levels) {
  u64 skipped = 0, size = 0;
  switch (runs.framing) {
    case Framing::Absent:
    case Framing::Placed:
      return true;
    case Framing::LengthPrefixed:
      skipped = 4;
      size = Words(rest).load32(0);
      break;
    case Framing::WidthPrefixed:
      if (rest.size > 0) {
        runs.bit_width = rest[0];
        skipped = 1;
        size = rest.size - 1;
      }
      break;
    case Framing::BitPacked:
      size = ((u64)num_levels * runs.bit_width + 7) / 8;
      break;
  }
  if (skipped + size > rest.size) return false;
  runs.bytes = rest.slice(skipped, size);
  rest = rest.from(skipped + size);
  return true;
}

struct Run {
  u32 header_bytes, size, count;  // the size is 0 if no run is here
  bool packed;
};

// Reads run headers, with the stream's description in registers.
struct RunReader {
  Words words;
  u32 bit_width;

  DEVICE explicit RunReader(const Runs& runs) : words(runs.bytes), bit_width(runs.bit_width) {}

  DEVICE u32 read_header(u32 position, u32& header_bytes) const {
    u32 header = words.load32(position);
    header_bytes = 1;
    if (header & 0x80) {
      const u32 last_bytes = ~header & 0x80808080u;
      header_bytes = last_bytes ? __ffs(last_bytes) / 8 : 5;
      header &= low_bits(header_bytes * 8);
      header = (header & 0x7f) | (header >> 1 & 0x3f80) | (header >> 2 & 0x1fc000) | (header >> 3 & 0xfe00000);
      if (!last_bytes) header |= words.load32(position + 4) << 28;
    } else {
      header &= 0x7f;
    }
    return header;
  }

  // For a run that `at` has accepted. The last one may claim more values than it has.
  DEVICE Run checked_at(u32 position) const {
    u32 header_bytes;
    const u32 header = read_header(position, header_bytes), length = header >> 1;
    if (header % 2 == 0) return {header_bytes, header_bytes + (bit_width + 7) / 8, length, false};
    return {header_bytes, header_bytes + length * bit_width, min(length, 1u << 28) * 8, true};
  }

  DEVICE Run at(u32 position) const {
    u32 header_bytes;
    const u32 header = read_header(position, header_bytes);
    const i32 left = words.size - position - header_bytes;
    const u32 length = header >> 1;
    if (header % 2 == 0) {
      const i32 value_bytes = (bit_width + 7) / 8;
      return {header_bytes, left < value_bytes ? 0 : header_bytes + value_bytes, length, false};
    }
    if (left < 0) return {};
    if ((u64)length * bit_width <= (u32)left) {
      return {header_bytes, header_bytes + length * bit_width, min(length, 1u << 28) * 8, true};
    }
    // Impala ends the last run at its last value.
    const u32 count = min(left / bit_width, 1u << 28) * 8 + left % bit_width * 8 / bit_width;
    return {header_bytes, header_bytes + left, count, true};
  }

  DEVICE u32 repeated_value(u32 position, const Run& run) const {
    return words.load32(position + run.header_bytes) & low_bits((bit_width + 7) / 8 * 8);
  }
};
