// Arithmetic on CRC-32 remainders, in the reflected form that gzip and Parquet use.
#pragma once
#include "common/span.cuh"

DEVICE u32 crc_times_x(u32 remainder) { return remainder >> 1 ^ (remainder & 1 ? 0xedb88320u : 0); }

DEVICE u32 crc_multiply(u32 a, u32 b) {
  u32 product = 0;
  for (; a; a <<= 1, b = crc_times_x(b)) product ^= a >> 31 ? b : 0;
  return product;
}

// What a part's remainder adds to the whole, when `num_bytes` follow that part.
DEVICE u32 crc_shift(u32 remainder, u32 num_bytes) {
  constexpr u32 X_TO_THE_8 = 1u << 23;
  for (u32 power = X_TO_THE_8; num_bytes; num_bytes /= 2, power = crc_multiply(power, power)) {
    if (num_bytes & 1) remainder = crc_multiply(remainder, power);
  }
  return remainder;
}
