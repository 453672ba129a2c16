// The losses below autograd. Each is a scalar, so its forward pass also makes its gradients, in at
// least float32. A gradient that is not wanted comes back with no rows.
#pragma once

#include <ATen/core/Tensor.h>

namespace clstance {

// The loss; [equal part, separation part, share of active hinges]; the two gradients.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> alignment_with_gradients(
    const at::Tensor& source, const at::Tensor& target, const at::Tensor& source_labels,
    const at::Tensor& target_labels, double margin, bool paired, bool normalize,
    int64_t ignore_index, bool source_gradient, bool target_gradient);

std::tuple<at::Tensor, at::Tensor> supcon_with_gradient(const at::Tensor& embeddings,
                                                        const at::Tensor& labels,
                                                        double temperature,
                                                        const std::optional<at::Tensor>& weights,
                                                        const std::optional<at::Tensor>& groups,
                                                        int64_t ignore_index, bool gradient);

}  // namespace clstance
