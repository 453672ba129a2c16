// What the torch side of every operator shares: argument checks, types and streams.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "cpu/recycling.h"
#include "scalar.h"

#ifdef CLSTANCE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

// Runs `call` only in a build that has CUDA; no CUDA tensor reaches the kernels of any other.
#ifdef CLSTANCE_WITH_CUDA
#define IN_CUDA(call) call
#else
#define IN_CUDA(call) TORCH_INTERNAL_ASSERT(false)
#endif

namespace clstance {

using at::Tensor;
using Tensors = std::vector<Tensor>;

inline Scalar scalar_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble: return Scalar::Float64;
    case at::kFloat: return Scalar::Float32;
    case at::kBFloat16: return Scalar::BFloat16;
    case at::kHalf: return Scalar::Float16;
    default: TORCH_CHECK_TYPE(false, "no kernel takes ", tensor.scalar_type());
  }
}

// The type in which sums of this tensor's elements are kept.
inline at::ScalarType wide_type(const Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

// Held while a kernel runs. Under autocast, torch would hand it a sum in a type it does not expect.
struct KernelScope {
  explicit KernelScope(const Tensor& like) : device(like.device()) {}

  c10::DeviceGuard device;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

inline Tensor new_tensor(at::IntArrayRef shape, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty(shape, options);
  return cpu::recycled_tensor(shape, options.dtype().toScalarType());
}

// Contiguous and of the given type, with no call to the dispatcher if it already is.
inline Tensor packed(const Tensor& tensor, at::ScalarType type) {
  if (tensor.scalar_type() == type) return tensor.contiguous();
  return new_tensor(tensor.sizes(), tensor.options().dtype(type)).copy_(tensor);
}

// `shape` is the wanted shape in words, such as "[rows, width]".
inline void check_dims(const Tensor& tensor, const char* name, int64_t dims, const char* shape) {
  TORCH_CHECK_VALUE(tensor.dim() == dims, name, " must have shape ", shape, ", but has shape ",
                    tensor.sym_sizes());
}

inline void check_floating(const Tensor& tensor, const char* name) {
  const auto type = tensor.scalar_type();
  TORCH_CHECK_TYPE(
      type == at::kDouble || type == at::kFloat || type == at::kBFloat16 || type == at::kHalf, name,
      " must be float64, float32, bfloat16 or float16, but is ", type);
}

inline void check_same_device(const Tensor& tensor, const char* name, const Tensor& other,
                              const char* other_name) {
  TORCH_CHECK_VALUE(tensor.device() == other.device(), name, " is on ", tensor.device(), ", but ",
                    other_name, " is on ", other.device(), ": move them to one device");
}

// A handle for calling `name` through the dispatcher, which lets torch.compile trace the call.
// Keep it in a static: static const auto handle = find_operator<decltype(kernel)>("clstance::x");
template <typename Signature>
auto find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

#ifdef CLSTANCE_WITH_CUDA
inline cudaStream_t stream_of(const Tensor& tensor) {
  return c10::cuda::getCurrentCUDAStream(tensor.get_device()).stream();
}
#endif

}  // namespace clstance
