// The encoder's CUDA kernels as operators. They are for inference, and have no gradients.
#include "cuda/encoder.h"
#include "operator.h"

namespace clstance {
namespace {

void check_hidden(const Tensor& hidden) {
  check_dims(hidden, "hidden", 2, "[tokens, width]");
  TORCH_CHECK_TYPE(hidden.scalar_type() == at::kHalf || hidden.scalar_type() == at::kBFloat16,
                   "hidden must be float16 or bfloat16, but is ", hidden.scalar_type());
}

// Checks `tensor`, and copies it if wide loads could not read it where it is.
Tensor loadable(const Tensor& tensor, const char* name, at::IntArrayRef shape, const Tensor& like) {
  check_same_device(tensor, name, like, "hidden");
  TORCH_CHECK_VALUE(tensor.sizes() == shape && tensor.scalar_type() == like.scalar_type(), name,
                    " must have shape ", shape, " and the type of hidden");
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  return aligned && tensor.is_contiguous() ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

Tensor add_layer_norm(const Tensor& hidden, const Tensor& update, const Tensor& gain,
                      const Tensor& bias, double epsilon) {
  check_hidden(hidden);
  const int64_t width = hidden.size(1);
  TORCH_CHECK_VALUE(width % cuda::kNormPack == 0 && width <= cuda::kWidestNorm,
                    "the width must be a multiple of 8 up to 2048, but is ", width);
  const KernelScope scope(hidden);
  const Tensor inputs[] = {loadable(hidden, "hidden", hidden.sizes(), hidden),
                           loadable(update, "update", hidden.sizes(), hidden),
                           loadable(gain, "gain", {width}, hidden),
                           loadable(bias, "bias", {width}, hidden)};
  const Tensor out = hidden.new_empty(hidden.sizes());
  if (out.numel() == 0) return out;
  cuda::launch(cuda::AddNorm{scalar_of(hidden), inputs[0].const_data_ptr(),
                             inputs[1].const_data_ptr(), inputs[2].const_data_ptr(),
                             inputs[3].const_data_ptr(), out.data_ptr(), hidden.size(0),
                             static_cast<int>(width), static_cast<float>(epsilon)},
               stream_of(hidden));
  return out;
}

Tensor span_means(const Tensor& hidden, const Tensor& offsets) {
  check_hidden(hidden);
  check_dims(offsets, "offsets", 1, "[spans + 1]");
  check_same_device(offsets, "offsets", hidden, "hidden");
  const KernelScope scope(hidden);
  const Tensor rows = hidden.contiguous(), bounds = offsets.contiguous();
  const Tensor out =
      rows.new_empty({bounds.size(0) - 1, rows.size(1)}, rows.options().dtype(at::kFloat));
  if (out.numel() == 0) return out;
  cuda::launch(cuda::SpanMeans{scalar_of(rows), rows.const_data_ptr(),
                               bounds.const_data_ptr<int32_t>(), out.data_ptr<float>(),
                               rows.size(0), out.size(0), static_cast<int>(rows.size(1))},
               stream_of(rows));
  return out;
}

TORCH_LIBRARY_FRAGMENT(clstance, library) {
  library.def(
      "add_layer_norm(Tensor hidden, Tensor update, Tensor gain, Tensor bias, float epsilon) -> "
      "Tensor");
  library.def("span_means(Tensor hidden, Tensor offsets) -> Tensor");
  library.impl("add_layer_norm", c10::DispatchKey::CUDA, add_layer_norm);
  library.impl("span_means", c10::DispatchKey::CUDA, span_means);
}

}  // namespace
}  // namespace clstance
