// Half-precision products for a block of eight warps, each of which owns 16 rows of a tile.
// Hopper uses wgmma and other GPUs mma.sync; both leave the results in the same registers:
//
//   element 4j + 2h + e of a lane is row lane / 4 + 8h and column 8j + 2 (lane % 4) + e.
//
// In shared memory a matrix is cut into panels of 64 columns. Within a panel's 128-byte rows, the
// 16-byte pieces are permuted by the row number, so that a column spreads over all banks.
#pragma once

#include "instructions.cuh"
#include "team.cuh"

namespace clstance::cuda {

constexpr int kTileThreads = 256, kPanelColumns = 64, kPanelRowBytes = 128;

// Hopper has room for three stages of each of two blocks; some GPUs have 99 KB in all.
#if __CUDA_ARCH__ == 900
constexpr int kStages = 3;
#else
constexpr int kStages = 2;
#endif

// With room to align them.
inline int shared_bytes_for(int fixed_bytes, int stage_bytes) {
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  return 1024 + fixed_bytes + (major == 9 ? 3 : 2) * stage_bytes;
}

__device__ inline int tile_row(int half) { return warp_index() * 16 + lane_index() / 4 + 8 * half; }
__device__ inline int tile_column(int j) { return 8 * j + 2 * (lane_index() % 4); }

__device__ inline uint32_t piece_at(uint32_t panel, int row, int piece) {
  return panel + row * kPanelRowBytes + (piece ^ (row % 8)) * 16;
}

template <int kRows, typename T>
__device__ inline void copy_panel(uint32_t panel, const T* from, int stride) {
  constexpr int kRowsAtOnce = kTileThreads / 8;
  const int row = threadIdx.x / 8, piece = threadIdx.x % 8;
  const uint32_t to = piece_at(panel, row, piece);
  from += int64_t{row} * stride + 8 * piece;
#pragma unroll
  for (int i = 0; i < kRows; i += kRowsAtOnce) {
    copy_16_bytes(to + i * kPanelRowBytes, from + int64_t{i} * stride);
  }
}

// At most 16 bytes for each thread.
__device__ inline void copy_bytes(uint32_t to, const void* from, int bytes) {
  const int offset = 16 * threadIdx.x;
  if (offset < bytes) copy_16_bytes(to + offset, static_cast<const char*>(from) + offset);
}

// Runs use(step, stage) for each step, once copy(step, stage) has arrived. Copies that were started
// earlier arrive with step 0.
template <typename Copy, typename Use>
__device__ __forceinline__ void pipeline(int steps, uint32_t stages, int stage_bytes,
                                         const Copy& copy, const Use& use) {
  const auto fetch = [&](int step, int stage) {
    if (step < steps) copy(step, stages + stage * stage_bytes);
    commit_copies();
  };
#pragma unroll
  for (int step = 0; step < kStages - 1; ++step) fetch(step, step);
  int stage = 0, vacant = kStages - 1;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1, vacant);
    use(step, stages + stage * stage_bytes);
    vacant = stage;
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

// dots (128 × 2N) = `own` (128 × 16, in registers) · the k-th 16 columns of the rows of `other`,
// plus dots if `add`.
template <typename T, int N>
__device__ __forceinline__ void dot_columns(float (&dots)[N], const uint32_t (&own)[4],
                                            uint32_t other, int k, bool add) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  group_product(dots, own, describe(other) + 2 * k, add);
#else
  const int lane = lane_index();
#pragma unroll
  for (int i = 0; i < N; ++i) dots[i] = add ? dots[i] : 0;
#pragma unroll
  for (int j = 0; j < N / 4; j += 2) {
    uint32_t b[4];
    load_matrices<false>(b, piece_at(other, 8 * (j + lane / 16) + lane % 8, 2 * k + lane / 8 % 2));
    warp_product<T>(dots + 4 * j, own, b[0], b[1]);
    warp_product<T>(dots + 4 * j + 4, own, b[2], b[3]);
  }
#endif
}

// dots (128 × 2N) = the rows of `own` · the rows of `other` over one panel, plus dots if `add`.
template <typename T, int N>
__device__ __forceinline__ void dot_rows(float (&dots)[N], uint32_t own, uint32_t other, bool add) {
#pragma unroll
  for (int k = 0; k < 4; ++k) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const uint64_t a = describe(own + warp_index() / 4 * 64 * kPanelRowBytes);
    group_product<T>(dots, a + 2 * k, describe(other) + 2 * k, add || k > 0);
#else
    const int lane = lane_index();
    uint32_t a[4];
    load_matrices<false>(a, piece_at(own, warp_index() * 16 + lane % 16, 2 * k + lane / 16));
    dot_columns<T>(dots, a, other, k, add || k > 0);
#endif
  }
}

// sums (128 × 128) += coefficients (128 × 16K) × the 16K rows of two adjacent panels.
// coefficients[k][2j + h] holds the two elements (j, h) of the k-th 16 columns, as laid out above.
template <typename T, int K>
__device__ __forceinline__ void combine_rows(float (&sums)[64],
                                             const uint32_t (&coefficients)[K][4],
                                             uint32_t panels) {
  constexpr int kPanelBytes = 16 * K * kPanelRowBytes;
#pragma unroll
  for (int k = 0; k < K; ++k) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    group_product<T>(sums, coefficients[k], describe(panels, kPanelBytes) + k * kPanelRowBytes);
#else
    const int lane = lane_index();
#pragma unroll
    for (int j = 0; j < 16; j += 2) {
      uint32_t b[4];
      load_matrices<true>(
          b, piece_at(panels + j / 8 * kPanelBytes, 16 * k + lane % 16, j % 8 + lane / 16));
      warp_product<T>(sums + 4 * j, coefficients[k], b[0], b[1]);
      warp_product<T>(sums + 4 * j + 4, coefficients[k], b[2], b[3]);
    }
#endif
  }
}

// The sum over the four lanes that share a row.
__device__ inline float sum_along_row(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

__device__ __forceinline__ void store_tile(const float (&sums)[64], float* to, int stride,
                                           bool add) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    auto* row = reinterpret_cast<float2*>(to + int64_t{tile_row(half)} * stride + tile_column(0));
    float2 old[16] = {};
    if (add) {
#pragma unroll
      for (int j = 0; j < 16; ++j) old[j] = row[4 * j];
    }
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      row[4 * j] = {old[j].x + sums[4 * j + 2 * half], old[j].y + sums[4 * j + 2 * half + 1]};
    }
  }
}

}  // namespace clstance::cuda
