#pragma once

#include "scalar.h"

namespace clstance::cuda {

// out = gradient × *factor, rounded from the wide type to `scalar`.
void scale_gradient(Scalar scalar, const void* gradient, const void* factor, void* out,
                    int64_t count, void* stream);

}  // namespace clstance::cuda
