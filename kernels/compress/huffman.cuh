// Builds the Huffman code of a zstd block's literals, and its description (RFC 8878, 4.2.1).
// A block of 256 threads works together, one for each literal.
#pragma once
#include "compress/fse.cuh"

constexpr u32 MAX_CODE_BITS = 11;

struct HuffmanBuilder {
  u32 keys[256];  // count << 8 | literal
  // The leaves from the rarest up, and from 256 on the inner nodes as they are made.
  u32 node_counts[512];
  u16 parents[512];
  u8 lengths[256];
  FseEncoder weight_encoder;
  u8 description[288];

  // Returns the `code << 4 | length` of this thread's literal. At least two of the `distinct` literals occur.
  DEVICE u32 build(u32 count, u32 distinct, u32 total) {
    const u32 literal = threadIdx.x, key = count << 8 | literal, root = 256 + distinct - 2;
    keys[literal] = key;
    __syncthreads();
    u32 leaf = 0, length;
    for (u32 other = 0; other < 256; other++) leaf += keys[other] < key;
    // The rare literals count for more and more until the tree is shallow enough.
    u32 floor = total * 3 >> (MAX_CODE_BITS + 1);
    do {
      node_counts[leaf] = max(count, floor);
      floor += floor / 2 + 1;
      __syncthreads();
      if (literal == 0) join_nodes(256 - distinct, root);
      __syncthreads();
      length = 0;
      for (u32 node = leaf; count && node != root; node = parents[node]) length++;
      lengths[literal] = length;
    } while (__syncthreads_or(length > MAX_CODE_BITS));

    // Longer codes come first, and then smaller literals.
    u32 before = 0;
    for (u32 other = 0; other < 256; other++) {
      const u32 its = lengths[other];
      if (its > length || (its == length && other < literal)) before += 1 << (MAX_CODE_BITS - its);
    }
    return count ? before >> (MAX_CODE_BITS - length) << 4 | length : 0;
  }

  // Inner nodes are made in the order of their counts, so the two rarest are at the heads of two queues.
  DEVICE void join_nodes(u32 leaf, u32 root) {
    for (u32 made = 256, inner = 256; made <= root; made++) {
      u32 sum = 0;
      for (u32 child = 0; child < 2; child++) {
        const u32 of_leaf = leaf < 256 ? node_counts[leaf] : ~0u, of_inner = inner < made ? node_counts[inner] : ~0u;
        parents[of_leaf <= of_inner ? leaf++ : inner++] = made;
        sum += min(of_leaf, of_inner);
      }
      node_counts[made] = sum;
    }
  }

  // One warp writes `description`, and returns its size, or 0 if the format has no room for it.
  DEVICE u32 describe() {
    const u32 lane = lane_id();
    u32 depth = 0, count = 0;  // the last literal's weight is implied
    for (u32 literal = lane; literal < 256; literal += 32) {
      if (lengths[literal]) depth = max(depth, (u32)lengths[literal]), count = literal;
    }
    depth = ~warp_min(~depth), count = ~warp_min(~count);
    const auto weight = [&](u32 literal) { return lengths[literal] ? depth + 1 - lengths[literal] : 0; };

    // A table of one symbol cannot be described, so two weights always count as seen.
    weight_encoder.counts[lane] = lane < 2, weight_encoder.counts[lane + 32] = 0;
    __syncwarp();
    for (u32 literal = lane; literal < count; literal += 32) atomicAdd(&weight_encoder.counts[weight(literal)], 1u);
    __syncwarp();
    weight_encoder.fit(6);

    u32 size = 0;
    if (lane == 0) {
      size = count >= 2 ? describe_with_fse(count, weight) : 0;
      if (count <= 128 && (size == 0 || size > 1 + (count + 1) / 2)) {
        HeaderWriter header(description);
        header.add(127 + count, 8);
        for (u32 i = 0; i < count; i += 2) header.add(weight(i) << 4 | (i + 1 < count ? weight(i + 1) : 0), 8);
        size = header.size;
      }
    }
    __syncwarp();
    return __shfl_sync(ALL_LANES, size, 0);
  }

  // Two states take turns.
  template <class Weight>
  DEVICE u32 describe_with_fse(u32 count, Weight weight) {
    const FseEncoder& fse = weight_encoder;
    HeaderWriter header(description + 1);
    fse.describe(header);
    u32 later = fse.last_state(weight(count - 1)), earlier = fse.last_state(weight(count - 2));
    for (u32 literal = count - 2; literal-- > 0;) {
      u32 state = later;
      const u32 marked = fse.step(state, weight(literal));
      header.add(unmarked(marked), marked_width(marked));
      later = earlier, earlier = state;
    }
    header.add(unmarked(later), fse.log);
    header.add(earlier, fse.log + 1);  // a state's top bit serves as the end mark
    header.end_byte();
    description[0] = header.size;
    return header.size < 128 ? 1 + header.size : 0;
  }
};
