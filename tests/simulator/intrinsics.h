// CUDA's keywords and intrinsics, as far as the kernels use them.
#pragma once
#include <type_traits>

#include "fibres.h"

#define WARPQUET_SIMULATOR
#define WARPQUET_BOUNDS_CHECKS

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __constant__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

#define threadIdx ::sim::thread_index
#define blockIdx ::sim::block_index
#define blockDim ::sim::block_size
using sim::dynamic_shared;

[[noreturn]] inline void bounds_failure(const char* file, int line) { sim::die("out of bounds", file, line); }

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

template <class A, class B, class T = decltype(A() + B())>
T min(A a, B b) {
  return (T)a < (T)b ? (T)a : (T)b;
}
template <class A, class B, class T = decltype(A() + B())>
T max(A a, B b) {
  return (T)a < (T)b ? (T)b : (T)a;
}

template <class To, class From>
To with_bits_of(From value) {
  To same{};
  __builtin_memcpy(&same, &value, min(sizeof(To), sizeof(From)));
  return same;
}
inline unsigned __float_as_uint(float x) { return with_bits_of<unsigned>(x); }
inline int __float_as_int(float x) { return with_bits_of<int>(x); }
inline float __uint_as_float(unsigned x) { return with_bits_of<float>(x); }
inline float __int_as_float(int x) { return with_bits_of<float>(x); }
inline long long __double_as_longlong(double x) { return with_bits_of<long long>(x); }
inline double __longlong_as_double(long long x) { return with_bits_of<double>(x); }
#define __log2f __builtin_log2f

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

inline uint64_t joined(unsigned low, unsigned high) { return (uint64_t)high << 32 | low; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return joined(low, high) >> by % 32; }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return joined(low, high) >> min(by, 32u); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return joined(low, high) << by % 32 >> 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return joined(low, high) << min(by, 32u) >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= (joined(low, high) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return picked;
}

inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += (signed char)(a >> i) * (signed char)(b >> i);
  return sum;
}

inline void __syncthreads() { sim::barrier(false); }
inline int __syncthreads_or(int flag) { return sim::barrier(flag) != 0; }
inline int __syncthreads_and(int flag) { return sim::barrier(!flag) == 0; }
inline int __syncthreads_count(int flag) { return sim::barrier(flag); }
inline void __syncwarp() { sim::exchange(0); }

// The kernels use only full masks.
template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  return with_bits_of<T>(sim::exchange(with_bits_of<uint64_t>(value))[lane % 32]);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

inline unsigned lanes_that_gave(uint64_t own, uint64_t wanted) {
  const uint64_t* given = sim::exchange(own);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; lane++) lanes |= (unsigned)(given[lane] == wanted) << lane;
  return lanes;
}
inline unsigned __ballot_sync(unsigned, bool flag) { return lanes_that_gave(flag, 1); }
inline int __any_sync(unsigned, bool flag) { return lanes_that_gave(flag, 1) != 0; }
inline int __all_sync(unsigned, bool flag) { return lanes_that_gave(!flag, 1) == 0; }
inline unsigned __match_any_sync(unsigned, uint64_t value) { return lanes_that_gave(value, value); }

template <class T>
T replace(T* address, std::common_type_t<T> value) {
  const T old = *address;
  *address = value;
  return old;
}
#define ATOMIC(name, result)                     \
  template <class T>                             \
  T name(T* address, std::common_type_t<T> by) { \
    return replace(address, result);             \
  }
ATOMIC(atomicAdd, *address + by)
ATOMIC(atomicAnd, by&* address)
ATOMIC(atomicOr, *address | by)
ATOMIC(atomicXor, *address ^ by)
ATOMIC(atomicMin, min(*address, by))
ATOMIC(atomicMax, max(*address, by))
ATOMIC(atomicSub, *address - by)
ATOMIC(atomicExch, by)
template <class T>
T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  return replace(address, *address == expected ? value : *address);
}
