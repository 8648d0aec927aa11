// The bytes around a position of a page, held in registers to be hashed and compared.
#pragma once
#include "common/span.cuh"

// The four bytes before a position, and `4 * COUNT` from it on.
template <u32 COUNT>
struct Context {
  u32 words[1 + COUNT];

  DEVICE Context(const Words& page, i32 position) {
    const i32 at = position + page.skew, index = at >> 2;
#pragma unroll
    for (i32 i = 0; i <= (i32)COUNT; i++) words[i] = __funnelshift_r(page[index + i - 1], page[index + i], at * 8);
  }

  DEVICE u32 at(u32 i) const {
    return i % 4 ? __funnelshift_r(words[1 + i / 4], words[2 + i / 4], 8 * i) : words[1 + i / 4];
  }
};

DEVICE u32 equal_low_bytes(u32 difference) { return __clz(__brev(difference)) / 8; }

DEVICE u32 equal_low_bytes(u32 x, u32 y, u32 z, u32 w) {
  return (x ? 0 : y ? 4 : z ? 8 : 12) + equal_low_bytes(x ? x : y ? y : z ? z : w);
}
