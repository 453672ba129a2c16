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
  // Elements that a lane loads before it uses any of them.
  static constexpr int kAhead = 8;

  template <typename T>
  __device__ Wide<T> load(const T* row, int d) const {
    return widen(row[d]);
  }

  template <typename T>
  __device__ Wide<T> rounded(T, Wide<T> value) const {
    return widen(narrow<T>(value));
  }

  template <typename Value, typename Use>
  __device__ __forceinline__ void visit(int width, const Value& value, const Use& use) const {
    for (int first = lane_index(); first < width; first += kAhead * kWarp) {
      decltype(value(0)) values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * kWarp < width) values[i] = value(first + i * kWarp);
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * kWarp < width) use(first + i * kWarp, values[i]);
      }
    }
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

constexpr int kRowsPerBlock = 8, kRowThreads = kRowsPerBlock * kWarp, kSlotThreads = 1024;

template <typename Row>
__global__ void __launch_bounds__(kRowThreads)
    row_kernel(const __grid_constant__ Row work, int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + warp_index();
  if (row < rows) work(WarpTeam{}, row);
}

template <typename Row, typename S>
__global__ void __launch_bounds__(kRowThreads)
    tally_kernel(const __grid_constant__ Row work, int64_t rows, S* slots) {
  S own;
  for (int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + warp_index(); row < rows;
       row += int64_t{gridDim.x} * kRowsPerBlock) {
    own += work(WarpTeam{}, row);
  }
  const S total = sum_over_warps(own);
  if (threadIdx.x == 0) slots[blockIdx.x] += total;
}

template <typename Conclude, int N>
__global__ void __launch_bounds__(kSlotThreads)
    conclude_kernel(const __grid_constant__ Conclude conclude, Slots<Sums<N>> slots) {
  Sums<N> own;
#pragma unroll 4
  for (int64_t slot = threadIdx.x; slot < slots.count; slot += blockDim.x) own += slots.data[slot];
  for (int index = 0; index < N; ++index) own[index] = warp_sum(own[index]);
  const Sums<N> total = sum_over_warps(own);
  if (threadIdx.x == 0) conclude(total);
}

template <typename Row>
void for_rows(const char* name, const Row& work, int64_t rows) {
  start(name, row_kernel<Row>, ceil_div(rows, kRowsPerBlock), kRowThreads, 0, work.job.stream, work,
        rows);
}

// Adds what the rows return to the job's tallies, and gives `conclude` their total.
template <typename Row, typename Conclude, int N>
void tally_rows(const char* name, const Row& work, int64_t rows, Slots<Sums<N>> slots,
                const Conclude& conclude) {
  const int64_t blocks = std::min(ceil_div(rows, kRowsPerBlock), slots.count);
  const int threads = std::min<int64_t>(round_up(slots.count, kWarp), kSlotThreads);
  void* stream = work.job.stream;
  start(name, tally_kernel<Row, Sums<N>>, blocks, kRowThreads, 0, stream, work, rows, slots.data);
  start(name, conclude_kernel<Conclude, N>, 1, threads, 0, stream, conclude, slots);
}

}  // namespace clstance::cuda
