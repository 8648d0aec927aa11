// Turns literals and matches into bytes, with a whole block. Every codec's parser feeds it.
//
// Each output byte becomes a value (a literal, or output before the window) or a pointer into the window.
// Pointer jumping then resolves the pointers, so no thread waits for another.
#pragma once
#include "common/batch.cuh"
#include "common/copy.cuh"

// Turing has too little shared memory for 512.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr u32 THREADS = 256;
#else
constexpr u32 THREADS = 512;
#endif
constexpr u32 WARPS = THREADS / 32;
constexpr u32 MAX_ELEMENTS = THREADS * 8 + 2;
constexpr u32 LITERAL = 0x80000000u;  // marks a source in the literals, and not in the output

#define DECOMPRESSOR extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)

#ifndef WARPQUET_SIMULATOR
extern __shared__ uint4 dynamic_shared[];
#endif

// A decompressor's shared memory. `parser` is lost in `execute`.
template <class Parser>
struct Executor {
  static constexpr u32 WINDOW = THREADS * 32, IN_FLIGHT = 4, STRIDE = THREADS * IN_FLIGHT;
  static constexpr u32 KNOWN = 0x8000;  // marks a cell that holds its byte

  union {
    Parser parser;
    u16 cells[WINDOW];
  };
  uint2 rows[WARPS][32];  // the element of a row's first byte, and the later bytes that start an element
  u64 warp_sums[WARPS];
  u32 starts[MAX_ELEMENTS + 1];  // element e writes [starts[e], starts[e + 1]), which is not empty
  u32 deltas[MAX_ELEMENTS];      // and its byte p comes from p + deltas[e]
  u32 warp_firsts[WARPS];
  u32 next;

  DEVICE static Executor& of_block() {
    static_assert(sizeof(Executor) <= THREADS * DECOMPRESS_SHARED_PER_THREAD, "the host gives less");
    return *(Executor*)dynamic_shared;
  }

  DEVICE void set_literal(u32 element, u32 start, u32 source) { set(element, start, LITERAL + source - start); }

  DEVICE void set_match(u32 element, u32 start, u32 offset) { set(element, start, -offset); }

  DEVICE void set(u32 element, u32 start, u32 delta) {
    ASSUME(element < MAX_ELEMENTS);
    starts[element] = start;
    deltas[element] = delta;
  }

  // Writes output [from, to) from `count` checked elements, and ends with a barrier. Earlier output is complete.
  // Returns the lowest position that this thread read.
  DEVICE u32 execute(u32 count, Bytes literals, Bytes output, u32 from, u32 to) {
    u32 lowest = NONE;
    for (u32 base = from; base < to; base += WINDOW) {
      const u32 size = min(to - base, WINDOW);
      describe_rows(count, base, to);
      lowest = min(lowest, fill_cells(literals, output, base, size));
      __syncthreads();
      resolve_cells(output.slice(base, size));
      __syncthreads();
    }
    return lowest;
  }

  // One lane describes each of the warp's rows of 32 bytes.
  DEVICE void describe_rows(u32 count, u32 base, u32 to) {
    const u32 first = base + lane_id() / IN_FLIGHT * STRIDE + (warp_id() * IN_FLIGHT + lane_id() % IN_FLIGHT) * 32;
    u32 element = 0, later = 0;
    if (first < to) {
      for (u32 half; (half = count / 2); count -= half) {
        if (starts[element + half] <= first) element += half;
      }
      const u32 width = min(to - first, 32u);
      for (u32 i = element + 1, at; (at = starts[i] - first) < width; i++) later |= 1u << at;
    }
    rows[warp_id()][lane_id()] = make_uint2(element, later);
    __syncwarp();
  }

  DEVICE u32 fill_cells(Bytes literals, Bytes output, u32 base, u32 size) {
    const u32 lane = lane_id(), up_to_lane = ALL_LANES >> (31 - lane);
    u32 lowest = NONE;
    for (u32 at = warp_id() * IN_FLIGHT * 32 + lane, row = 0; at - lane < size; at += STRIDE, row += IN_FLIGHT) {
      u32 cell[IN_FLIGHT];
#pragma unroll
      for (u32 k = 0; k < IN_FLIGHT; k++) {
        const uint2 described = rows[warp_id()][row + k];
        const u32 i = at + k * 32, source = base + i + deltas[described.x + __popc(described.y & up_to_lane)];
        const u8* buffer = source & LITERAL ? literals.global() - LITERAL : output.global();
        cell[k] = i < size ? source - base : KNOWN;
        if (i < size && cell[k] >= WINDOW) {
          ASSUME(source & LITERAL ? source - LITERAL < literals.size : source < base);
          cell[k] = KNOWN | buffer[source];
          lowest = min(lowest, source);
        }
      }
#pragma unroll
      for (u32 k = 0; k < IN_FLIGHT; k++) cells[at + k * 32] = cell[k];
    }
    return lowest;
  }

#ifdef WARPQUET_SANITIZED
  // Barriers take the place of the race below, so that whatever racecheck reports is a fault.
  DEVICE void resolve_cells(Bytes window) {
    for (u32 at = threadIdx.x; at - threadIdx.x < window.size; at += THREADS) {
      u32 cell = at < window.size ? cells[at] : KNOWN;
      while (__syncthreads_or(cell < KNOWN)) {
        if (cell < KNOWN) cell = cells[cell];
        __syncthreads();
        cells[at] = cell;
      }
      if (at < window.size) window[at] = cell;
    }
  }
#else
  // This races on purpose. A cell is stored whole, and always holds its byte or an earlier cell with the same byte.
  // So any value that a thread reads is right, and each jump leads further back, which ends at a known cell.
  DEVICE void resolve_cells(Bytes window) {
    volatile u16* const racing = cells;
    const u32 size = window.size;
    for (u32 at = warp_id() * IN_FLIGHT * 32 + lane_id(); at - lane_id() < size; at += STRIDE) {
      u32 cell[IN_FLIGHT];
#pragma unroll
      for (u32 k = 0; k < IN_FLIGHT; k++) cell[k] = racing[at + k * 32];
      while (__any_sync(ALL_LANES, !(cell[0] & cell[1] & cell[2] & cell[3] & KNOWN))) {
#pragma unroll
        for (u32 k = 0; k < IN_FLIGHT; k++) {
          if (cell[k] < KNOWN) cell[k] = racing[cell[k]];
        }
#pragma unroll
        for (u32 k = 0; k < IN_FLIGHT; k++) racing[at + k * 32] = cell[k];
      }
#pragma unroll
      for (u32 k = 0; k < IN_FLIGHT; k++) {
        if (at + k * 32 < size) window[at + k * 32] = cell[k];
      }
    }
  }
#endif
};
