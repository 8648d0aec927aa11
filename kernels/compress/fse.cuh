// Fits an FSE table to the counts of up to 64 symbols, describes it, and encodes with it (RFC 8878, 4.1).
#pragma once
#include "compress/bits.cuh"

// The bits of a step then fit in a byte, below a mark that gives their number.
constexpr u32 FSE_MAX_LOG = 7;

// A state is its cell plus the table's size. With one symbol the table has one cell, and steps have no bits.
struct FseEncoder {
  u32 counts[64];  // of each symbol, and after `fit` its cells
  u32 rules[64];   // the first of its `states` less its cells : 16, and what gives a step's width : 16
  u8 states[1 << FSE_MAX_LOG], cell_symbols[1 << FSE_MAX_LOG];
  u32 log;

  // The whole warp calls it.
  DEVICE void fit(u32 max_log) {
    const u32 lane = lane_id(), seen[2] = {counts[lane], counts[lane + 32]}, total = warp_sum(seen[0] + seen[1]);
    const u32 distinct = warp_sum<u32>((seen[0] > 0) + (seen[1] > 0));
    const u32 bits = distinct == 1 ? 0 : total <= 32 ? 5 : total <= 128 ? 6 : max_log, size = 1 << bits;
    u32 cells[2];
    for (u32 i = 0; i < 2; i++) cells[i] = seen[i] ? max(1u, seen[i] * (size - distinct) / total) : 0;
    // Each spare cell goes to the symbol that gains the most from it.
    for (u32 spare = size - warp_sum(cells[0] + cells[1]); spare; spare--) {
      const auto claim = [&](u32 i) { return (seen[i] << 10) / (2 * cells[i] + 1) << 6 | (lane + 32 * i); };
      const u32 winner = ~warp_min(~max(claim(0), claim(1))) % 64;
      cells[0] += winner == lane, cells[1] += winner == lane + 32;
    }

    u32 firsts[2], taken = 0;
    for (u32 i = 0; i < 2; i++) {
      const u32 symbol = lane + 32 * i, widest = bits - top_bit(cells[i] | 1);
      firsts[i] = take_in_turn(taken, cells[i]);
      counts[symbol] = cells[i];
      rules[symbol] = (firsts[i] - cells[i]) << 16 | ((widest << 8) - (cells[i] << widest) & 0xffff);
      for (u32 k = 0; k < cells[i]; k++)
        cell_symbols[(firsts[i] + k) * (size / 2 + size / 8 + 3) & (size - 1)] = symbol;
    }
    if (lane == 0) log = bits;
    __syncwarp();
    for (u32 cell = 0; cell < size; cell++) {
      if (cell_symbols[cell] == lane) states[firsts[0]++] = size + cell;
      if (cell_symbols[cell] == lane + 32) states[firsts[1]++] = size + cell;
    }
    __syncwarp();
  }

  DEVICE void describe(HeaderWriter& header) const {
    header.add(log - 5, 4);
    for (u32 symbol = 0, left = 1 << log; left; symbol++) {
      const u32 value = counts[symbol] + 1, width = top_bit(left + 1), half = 1 << width, shorter = 2 * half - left - 2;
      header.add(value >= half ? value + shorter : value, width + (value >= shorter));
      left -= counts[symbol];
      if (counts[symbol]) continue;
      u32 zeros = 0;
      while (counts[symbol + 1] == 0) symbol++, zeros++;
      for (; zeros >= 3; zeros -= 3) header.add(3, 2);
      header.add(zeros, 2);
    }
    header.end_byte();
  }

  // The state of a stream's last symbol. Leaving it takes the most bits, which is how Huffman weights show their end.
  DEVICE u32 last_state(u32 symbol) const { return states[((i32)rules[symbol] >> 16) + counts[symbol]]; }

  // Steps back to the state of the symbol before, and returns the step's marked bits.
  DEVICE u32 step(u32& state, u32 symbol) const {
    const u32 rule = rules[symbol], width = (state + rule) >> 8 & 255, marked = 1 << width | (state & low_bits(width));
    state = states[((i32)rule >> 16) + (state >> width)];
    return marked;
  }

  // The warp replaces symbols by their marked bits, and returns the state of the first. The array is aligned to 16
  // bytes at both ends.
  //
  // Each lane takes a stretch and guesses the state that it is entered with. Steps soon forget a state, so the guesses
  // mostly settle in two rounds, and in the worst case one more is right after each round.
  DEVICE u32 encode(Bytes symbols, u32 count) const {
#ifdef WARPQUET_SANITIZED
    for (u32 i = count + lane_id(); i < symbols.size; i += 32) symbols[i] = (u8)POISON;
    __syncwarp();
#endif
    const Span<uint4> groups = symbols.as<uint4>();
    const u32 share = (groups.size + 31) / 32, first = min(lane_id() * share, (u32)groups.size);
    const u32 end = min(first + share, (u32)groups.size), last_symbol = symbols[count - 1],
              last = last_state(last_symbol);
    const auto walk = [&](u32 state, bool writes) {
      uint4 ahead = groups[end - 1];
      for (u32 group = end; group-- > first;) {
        const uint4 loaded = ahead;
        if (group > first) ahead = groups[group - 1];
        u32 out[4] = {};
#pragma unroll
        for (i32 i = 15; i >= 0; i--) {
          // Without a branch, the rules of all 16 are loaded before the chain of states starts.
          const bool has_step = group * 16 + i + 1 < count;
          u32 next = state;
          const u32 marked = step(next, has_step ? byte_of(loaded, i) : last_symbol);
          state = has_step ? next : state, out[i / 4] |= (has_step ? marked : 1) << i % 4 * 8;
        }
        if (writes) groups[group] = make_uint4(out[0], out[1], out[2], out[3]);
      }
      return state;
    };
    u32 entry = last, exit = walk(entry, false);
    while (true) {
      const u32 later = __shfl_down_sync(ALL_LANES, exit, 1);
      const bool was_wrong = lane_id() < 31 && later != entry;
      if (!__any_sync(ALL_LANES, was_wrong)) break;
      if (was_wrong) entry = later, exit = walk(entry, false);
    }
    return __shfl_sync(ALL_LANES, walk(entry, true), 0);
  }
};

DEVICE u32 marked_width(u32 marked) { return top_bit(marked); }
DEVICE u32 unmarked(u32 marked) { return marked ^ 1 << top_bit(marked); }
