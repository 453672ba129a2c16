#pragma once

#include "scalar.h"

namespace clstance::cuda {

struct Scaling {
  const void* gradient;  // of the wide type
  void* out;
  int64_t count;
};

// out = gradient × *factor, rounded to `scalar`, for both in one launch. Either may be empty.
void scale_gradients(Scalar scalar, const Scaling& first, const Scaling& second, const void* factor,
                     void* stream);

}  // namespace clstance::cuda
