#include "fibres.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#ifndef __x86_64__
#error "the switch between fibres is written for x86-64"
#endif

// Saves only the registers that a call preserves. `swapcontext` also makes a system call.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** from, void* to);
asm(R"(
  .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace sim {

constexpr size_t MAX_THREADS = 1024, MAX_SHARED = 96 << 10;
constexpr size_t STACK_BYTES = (64 << 10) + 320;  // the odd size spreads the stacks over the cache's sets

Index thread_index, block_index, block_size;
alignas(16) unsigned char dynamic_shared[MAX_SHARED];

namespace {

struct Warp {
  void* stacks[32];
  uint32_t alive;
  uint64_t given[2][32];  // a lane may give its next value while others still read this one
  unsigned round;
};

alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
Warp warps[MAX_THREADS / 32];
Warp* warp;
uint32_t waiting_turn, at_collective, at_barrier;  // sets of the current warp's lanes
bool descending;
unsigned num_flags, barrier_result;
void* scheduler;
Kernel kernel;
const char* kernel_name = "";
Argument argument;
std::minstd_rand random;

void* take_turn() {
  const unsigned lane = descending ? 31 - __builtin_clz(waiting_turn) : __builtin_ctz(waiting_turn);
  waiting_turn ^= 1u << lane;
  thread_index.x = (warp - warps) * 32 + lane;
  return warp->stacks[lane];
}

void yield() {
  void** own = &warp->stacks[thread_index.x % 32];
  switch_stack(own, waiting_turn ? take_turn() : scheduler);
}

void run_thread() {
  kernel(argument);
  warp->alive ^= 1u << thread_index.x % 32;
  yield();
}

// Runs the warp until all its lanes are at a barrier or have exited.
void run_warp() {
  do {
    waiting_turn = warp->alive, at_collective = at_barrier = 0;
    switch_stack(&scheduler, take_turn());
    if (at_collective && at_barrier) die("some lanes are at a barrier, and others at a warp collective");
    for (uint32_t gone = at_collective ? ~warp->alive : 0; gone; gone &= gone - 1) {
      warp->given[warp->round % 2][__builtin_ctz(gone)] = 0;
    }
    warp->round++;
  } while (at_collective);
}

void run_block(unsigned threads) {
  for (unsigned thread = 0; thread < threads; thread++) {
    void** top = (void**)(stacks[thread] + STACK_BYTES);
    top[-2] = (void*)run_thread;
    warps[thread / 32].stacks[thread % 32] = top - 8;
    warps[thread / 32].alive = ~0u;
  }
  const unsigned num_warps = threads / 32, first = random() % num_warps;
  descending = random() >> 8 & 1;
  for (bool any_alive = true; any_alive; barrier_result = num_flags) {
    any_alive = false, num_flags = 0;
    for (unsigned turn = 0; turn < num_warps; turn++) {
      warp = &warps[(first + (descending ? num_warps - turn : turn)) % num_warps];
      if (warp->alive) run_warp();
      any_alive |= warp->alive != 0;
    }
  }
}

}  // namespace

void run_grid(Kernel function, const char* name, Argument batch, unsigned blocks, unsigned threads, size_t shared) {
  kernel = function, kernel_name = name, argument = batch, block_size.x = threads;
  if (blocks == 0 || threads % 32 || threads > MAX_THREADS || shared > MAX_SHARED) die("no such launch is possible");
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const unsigned block : order) {
    block_index.x = block;
    memset(dynamic_shared, 0xcd, shared);
    run_block(threads);
  }
  kernel_name = "";
}

const uint64_t* exchange(uint64_t value) {
  uint64_t* const given = warp->given[warp->round % 2];
  given[thread_index.x % 32] = value;
  at_collective = 1;
  yield();
  return given;
}

unsigned barrier(bool flag) {
  num_flags += flag;
  at_barrier = 1;
  yield();
  return barrier_result;
}

void die(const char* problem, const char* file, int line) {
  fprintf(stderr, "simulator: %s (%s:%d, kernel '%s', block %u, thread %u)\n", problem, file, line, kernel_name,
          block_index.x, thread_index.x);
  abort();
}

}  // namespace sim

// What -fsanitize calls. Defining these saves linking its runtime.
struct Place {
  const char* file;
  int line;
};
#define ON_CHECK(name, problem) \
  extern "C" void __ubsan_handle_##name##_abort(Place* place) { sim::die(problem, place->file, place->line); }
ON_CHECK(type_mismatch_v1, "a misaligned access")
ON_CHECK(shift_out_of_bounds, "a shift by the whole width or more")
ON_CHECK(divrem_overflow, "a division by zero")
ON_CHECK(out_of_bounds, "an index outside its array")
