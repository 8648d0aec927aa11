// The types through which kernels reach global memory.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

// The names that cbindgen writes.
#define uint8_t u8
#define uint16_t u16
#define uint32_t u32
#define uint64_t u64
#define uintptr_t u64

#define DEVICE __device__ __forceinline__

// States what a kernel has already made sure of. Only the simulator and the debug build test it.
#ifdef WARPQUET_BOUNDS_CHECKS
#define ASSUME(condition) ((condition) ? (void)0 : bounds_failure(__FILE__, __LINE__))
#ifndef WARPQUET_SIMULATOR
__device__ __noinline__ inline void bounds_failure(const char* file, int line) {
  printf("out of bounds at %s:%d, block %u, thread %u\n", file, line, blockIdx.x, threadIdx.x);
  __trap();
}
#endif
#else
#define ASSUME(condition) ((void)0)
#endif

// Kernels load whole words, tables and windows, and ignore what they do not need. The debug build puts poison in
// place of that part. So no result can depend on it, and each uninitialised byte that initcheck reports is a fault.
#if defined(WARPQUET_BOUNDS_CHECKS) && !defined(WARPQUET_SIMULATOR)
#define WARPQUET_SANITIZED
#endif
constexpr u32 POISON = 0xcdcdcdcdu;

template <class T>
struct Span {
  T* data;
  u64 size;

  DEVICE T& operator[](u64 index) const {
    ASSUME(index < size);
    return global()[index];
  }

  DEVICE Span slice(u64 first, u64 count) const {
    ASSUME(first <= size && count <= size - first);
    return {data + first, count};
  }

  DEVICE Span from(u64 first) const { return slice(first, size - first); }

  template <class U>
  DEVICE Span<U> as() const {
    ASSUME((u64)data % alignof(U) == 0);
    return {(U*)data, size * sizeof(T) / sizeof(U)};
  }

  // Pointers that are loaded from memory would otherwise get slower, generic instructions.
  DEVICE T* global() const {
#ifndef WARPQUET_SIMULATOR
    __builtin_assume(__isGlobal(data));
#endif
    return data;
  }
};

using Bytes = Span<u8>;

#include "abi/read.h"

#ifdef WARPQUET_SANITIZED
__device__ __noinline__ inline u32 load_word_exactly(const u8* page, i64 position, u32 size) {
  u32 word = 0;
  for (i64 at = position + 3; at >= position; at--) word = word << 8 | (at >= 0 && at < size ? page[at] : (u8)POISON);
  return word;
}
#endif

// The aligned words around a page's bytes, which reach into its padding.
struct Words {
  const u32* origin;
  u32 skew;  // of the page's first byte in `origin[0]`
  u32 size;

  DEVICE explicit Words(Bytes page)
      : origin((const u32*)(page.global() - ((u64)page.data & 3))), skew((u64)page.data & 3), size(page.size) {}

  DEVICE u32 operator[](i32 index) const {
    ASSUME(4ll * index >= -(i64)PAGE_PADDING && 4ll * index + 4 <= (i64)size + PAGE_PADDING);
#ifdef WARPQUET_SANITIZED
    const i64 position = 4ll * index - skew;
    if (position < 0 || position + 4 > size) return load_word_exactly((const u8*)origin + skew, position, size);
#endif
    return origin[index];
  }

  // The four bytes at a position of the page.
  DEVICE u32 load32(u32 position) const {
    const u32 at = position + skew;
    return __funnelshift_r((*this)[at / 4], (*this)[at / 4 + 1], at * 8);
  }

  DEVICE u64 load64(u32 position) const {
    const u32 at = position + skew, middle = (*this)[at / 4 + 1];
    return __funnelshift_r((*this)[at / 4], middle, at * 8) | (u64)__funnelshift_r(middle, (*this)[at / 4 + 2], at * 8)
                                                                  << 32;
  }

  // The position may lie a little before the page.
  DEVICE uint4 load128(i32 position) const {
    const i32 at = position + (i32)skew, index = at >> 2;
    const u32 b = (*this)[index + 1], c = (*this)[index + 2], d = (*this)[index + 3], shift = (u32)at * 8;
    return make_uint4(__funnelshift_r((*this)[index], b, shift), __funnelshift_r(b, c, shift),
                      __funnelshift_r(c, d, shift), __funnelshift_r(d, (*this)[index + 4], shift));
  }

  // The 32 bits from bit `bit` after a position.
  DEVICE u32 load_bits(u32 position, u32 bit) const {
    const u32 at = position + skew, first = (at & 3) * 8 + bit, index = at / 4 + first / 32;
    return __funnelshift_r((*this)[index], (*this)[index + 1], first);
  }
};

// Offsets of four or eight bytes.
struct Offsets {
  Bytes bytes;
  u32 width;

  DEVICE u64 count() const { return width == 4 ? bytes.size / 4 : bytes.size / 8; }

  DEVICE u64 operator[](u64 index) const { return width == 4 ? bytes.as<u32>()[index] : bytes.as<u64>()[index]; }

  DEVICE void set(u64 index, u64 offset) const {
    if (width == 4) {
      bytes.as<u32>()[index] = offset;
    } else {
      bytes.as<u64>()[index] = offset;
    }
  }
};
