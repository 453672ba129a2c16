// Stands in for csrc/cuda/instructions.cuh on a GPU without Hopper's instructions.
#pragma once

#include "cuda.h"

namespace clstance::cuda {

// As late as aligning it could make it.
inline uint32_t aligned_shared() { return 1024; }

template <typename T>
[[gnu::noinline]] const T& in_shared(uint32_t address) {
  const char* at = simulator::dynamic_shared(address, sizeof(T), __builtin_return_address(0));
  return *reinterpret_cast<const T*>(at);
}

// A copy arrives only when its thread waits for it.
void copy_16_bytes(uint32_t to, const void* from);
void commit_copies();
void await_all_but(size_t groups);

template <int kPending>
void await_copies() {
  await_all_but(kPending);
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

uint32_t transpose_8x8(uint32_t pair);
void load_four(uint32_t* to, uint32_t address, bool transposed);
void multiply_16x8x16(float* d, const uint32_t* a, uint32_t b0, uint32_t b1, bool is_half);

template <bool kTransposed>
void load_matrices(uint32_t (&to)[4], uint32_t address) {
  load_four(to, address, kTransposed);
}

template <typename T>
void warp_product(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  multiply_16x8x16(d, a, b0, b1, std::is_same_v<T, __half>);
}

void begin_products(auto&...) {}
void await_products(auto&...) {}

}  // namespace clstance::cuda
