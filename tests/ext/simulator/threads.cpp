#include "threads.h"

#include <dlfcn.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <sstream>
#include <utility>

namespace simulator {
namespace {

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 64 << 10, kMostSharedBytes = 99 << 10;

enum class State { Ready, AtWarp, AtBlock, Done };

struct Fiber {
  void* resume[5];
  State state;
  dim3 index;
};

struct Warp {
  Offer offers[2][kWarp];  // a lane may give its next before the others have read this one
  int turn;
  uint64_t synced;
};

Fiber fibers[kMostThreads];
Warp warps[kMostThreads / kWarp];
char* const stacks = static_cast<char*>(std::malloc(kMostThreads * kStackBytes));
alignas(1024) char shared[kMostSharedBytes];
void* scheduler[5];

Shape shape;
std::span<const char> arguments;
void (*body)(const void*);
dim3 block;
int current = -1;
bool votes, voted;
uint64_t clock, launched, block_began, block_synced;
std::string fault;

dim3 unravel(uint64_t i, dim3 size) {
  return dim3(i % size.x, i / size.x % size.y, i / size.x / size.y);
}

// swapcontext would make a system call each time.
[[noreturn, gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void pass(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(State state) {
  fibers[current].state = state;
  pass(fibers[current].resume, scheduler);
}

void fiber_main() {
  for (;;) {
    wait(State::Done);
    body(arguments.data());
  }
}

[[gnu::noipa]] void create_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + current * kStackBytes, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void create_fibers() {
  for (current = 0; current < kMostThreads; ++current) create_fiber();
  current = -1;
}

// Until each of its lanes has ended or waits for the block.
void run_warp(int first) {
  const std::span lanes(fibers + first, kWarp);
  while (fault.empty()) {
    for (current = first; current < first + kWarp && fault.empty(); ++current) {
      if (fibers[current].state == State::Ready) pass(scheduler, fibers[current].resume);
    }
    const auto waiting = std::ranges::count(lanes, State::AtWarp, &Fiber::state);
    if (waiting == 0 || !fault.empty()) return;
    if (waiting < kWarp) fault = "only some lanes reached an instruction for the whole warp";
    warps[first / kWarp].turn ^= 1;
    for (Fiber& lane : lanes) lane.state = State::Ready;
  }
}

void run_block(std::span<Fiber> threads) {
  for (block_began = ++clock; fault.empty();) {
    block_synced = ++clock;
    voted = std::exchange(votes, false);
    for (Fiber& thread : threads) thread.state = State::Ready;
    for (size_t first = 0; first < threads.size(); first += kWarp) run_warp(first);
    const size_t done = std::ranges::count(threads, State::Done, &Fiber::state);
    if (done == threads.size()) return;
    if (done > 0 && fault.empty()) fault = "only some threads reached __syncthreads";
  }
}

}  // namespace

void run(const Shape& wanted, const void* own, size_t bytes, void (*thread)(const void*)) {
  const auto [grid, size, shared_bytes] = shape = wanted;
  const size_t threads = size.x * size.y * size.z;
  if (threads == 0 || threads % kWarp || threads > kMostThreads || shared_bytes > sizeof shared ||
      std::min({grid.x, grid.y, grid.z}) == 0 || std::max(grid.y, grid.z) > 65535) {
    fault = "invalid configuration";
  }
  if (!fault.empty()) return;
  if (launched == 0) create_fibers();
  arguments = {static_cast<const char*>(own), bytes};
  body = thread;
  for (size_t i = 0; i < threads; ++i) fibers[i].index = unravel(i, size);
  launched = ++clock;
  for (uint64_t i = 0; i < uint64_t{grid.x} * grid.y * grid.z && fault.empty(); ++i) {
    block = unravel(i, grid);
    run_block({fibers, threads});
  }
  current = -1;
  if (!fault.empty()) create_fibers();  // some were left halfway
}

const char* take_fault() {
  static std::string taken;
  taken = std::exchange(fault, "");
  return taken.empty() ? nullptr : taken.c_str();
}

dim3 thread_in_block() { return fibers[current].index; }
dim3 block_in_grid() { return block; }
dim3 block_size() { return shape.block; }
dim3 grid_size() { return shape.grid; }
int lane() { return current % kWarp; }

const Offer* exchange(const Offer& own) {
  Warp& warp = warps[current / kWarp];
  Offer* offers = warp.offers[warp.turn];
  offers[lane()] = own;
  wait(State::AtWarp);
  return offers;
}

void sync_warp() {
  wait(State::AtWarp);
  if (lane() == 0) warps[current / kWarp].synced = ++clock;
}

bool sync_block(bool vote) {
  votes |= vote;
  wait(State::AtBlock);
  return voted;
}

void fail(const std::string& what, const void* code) {
  Dl_info library;
  dladdr(code, &library);
  std::ostringstream text;
  text << what << ", in thread " << current << " of block " << block.x << "," << block.y << ","
       << block.z << "; for the line, run addr2line -ie " << library.dli_fname << " " << std::hex
       << static_cast<const char*>(code) - static_cast<const char*>(library.dli_fbase) - 1;
  fault = text.str();
  jump(scheduler);
}

char* dynamic_shared(size_t address, size_t bytes, const void* code) {
  if (address + bytes > shape.shared_bytes) fail("access past the block's shared memory", code);
  return shared + address;
}

bool in_kernel() { return current >= 0; }

bool is_private(const void* address) {
  const auto within = [&](const char* start, size_t bytes) {
    return uintptr_t(address) - uintptr_t(start) < bytes;
  };
  return within(stacks + current * kStackBytes, kStackBytes) ||
         within(arguments.data(), arguments.size());
}

Moment now() { return {clock, uint64_t(current)}; }
bool in_this_block(Moment moment) { return moment.time >= block_began; }

bool is_before(Moment earlier) {
  if (!in_this_block(earlier)) return earlier.time < launched;
  return earlier.time < block_synced || earlier.thread == current ||
         (earlier.thread / kWarp == current / kWarp &&
          earlier.time < warps[current / kWarp].synced);
}

}  // namespace simulator
