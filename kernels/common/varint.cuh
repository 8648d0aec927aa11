// Unsigned LEB128 integers.
#pragma once
#include "common/span.cuh"

// Reads one at `position` and moves past it. False if it is cut short or has over ten bytes.
DEVICE bool read_varint(Bytes bytes, u32& position, u64& value) {
  value = 0;
  for (u32 shift = 0; shift < 70 && position < bytes.size; shift += 7) {
    const u32 byte = bytes[position++];
    value |= (u64)(byte & 127) << shift;
    if (byte < 128) return true;
  }
  return false;
}

DEVICE u64 from_zigzag(u64 value) { return value >> 1 ^ -(value & 1); }
