// Runs a block's threads as fibres, which switch at barriers and warp collectives.
#pragma once
#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(hidden)
namespace sim {

// Every kernel takes one `Batch`: four spans.
struct Argument {
  uint64_t words[8];
};
using Kernel = void (*)(Argument);

struct Index {
  unsigned x;
};

extern Index thread_index, block_index, block_size;
extern unsigned char dynamic_shared[];

// Blocks, warps and lanes take their turns in a seeded random order.
void run_grid(Kernel kernel, const char* name, Argument argument, unsigned blocks, unsigned threads, size_t shared);

// Waits for the warp, and returns what each lane gave. A lane that has exited gives 0.
const uint64_t* exchange(uint64_t value);

// Waits for the block, and returns how many threads gave true.
unsigned barrier(bool flag);

[[noreturn]] void die(const char* problem, const char* file = "", int line = 0);

}  // namespace sim
#pragma GCC visibility pop
