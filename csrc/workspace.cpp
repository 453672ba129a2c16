#include "workspace.h"

#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm_ops.h>

#include <cstdlib>
#include <cstring>

#include "cpu/narrow_products.h"
#include "cpu/recycling.h"

#ifdef CLSTANCE_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace clstance {

Workspace::Workspace(const at::Tensor& like) : on_gpu_(like.is_cuda()) {
#ifdef CLSTANCE_WITH_CUDA
  if (on_gpu_) stream_ = c10::cuda::getCurrentCUDAStream(like.get_device()).stream();
#endif
}

void* Workspace::allocate(int64_t count) {
  c10::Allocator* allocator = &cpu::recycler();
#ifdef CLSTANCE_WITH_CUDA
  if (on_gpu_) allocator = c10::cuda::CUDACachingAllocator::get();
#endif
  return buffers_.emplace_back(allocator->allocate(std::max<int64_t>(count, 1))).get();
}

// Small buffers share an allocation, unless a memory checker needs to see the ends of each.
void* Workspace::bytes(int64_t count) {
  constexpr int64_t kSharedBytes = 1 << 17;
#ifdef __SANITIZE_ADDRESS__
  constexpr bool checking = true;
#else
  static const bool checking = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
#endif
  if (checking || count > kSharedBytes / 2) return allocate(count);
  const int64_t size = round_up(std::max<int64_t>(count, 1), 256);
  if (size > spare_bytes_) {
    spare_ = static_cast<char*>(allocate(kSharedBytes));
    spare_bytes_ = kSharedBytes;
  }
  spare_bytes_ -= size;
  return spare_ + spare_bytes_;
}

void* Workspace::gpu_zeros(int64_t count) {
  TORCH_INTERNAL_ASSERT(on_gpu_);
  void* data = bytes(count);
#ifdef CLSTANCE_WITH_CUDA
  C10_CUDA_CHECK(cudaMemsetAsync(data, 0, count, static_cast<cudaStream_t>(stream_)));
#endif
  return data;
}

bool Workspace::read(void* host, const void* device, int64_t count) const {
#ifdef CLSTANCE_WITH_CUDA
  if (on_gpu_) {
    const auto stream = static_cast<cudaStream_t>(stream_);
    cudaStreamCaptureStatus capture;
    C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
    if (capture != cudaStreamCaptureStatusNone) return false;
    c10::cuda::memcpy_and_sync(host, device, count, cudaMemcpyDeviceToHost, stream);
    return true;
  }
#endif
  std::memcpy(host, device, count);
  return true;
}

void multiply(at::Device device, const Matrix& left, const Matrix& right, Into into,
              const Matrix& out) {
  constexpr int64_t kSmallTerms = 1 << 22;
  if (device.is_cpu() && left.type == at::kFloat &&
      left.rows * left.columns <= kSmallTerms / right.columns) {
    const Product small{left.data,
                        right.data,
                        out.data,
                        left.rows,
                        right.columns,
                        left.columns,
                        {left.row_step, left.column_step},
                        {right.row_step, right.column_step},
                        out.row_step,
                        into == Into::Add};
    return cpu::narrow_products({&small, 1});
  }
  const auto view = [&](const Matrix& matrix) {
    return at::for_blob(matrix.data, {matrix.rows, matrix.columns})
        .strides(at::IntArrayRef({matrix.row_step, matrix.column_step}))
        .options(at::TensorOptions(matrix.type).device(device))
        .target_device(device)
        .make_tensor();
  };
  const at::Tensor a = view(left), b = view(right);
  at::Tensor c = view(out);
  const bool widens = out.type != left.type;
  if (into == Into::Replace) {
    widens ? at::_ops::mm_dtype_out::call(a, b, out.type, c) : at::_ops::mm_out::call(a, b, c);
  } else {
    widens ? at::_ops::addmm_dtype_out::call(c, a, b, out.type, 1, 1, c)
           : at::_ops::addmm_out::call(c, a, b, 1, 1, c);
  }
}

}  // namespace clstance
