// Decompresses gzip (RFC 1952) and its DEFLATE blocks (RFC 1951).
//
// Grid: a block for each page. Each thread guesses that a symbol starts at its slice of the bits. A prefix code
// soon falls into step, so a few rounds in which a thread starts where its neighbour ended repair the guesses.
#include "common/crc32.cuh"
#include "decompress/execute.cuh"

constexpr u32 SLICE_BITS = 120;  // a multiple of the common code lengths, so that codes of one length stay in step
constexpr u32 END_OF_BLOCK = 256, NO_SYMBOL = 511;
constexpr u32 ENDED = 1u << 30, BROKEN = 1u << 31;  // flags on a slice's exit

struct Coded {
  u32 symbol, length;
};

template <u32 FAST_BITS, u32 SYMBOLS>
struct PrefixCode {
  u16 fast[1 << FAST_BITS];  // symbol << 4 | length, or 0 for a longer code
  u16 sorted[SYMBOLS];
  u16 counts[16];

  DEVICE Coded search(u32 bits, u32 max_length) const {
    for (u32 length = 1, code = 0, first = 0, index = 0; length <= max_length; length++, bits /= 2) {
      code = code * 2 + bits % 2;
      if (code - first < counts[length]) return {sorted[index + code - first], length};
      index += counts[length];
      first = (first + counts[length]) * 2;
    }
    return {NO_SYMBOL, 0};
  }

  DEVICE Coded read(u32 bits) const {
    const u32 cell = fast[bits % (1 << FAST_BITS)];
    return cell ? Coded{cell >> 4, cell % 16} : search(bits, 15);
  }

  // The whole block builds the code. False if it has more codes than fit.
  DEVICE bool build(const u8* lengths, u32 count) {
    __syncthreads();
    for (u32 length = warp_id(); length < 16; length += WARPS) {
      u32 same = 0;
      for (u32 symbol = lane_id(); symbol < count; symbol += 32) same += lengths[symbol] == length;
      same = warp_sum(same);
      if (lane_id() == 0) counts[length] = same;
    }
    __syncthreads();
    for (u32 symbol = threadIdx.x; symbol < count; symbol += THREADS) {
      u32 rank = 0;
      for (u32 length = 1; length < lengths[symbol]; length++) rank += counts[length];
      for (u32 earlier = 0; earlier < symbol; earlier++) rank += lengths[earlier] == lengths[symbol];
      if (lengths[symbol]) sorted[rank] = symbol;
    }
    __syncthreads();
    for (u32 bits = threadIdx.x; bits < 1 << FAST_BITS; bits += THREADS) {
      const Coded coded = search(bits, FAST_BITS);
      fast[bits] = coded.length ? coded.symbol << 4 | coded.length : 0;
    }
    u32 used = 0;
    for (u32 length = 1; length < 16; length++) used += counts[length] << (15 - length);
    __syncthreads();
    return used <= 1 << 15;
  }
};

struct GzipRound {
  u32 exits[THREADS];
};

using Gzip = Executor<GzipRound>;

struct Codes {
  PrefixCode<10, 288> literals;
  PrefixCode<8, 32> distances;
  u8 lengths[288 + 32];
};

// A position in the input, and in the output of the current member.
struct Inflater {
  Bytes input, output;
  u32 byte, bit, written;

  DEVICE u32 peek(u32 ahead = 0) const { return Words(input).load_bits(byte, bit + ahead); }

  DEVICE void skip(u32 bits) {
    byte += (bit + bits) / 8;
    bit = (bit + bits) % 8;
  }

  DEVICE u32 take(u32 bits) {
    const u32 value = peek() & low_bits(bits);
    return skip(bits), value;
  }

  DEVICE void align() { skip(-bit % 8); }

  DEVICE bool inside() const { return byte + (bit > 0) <= input.size; }
};

