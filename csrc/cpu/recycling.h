// malloc gives a large block back to the system as soon as it is freed, so each training step would
// have the kernel map and clear its gradients' pages anew. That takes as long as computing them.
#pragma once

#include <ATen/core/Tensor.h>

namespace clstance::cpu {

// A large block gets the memory of a recently freed one if there is any.
c10::Allocator& recycler();

// Like at::empty, with memory from the recycler.
at::Tensor recycled_tensor(at::IntArrayRef shape, at::ScalarType type);

}  // namespace clstance::cpu
