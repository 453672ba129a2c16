// As much of the CUDA language and its libraries as the kernels use.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "memory.h"
#include "threads.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __shared__ static
#define threadIdx simulator::thread_in_block()
#define blockIdx simulator::block_in_grid()
#define blockDim simulator::block_size()
#define gridDim simulator::grid_size()

// For code whose accesses are not the kernel's own.
#define UNCHECKED [[gnu::no_sanitize_thread, gnu::noinline]] inline

using cudaStream_t = struct CUstream_st*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;
enum { cudaDevAttrComputeCapabilityMajor, cudaFuncAttributeMaxDynamicSharedMemorySize };

inline cudaError_t cudaGetLastError() { return simulator::take_fault(); }
inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline void cudaGetDevice(int*) {}
inline void cudaDeviceGetAttribute(int* major, int, int) { *major = 8; }
inline void cudaFuncSetAttribute(auto, int, int) {}
inline void cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  std::memset(to, value, bytes);
}

namespace simulator {

// kernel<<<grid, block, bytes, stream>>>(arguments) is rewritten as
// kernel % Launch(grid, block, bytes, stream)(arguments).
struct Launch : Shape {
  Launch(dim3 grid, dim3 block, size_t bytes, cudaStream_t) : Shape{grid, block, bytes} {}
  auto operator()(const auto&... arguments) const {
    return std::pair(*this, std::tuple(arguments...));
  }
};

template <typename... Parameters, typename Arguments>
void operator%(void (*kernel)(Parameters...), const std::pair<Launch, Arguments>& launch) {
  using Call = std::pair<decltype(kernel), std::tuple<Parameters...>>;
  const Call call(kernel, launch.second);
  run(launch.first, &call, sizeof call, [](const void* own) {
    std::apply(static_cast<const Call*>(own)->first, static_cast<const Call*>(own)->second);
  });
}

uint64_t shuffle(uint64_t own, int source);
unsigned ballot(bool vote);

}  // namespace simulator

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) double2 {
  double x, y;
};
struct __half {
  _Float16 value;
};
struct alignas(4) __half2 {
  _Float16 x, y;
};
struct __nv_bfloat16 {
  uint16_t bits;
};

inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __half2float(__half x) { return x.value; }
inline __half __float2half(float x) { return {_Float16(x)}; }
inline __half2 __floats2half2_rn(float x, float y) { return {_Float16(x), _Float16(y)}; }
inline __half2 __float2half2_rn(float x) { return __floats2half2_rn(x, x); }
inline __half2 __hadd2(__half2 a, __half2 b) { return __floats2half2_rn(a.x + b.x, a.y + b.y); }
inline float __low2float(__half2 pair) { return pair.x; }
inline float __high2float(__half2 pair) { return pair.y; }
inline float __bfloat162float(__nv_bfloat16 x) {
  return std::bit_cast<float>(uint32_t{x.bits} << 16);
}
inline __nv_bfloat16 __float2bfloat16(float x) {
  const uint32_t bits = __float_as_uint(x);
  return {uint16_t(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

using std::fabs, std::fmax;
#define __expf std::exp
inline auto min(auto a, auto b) { return std::min<decltype(a + b)>(a, b); }
inline auto max(auto a, auto b) { return std::max<decltype(a + b)>(a, b); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __saturatef(float x) { return x > 0 ? std::min(x, 1.0f) : 0; }
inline int __popc(uint32_t word) { return std::popcount(word); }
inline int __popcll(uint64_t word) { return std::popcount(word); }

// The kernels always name all the lanes, so the masks are ignored.
template <typename T>
T __shfl_sync(unsigned, T value, int source) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  return std::bit_cast<T>(Bits(simulator::shuffle(std::bit_cast<Bits>(value), source % 32)));
}
inline auto __shfl_xor_sync(unsigned mask, auto value, int step) {
  return __shfl_sync(mask, value, simulator::lane() ^ step);
}
inline int __reduce_add_sync(unsigned mask, int value) {
  for (int step = 1; step < 32; step *= 2) value += __shfl_xor_sync(mask, value, step);
  return value;
}
inline unsigned __ballot_sync(unsigned, bool vote) { return simulator::ballot(vote); }
inline bool __any_sync(unsigned, bool vote) { return simulator::ballot(vote) != 0; }
inline bool __all_sync(unsigned, bool vote) { return simulator::ballot(!vote) == 0; }
inline void __syncwarp() { simulator::sync_warp(); }
inline bool __syncthreads_or(bool vote) { return simulator::sync_block(vote); }
inline void __syncthreads() { simulator::sync_block(false); }

template <typename T>
UNCHECKED T atomicExch(T* at, T value) {
  simulator::check(simulator::Access::Atomic, at, sizeof(T), __builtin_return_address(0));
  const T old = *at;
  *at = value;
  return old;
}

template <typename T>
UNCHECKED void atomicAdd(T* at, T value) {
  simulator::check(simulator::Access::Atomic, at, sizeof(T), __builtin_return_address(0));
  *at += value;
}

namespace cub {

enum { BLOCK_SCAN_WARP_SCANS };

template <typename T, int Threads, int>
struct BlockScan {
  struct TempStorage {
    T sums[Threads + 1];
  };
  TempStorage& storage;

  void ExclusiveSum(T own, T& before, T& all) {
    storage.sums[threadIdx.x + 1] = own;
    __syncthreads();
    for (int i = 0; threadIdx.x == 0 && i <= Threads; ++i) {
      storage.sums[i] = i == 0 ? 0 : storage.sums[i - 1] + storage.sums[i];
    }
    __syncthreads();
    before = storage.sums[threadIdx.x];
    all = storage.sums[Threads];
  }
};

}  // namespace cub
