// The losses' whole backward pass: multiply by the incoming gradient, and only then round.
#pragma once

#include "scalar.h"

namespace clstance {

struct Scaling {
  const void* gradient;  // of the wide type
  void* out;
  int64_t count;
};

// out = gradient × *factor, rounded to `scalar`, for both at once. Either may be empty.
namespace cpu {
void scale_gradients(Scalar scalar, const Scaling& first, const Scaling& second,
                     const void* factor);
}

namespace cuda {
void scale_gradients(Scalar scalar, const Scaling& first, const Scaling& second, const void* factor,
                     void* stream);
}

}  // namespace clstance
