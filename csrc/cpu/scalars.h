// From a Scalar to the C++ type that CPU kernels use for it.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "../scalar.h"

namespace clstance::cpu {

// with_type(scalar, [&]<typename T>(T) { ... });
template <typename Body>
void with_type(Scalar scalar, const Body& body) {
  switch (scalar) {
    case Scalar::Float64: return body(double{});
    case Scalar::Float32: return body(float{});
    case Scalar::BFloat16: return body(c10::BFloat16{});
    case Scalar::Float16: return body(c10::Half{});
  }
}

}  // namespace clstance::cpu
