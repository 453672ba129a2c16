// What the operators' torch side takes from CUDA and from torch's CUDA build.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <cstring>

using cudaStream_t = struct CUstream_st*;
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
enum { cudaMemcpyDeviceToHost };

#define C10_CUDA_CHECK(call) call
#define cudaStreamIsCapturing(stream, status) *status = cudaStreamCaptureStatusNone
#define cudaMemsetAsync(to, value, bytes, stream) std::memset(to, value, bytes)

namespace c10::cuda {

struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
};

inline CUDAStream getCurrentCUDAStream(int) { return {}; }

inline void memcpy_and_sync(void* to, const void* from, size_t bytes, int, cudaStream_t) {
  std::memcpy(to, from, bytes);
}

struct CUDACachingAllocator {
  static Allocator* get() { return GetCPUAllocator(); }
};

}  // namespace c10::cuda
