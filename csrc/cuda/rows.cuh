// The device code that bilinear_scores and memory_hops share: dot products and weighted sums of
// passage rows. Both are bound by memory, so each thread has several rows' loads in flight.
#pragma once

#include <algorithm>
#include <limits>

#include "../bilinear.h"
#include "common.cuh"

namespace clstance::cuda {

constexpr int kRowThreads = 128;
constexpr int kRowsInFlight = 5;

__device__ inline int64_t thread_index() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ inline int64_t thread_count() { return static_cast<int64_t>(gridDim.x) * blockDim.x; }
__device__ inline int lane_index() { return threadIdx.x % kWarp; }

// At least one block, which reports bad offsets even when there is no other work.
inline unsigned blocks_for(int64_t threads) {
  return static_cast<unsigned>(std::max<int64_t>(1, ceil_div(threads, kRowThreads)));
}

// Calls body(T{}, N), where rows can be moved N elements at a time. Only the passages come from
// the caller; everything else is freshly allocated and so aligned.
template <typename Body>
void with_row_type(Scalar scalar, std::initializer_list<Memory> memories, const Body& body) {
  with_type(scalar, [&](auto zero) {
    if constexpr (sizeof(zero) <= 4) {
      bool aligned = true;
      for (const Memory& memory : memories) {
        const auto address = reinterpret_cast<uintptr_t>(memory.passages);
        aligned = aligned && memory.width % 4 == 0 && address % (4 * sizeof(zero)) == 0;
      }
      if (aligned) return body(zero, std::integral_constant<int, 4>{});
    }
    body(zero, std::integral_constant<int, 1>{});
  });
}

// For a whole warp: starts moving the first `count` elements into L2. A warp that waited for each
// group of rows in turn would leave the memory idle for most of its life.
template <typename T>
__device__ inline void prefetch(const T* first, int64_t count) {
  constexpr int kStep = 128 / sizeof(T), kMost = 16384 / sizeof(T);
  const int end = static_cast<int>(min(count, int64_t{kMost}));
  for (int i = lane_index() * kStep; i < end; i += kWarp * kStep) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + i));
  }
}

template <int N, bool Aligned = true, typename T>
__device__ inline Pack<T, N> load_pack(const T* at) {
  if constexpr (Aligned) {
    return *reinterpret_cast<const Pack<T, N>*>(at);
  } else {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.values[i] = at[i];
    return pack;
  }
}

// N running sums, for N neighbouring columns.
template <typename T, int N>
struct Sums {
  Wide<T> values[N] = {};

  __device__ void add(Wide<T> weight, const Pack<T, N>& row) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += weight * widen(row.values[i]);
  }

  // Adds weight(j) times row j for j < length. `column` points into row 0.
  template <typename Weight>
  __device__ void add_rows(const T* column, int width, int length, const Weight& weight) {
    for (int first = 0; first < length; first += kRowsInFlight, column += kRowsInFlight * width) {
      Pack<T, N> rows[kRowsInFlight];
      Wide<T> weights[kRowsInFlight];
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const int j = min(r, length - 1 - first);
        rows[r] = load_pack<N>(column + j * width);
        weights[r] = weight(first + j);
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        if (first + r < length) add(weights[r], rows[r]);
      }
    }
  }

  __device__ void store(T* at) const {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.values[i] = narrow<T>(values[i]);
    *reinterpret_cast<Pack<T, N>*>(at) = pack;
  }
};

// For a whole warp: lane r < count gets the dot product of query(r) with row r of `rows`.
template <typename T, int N, bool QueriesAligned = true, typename Query>
__device__ inline Wide<T> row_dots(const Query& query, const T* rows, int count, int width) {
  Wide<T> mine = 0;
  for (int first = 0; first < count; first += kRowsInFlight) {
    const T* left[kRowsInFlight];
    int right[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      const int j = min(first + r, count - 1);
      left[r] = query(j);
      right[r] = j * width;
    }
    Wide<T> sums[kRowsInFlight] = {};
#pragma unroll 1
    for (int column = lane_index() * N; column < width; column += kWarp * N) {
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const auto a = load_pack<N, QueriesAligned>(left[r] + column);
        const auto b = load_pack<N>(rows + (right[r] + column));
#pragma unroll
        for (int i = 0; i < N; ++i) sums[r] += widen(a.values[i]) * widen(b.values[i]);
      }
    }
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      const Wide<T> total = warp_sum(sums[r]);
      if (lane_index() == first + r) mine = total;
    }
  }
  return mine;
}

// For a whole grid: whether this thread's share of the offsets has a bad one.
__device__ inline bool finds_bad_offset(const Segments& segments) {
  bool bad = false;
  for (int64_t i = thread_index(); i <= segments.count; i += thread_count()) {
    bad |= segments.is_bad(i);
  }
  return bad;
}

// For a whole grid. Bad offsets give NaN: a check would wait for the device, and an assertion
// would ruin the context for every other caller.
template <typename T>
__device__ inline void fill_with_nan(void* array, int64_t size) {
  if (array == nullptr) return;
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    static_cast<T*>(array)[i] = narrow<T>(std::numeric_limits<Wide<T>>::quiet_NaN());
  }
}

}  // namespace clstance::cuda
