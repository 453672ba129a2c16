// The operators' autograd nodes. They share one file, as torch's header for them is slow to
// compile.
#pragma once

#include "operator.h"

namespace clstance {

struct ListOperator;

// Ties `loss` to `inputs`, whose gradients were computed with it.
Tensor with_gradients(const char* name, Tensor loss, at::TensorList inputs, Tensors gradients);

// Calls the operator's forward, and its backward when the time comes. `op` must be a static.
Tensors with_backward(const ListOperator& op, at::TensorList inputs);

}  // namespace clstance
