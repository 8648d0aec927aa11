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

// A `Context<4>` for lanes that are far apart. The cache looks up each line once for each load, so the loads are
// wide. Only `difference` waits for them.
struct ScatteredContext {
  uint4 low, high;
  u32 last;
  u32 skew;  // of the first wanted byte in `low`

  DEVICE void load(const Words& page, i32 position) {
    const u8* const start = (const u8*)page.origin + (position + (i32)page.skew - 4);
    ASSUME(position >= -4 && position + 32 <= (i32)min(page.size, 1u << 30) + (i32)PAGE_PADDING);
    skew = (u64)start % 16;
    const uint4* const aligned = (const uint4*)(start - skew);
    low = aligned[0], high = aligned[1], last = skew > 12 ? aligned[2].x : 0;
  }

  DEVICE void difference(const Context<4>& own, u32 (&words)[5]) const {
    u32 all[9] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w, last};
#pragma unroll
    for (u32 i = 0; i < 7; i++) all[i] = skew & 8 ? all[i + 2] : all[i];
#pragma unroll
    for (u32 i = 0; i < 6; i++) all[i] = skew & 4 ? all[i + 1] : all[i];
#pragma unroll
    for (u32 i = 0; i < 5; i++) words[i] = __funnelshift_r(all[i], all[i + 1], 8 * skew) ^ own.words[i];
  }
};

DEVICE u32 equal_low_bytes(u32 difference) { return __clz(__brev(difference)) / 8; }

DEVICE u32 equal_low_bytes(u32 x, u32 y, u32 z, u32 w) {
  return (x ? 0 : y ? 4 : z ? 8 : 12) + equal_low_bytes(x ? x : y ? y : z ? z : w);
}
