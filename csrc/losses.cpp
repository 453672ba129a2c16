// The two losses as PyTorch operators. Each public operator reads the grad mode and calls, through
// the dispatcher, an inner one that also returns the gradients; backward only scales them.
#include "losses.h"

#include "autograd.h"
#include "scale_gradient.h"

namespace clstance {
namespace {

Tensors scale_gradients(at::TensorList gradients, const Tensor& factor, at::ScalarType type) {
  TORCH_CHECK_VALUE(!gradients.empty() && gradients.size() <= 2 && factor.numel() == 1,
                    "expected one or two gradients and one factor");
  const KernelScope scope(factor);
  Tensors scaled;
  Tensor values[2];
  Scaling scalings[2] = {};
  for (size_t i = 0; i < gradients.size(); ++i) {
    check_same_device(factor, "factor", gradients[i], "gradients");
    scaled.push_back(new_tensor(gradients[i].sizes(), factor.options().dtype(type)));
    values[i] = packed(gradients[i], wide_type(scaled[i]));
    scalings[i] = {values[i].const_data_ptr(), scaled[i].data_ptr(), scaled[i].numel()};
  }
  const Tensor by = packed(factor, wide_type(scaled[0]));
  const Scalar scalar = scalar_of(scaled[0]);
  if (factor.is_cpu()) {
    cpu::scale_gradients(scalar, scalings[0], scalings[1], by.const_data_ptr());
  } else {
    IN_CUDA(cuda::scale_gradients(scalar, scalings[0], scalings[1], by.const_data_ptr(),
                                  stream_of(by)));
  }
  return scaled;
}

// Forward-mode derivatives would otherwise be dropped in silence.
bool needs_gradient(const Tensor& input, const char* name) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      !input._fw_grad(0).defined(), name,
      " has a forward-mode tangent: use backward, or clstance_ext.reference");
  return at::GradMode::is_enabled() && input.requires_grad();
}

template <typename Operator, typename... Arguments>
auto call_below_autograd(const Operator& inner, const Arguments&... arguments) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return inner.call(arguments...);
}

Tensor alignment_loss(const Tensor& source, const Tensor& target, const Tensor& source_labels,
                      const Tensor& target_labels, double margin, bool paired, bool normalize,
                      int64_t ignore_index) {
  static const auto inner =
      find_operator<decltype(alignment_with_gradients)>("clstance::_alignment_with_gradients");
  const bool for_source = needs_gradient(source, "source");
  const bool for_target = needs_gradient(target, "target");
  const auto [loss, parts, source_gradient, target_gradient] =
      call_below_autograd(inner, source, target, source_labels, target_labels, margin, paired,
                          normalize, ignore_index, for_source, for_target);
  if (!for_source && !for_target) return loss;
  return with_gradients("alignment_loss", loss, {source, target},
                        {source_gradient, target_gradient});
}

Tensor supcon_loss(const Tensor& embeddings, const Tensor& labels, double temperature,
                   const std::optional<Tensor>& weights, const std::optional<Tensor>& groups,
                   int64_t ignore_index) {
  static const auto inner =
      find_operator<decltype(supcon_with_gradient)>("clstance::_supcon_with_gradient");
  const bool wanted = needs_gradient(embeddings, "embeddings");
  const auto [loss, gradient] = call_below_autograd(inner, embeddings, labels, temperature, weights,
                                                    groups, ignore_index, wanted);
  if (!wanted) return loss;
  return with_gradients("supcon_loss", loss, embeddings, {gradient});
}

void implement(torch::Library& library) {
  library.impl("_alignment_with_gradients", &alignment_with_gradients);
  library.impl("_supcon_with_gradient", &supcon_with_gradient);
  library.impl("_scale_gradients", &scale_gradients);
}

TORCH_LIBRARY_FRAGMENT(clstance, library) {
  library.def(
      "alignment_loss(Tensor source, Tensor target, Tensor source_labels, Tensor target_labels, "
      "float margin, bool paired, bool normalize, int ignore_index) -> Tensor",
      &alignment_loss);
  library.def(
      "supcon_loss(Tensor embeddings, Tensor labels, float temperature, Tensor? weights, "
      "Tensor? groups, int ignore_index) -> Tensor",
      &supcon_loss);
  library.def(
      "_alignment_with_gradients(Tensor source, Tensor target, Tensor source_labels, "
      "Tensor target_labels, float margin, bool paired, bool normalize, int ignore_index, "
      "bool source_gradient, bool target_gradient) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def(
      "_supcon_with_gradient(Tensor embeddings, Tensor labels, float temperature, Tensor? weights, "
      "Tensor? groups, int ignore_index, bool gradient) -> (Tensor, Tensor)");
  library.def("_scale_gradients(Tensor[] gradients, Tensor factor, ScalarType dtype) -> Tensor[]");
}

TORCH_LIBRARY_IMPL(clstance, CPU, library) { implement(library); }
#ifdef CLSTANCE_WITH_CUDA
TORCH_LIBRARY_IMPL(clstance, CUDA, library) { implement(library); }
#endif

}  // namespace
}  // namespace clstance
