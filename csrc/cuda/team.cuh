// Runs the row functors of rows.h on a GPU: one warp for each row.
#pragma once

#include <algorithm>

#include "../rows.h"
#include "common.cuh"

namespace clstance::cuda {

template <typename... Parameters, typename... Arguments>
void start(const char* name, void (*kernel)(Parameters...), dim3 grid, int threads,
           int shared_bytes, void* stream, const Arguments&... arguments) {
  if (shared_bytes > 0) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  }
  kernel<<<grid, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments...);
  check_launch(name);
}

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }

struct WarpTeam {
  template <typename T>
  __device__ Wide<T> load(const T* row, int d) const {
    return widen(row[d]);
  }

  // All of a run's loads are in flight before any is used. A test around each would put them one
  // after another, so past the end a lane computes the last element again and drops it.
  template <int kRun, bool kWhole, typename Value, typename Use>
  __device__ __forceinline__ void visit_run(int start, int width, const Value& value,
                                            const Use& use) const {
    const int first = start + lane_index();
    decltype(value(0)) values[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] = value(kWhole ? first + i * kWarp : min(first + i * kWarp, width - 1));
    }
    if (!kWhole) __syncwarp();  // `use` may overwrite that last element
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (kWhole || first + i * kWarp < width) use(first + i * kWarp, values[i]);
    }
  }

  template <typename Value, typename Use>
  __device__ __forceinline__ void visit(int width, const Value& value, const Use& use) const {
    int start = 0;
#pragma unroll 1
    for (; start + 8 * kWarp <= width; start += 8 * kWarp) {
      visit_run<8, true>(start, width, value, use);
    }
#pragma unroll 1
    for (; start < width; start += 4 * kWarp) visit_run<4, false>(start, width, value, use);
  }

  template <typename Term>
  __device__ __forceinline__ auto sum(int width, const Term& term) const {
    decltype(term(0)) total = 0;
    visit(width, term, [&](int, auto value) { total += value; });
    return warp_sum(total);
  }

  template <typename T, typename Value>
  __device__ __forceinline__ void fill(T* row, int width, const Value& value) const {
    visit(width, value, [&](int d, Wide<T> result) { row[d] = narrow<T>(result); });
    __syncwarp();
  }

  __device__ bool leads() const { return lane_index() == 0; }
};

// Thread 0 gets the sum of what each warp's first lane holds. A kernel may call this once.
template <int N>
__device__ inline Sums<N> sum_over_warps(const Sums<N>& own) {
  __shared__ double of_warp[kWarp][N];
  if (lane_index() == 0) {
    for (int index = 0; index < N; ++index) of_warp[warp_index()][index] = own[index];
  }
  __syncthreads();
  Sums<N> total;
  if (threadIdx.x == 0) {
    for (int warp = 0; warp < blockDim.x / kWarp; ++warp) {
      for (int index = 0; index < N; ++index) total[index] += of_warp[warp][index];
    }
  }
  return total;
}

// The same, of what every thread holds.
template <int N>
__device__ inline Sums<N> sum_over_threads(Sums<N> own) {
  for (int index = 0; index < N; ++index) own[index] = warp_sum(own[index]);
  return sum_over_warps(own);
}

constexpr int kRowsPerBlock = 8, kRowThreads = kRowsPerBlock * kWarp;

template <typename Row>
__global__ void __launch_bounds__(kRowThreads, 4)
    row_kernel(const __grid_constant__ Row work, int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + warp_index();
  if (row < rows) work(WarpTeam{}, row);
}

template <typename Row>
void for_rows(const char* name, const Row& work, int64_t rows) {
  start(name, row_kernel<Row>, ceil_div(rows, kRowsPerBlock), kRowThreads, 0, work.job.stream, work,
        rows);
}

}  // namespace clstance::cuda