// One thread expands the run-length coded code lengths. Returns the bits that they take, or NONE.
DEVICE u32 read_code_lengths(const Inflater& at, Codes& codes, u32 count) {
  u32 bits_read = 0;
  for (u32 done = 0; done < count;) {
    const u32 bits = at.peek(bits_read);
    const Coded coded = codes.distances.read(bits);
    const u32 symbol = coded.symbol, extra = symbol < 16 ? 0 : symbol == 16 ? 2 : symbol == 17 ? 3 : 7;
    const u32 repeats = (symbol < 16 ? 1 : symbol < 18 ? 3 : 11) + (bits >> coded.length & low_bits(extra));
    if (symbol == NO_SYMBOL || repeats > count - done || (symbol == 16 && done == 0)) return NONE;
    const u32 length = symbol < 16 ? symbol : symbol == 16 ? codes.lengths[done - 1] : 0;
    for (u32 i = 0; i < repeats; i++) codes.lengths[done++] = length;
    bits_read += coded.length + extra;
  }
  return bits_read;
}

__device__ const u8 LENGTH_ORDER[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

DEVICE bool read_codes(Inflater& at, Codes& codes, bool fixed) {
  u32 num_literals = 288, num_distances = 32;
  __syncthreads();
  if (fixed) {
    for (u32 i = threadIdx.x; i < 320; i += THREADS) {
      codes.lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
    }
  } else {
    num_literals = at.take(5) + 257;
    num_distances = at.take(5) + 1;
    const u32 num_lengths = at.take(4) + 4;
    if (threadIdx.x < 19) {
      codes.lengths[LENGTH_ORDER[threadIdx.x]] = threadIdx.x < num_lengths ? at.peek(3 * threadIdx.x) % 8 : 0;
    }
    at.skip(3 * num_lengths);
    if (!codes.distances.build(codes.lengths, 19)) return false;
    u32& bits_read = Gzip::of_block().next;
    if (threadIdx.x == 0) bits_read = read_code_lengths(at, codes, num_literals + num_distances);
    __syncthreads();
    if (bits_read == NONE) return false;
    at.skip(bits_read);
  }
  return codes.literals.build(codes.lengths, num_literals) &&
         codes.distances.build(codes.lengths + num_literals, num_distances) && at.inside();
}

// Reads the symbols that start in bits [entry, stop), and returns where the next one starts.
template <class Literal, class Match>
DEVICE u32 read_slice(const Inflater& at, const Codes& codes, u32 entry, u32 stop, Literal literal, Match match) {
  while (entry < stop) {
    u32 bits = at.peek(entry);
    const Coded first = codes.literals.read(bits);
    entry += first.length;
    if (first.symbol < END_OF_BLOCK) {
      literal(first.symbol);
      continue;
    }
    if (first.symbol == END_OF_BLOCK) return entry | ENDED;
    const u32 code = first.symbol - 257, extra = code < 8 || code >= 28 ? 0 : code / 4 - 1;
    const u32 base = code < 8 ? code + 3 : code == 28 ? 258 : ((4 + code % 4) << extra) + 3;
    const u32 length = base + (bits >> first.length & low_bits(extra));
    bits = at.peek(entry += extra);
    const Coded second = codes.distances.read(bits);
    if (code > 28 || second.symbol > 29) return BROKEN;
    const u32 far_extra = second.symbol < 4 ? 0 : second.symbol / 2 - 1;
    const u32 far_base = second.symbol < 4 ? second.symbol + 1 : ((2 + second.symbol % 2) << far_extra) + 1;
    match(length, far_base + (bits >> second.length & low_bits(far_extra)));
    entry += second.length + far_extra;
  }
  return entry;
}

// Decodes up to a slice for each thread. Returns the last exit's flags.
DEVICE u32 decode_round(Inflater& at, const Codes& codes) {
  Gzip& shared = Gzip::of_block();
  const u32 bits_left = min((u32)at.input.size - at.byte, THREADS * 16) * 8 - at.bit;
  const u32 stop = min((threadIdx.x + 1) * SLICE_BITS, bits_left);
  u32 entry = NONE, wanted = threadIdx.x * SLICE_BITS, exit = 0, elements = 0, bytes = 0, first_end;
  for (;;) {
    if (wanted != entry) {
      bool in_literals = false;
      entry = wanted, elements = bytes = 0;
      exit = read_slice(
          at, codes, entry, stop, [&](u32) { elements += !in_literals, bytes++, in_literals = true; },
          [&](u32 length, u32) { elements++, bytes += length, in_literals = false; });
      if (entry >= bits_left) exit = BROKEN;
      shared.parser.exits[threadIdx.x] = exit;
    }
    first_end = block_first(shared.warp_firsts, exit >= ENDED);
    // A slice after one that ended keeps its guess, since that end may be a false one.
    if (threadIdx.x && shared.parser.exits[threadIdx.x - 1] < ENDED) wanted = shared.parser.exits[threadIdx.x - 1];
    if (!__syncthreads_or(wanted != entry && threadIdx.x <= first_end)) break;
  }

  u64 total;
  const u64 own = (u64)elements << 32 | bytes, before = block_exclusive_sum(shared.warp_sums, own, total);
  const u32 used = block_first(shared.warp_firsts, threadIdx.x > first_end || (before + own) >> 32 > MAX_ELEMENTS);
  u32 element = before >> 32, position = at.written + (u32)before;
  bool bad = threadIdx.x < used && position + bytes > at.output.size, in_literals = false;
  if (threadIdx.x < used && !bad) {
    // Literals go straight to their places, and the executor finds them there.
    const auto literal = [&](u32 value) {
      if (!in_literals) shared.set_literal(element++, position, position);
      at.output[position++] = value, in_literals = true;
    };
    const auto match = [&](u32 length, u32 distance) {
      shared.set_match(element++, position, distance);
      bad |= distance > position, position += length, in_literals = false;
    };
    read_slice(at, codes, entry, stop, literal, match);
    if (threadIdx.x + 1 == used) shared.starts[element] = position, shared.next = element;
  }
  const u32 last_exit = shared.parser.exits[used - 1];
  if (__syncthreads_or(bad) || last_exit & BROKEN) return BROKEN;
  const u32 count = shared.next, end = shared.starts[count];
  shared.execute(count, at.output, at.output, at.written, end);
  at.written = end;
  at.skip(last_exit & ~ENDED);
  return at.inside() ? last_exit & ENDED : BROKEN;
}

DEVICE bool copy_stored(Inflater& at) {
  at.align();
  const u32 size = at.take(16), complement = at.take(16);
  if (size + complement != 0xffff || at.byte + size > at.input.size || size > at.output.size - at.written) return false;
  copy_together(at.output.slice(at.written, size), at.input.from(at.byte), threadIdx.x, THREADS);
  at.byte += size, at.written += size;
  return true;
}

DEVICE bool skip_member_header(Inflater& at) {
  constexpr u32 HEADER_CRC = 2, EXTRA = 4, NAME = 8, COMMENT = 16;
  if (at.take(24) != 0x088b1f) return false;
  const u32 flags = at.take(8);
  at.byte += 6;
  if (flags & EXTRA) {
    const u32 size = at.take(16);
    at.byte += size;
  }
  for (u32 text = NAME; text <= COMMENT; text *= 2) {
    while (flags & text && at.inside() && at.take(8)) continue;
  }
  at.byte += flags & HEADER_CRC;
  return flags < 32 && at.inside();
}

DEVICE bool inflate_member(Inflater& at, Codes& codes) {
  if (!skip_member_header(at)) return false;
  for (bool last = false; !last;) {
    last = at.take(1);
    const u32 kind = at.take(2);
    if (kind == 3 || !(kind == 0 ? copy_stored(at) : read_codes(at, codes, kind == 1))) return false;
    u32 flags = kind == 0 ? ENDED : 0;
    while (!flags) flags = decode_round(at, codes);
    if (flags == BROKEN) return false;
  }
  at.align();
  return true;
}

DECOMPRESSOR gzip(const Batch<DecompressJob> batch) {
  __shared__ Codes codes;
  const DecompressJob* job = block_job(batch);
  if (!job) return;
  Inflater at = {job->input, job->output, 0, 0, 0};
  while (at.byte < at.input.size) {
    const bool inflated = inflate_member(at, codes);
    const u32 crc = inflated ? at.take(32) : 0;
    if (!inflated || at.take(32) != at.written || !at.inside()) return fail(batch, job->page, Fault::Compression);
    at.output = at.output.from(at.written);
    at.written = 0;
    if (threadIdx.x == 0) job->checksum[0] ^= crc_shift(crc, at.output.size);
  }
  if (at.output.size) fail(batch, job->page, Fault::Compression);
}
