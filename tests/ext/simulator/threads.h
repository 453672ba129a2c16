// Runs a grid on one CPU thread. Each CUDA thread is a fiber that runs until it must wait.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace simulator {

struct Shape {
  dim3 grid, block;
  size_t shared_bytes;
};

// Runs `thread` for each thread of each block. The `bytes` at `arguments` are the kernel's own.
void run(const Shape& shape, const void* arguments, size_t bytes, void (*thread)(const void*));

// The first fault since the last call, or null.
const char* take_fault();

// The rest is for the running thread.
dim3 thread_in_block();
dim3 block_in_grid();
dim3 block_size();
dim3 grid_size();
[[gnu::pure]] int lane();
void sync_warp();
bool sync_block(bool vote);  // whether any thread voted true

// Waits for the whole warp, and returns what each lane gave. It orders no access to memory.
using Offer = std::array<uint64_t, 3>;
const Offer* exchange(const Offer& own);

// Ends the grid. `code` is an address within the kernel.
[[noreturn]] void fail(const std::string& what, const void* code);

// The start of the launch's dynamic shared memory, plus `address`.
char* dynamic_shared(size_t address, size_t bytes, const void* code);

// When an access happened, and in which thread of its block.
struct Moment {
  uint64_t time : 54, thread : 10;
};

bool in_kernel();
bool is_private(const void* address);
Moment now();
bool in_this_block(Moment moment);
// Whether a launch, a barrier or the thread's own program puts `earlier` before now.
bool is_before(Moment earlier);

}  // namespace simulator
