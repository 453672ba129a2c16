// What every CUDA kernel needs: element types, conversions, wide loads and warp sums.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "../scalar.h"

namespace clstance::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

// with_type(scalar, [&](auto zero) { using T = decltype(zero); ... });
template <typename Body>
void with_type(Scalar scalar, const Body& body) {
  switch (scalar) {
    case Scalar::Float64: return body(double{});
    case Scalar::Float32: return body(float{});
    case Scalar::BFloat16: return body(__nv_bfloat16{});
    case Scalar::Float16: return body(__half{});
  }
}

// Reports a launch that was refused. It does not wait for the device.
inline void check_launch(const char* kernel) {
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string(kernel) + ": " + cudaGetErrorString(error));
  }
}

// torch compiles with the implicit conversions of the half types switched off.
__device__ inline double widen(double value) { return value; }
__device__ inline float widen(float value) { return value; }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ inline float widen(__half value) { return __half2float(value); }

template <typename T>
__device__ inline T narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16(value);
  } else if constexpr (std::is_same_v<T, __half>) {
    return __float2half(value);
  } else {
    return value;
  }
}

// N elements that move in one load or store.
template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  T values[N];
};

// Every lane gets the sum, added in an order that never changes.
template <typename T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

}  // namespace clstance::cuda
