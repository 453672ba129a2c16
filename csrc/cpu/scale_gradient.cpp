#include "../scale_gradient.h"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "team.h"

namespace clstance::cpu {
namespace {

constexpr int kRun = 4096;

// The second comes first, as the target's rows do when the alignment loss's threads write them.
template <typename T>
void scale(const Scaling& first, const Scaling& second, const void* factor) {
  const Wide<T> by = *static_cast<const Wide<T>*>(factor);
  const int64_t leading = ceil_div(second.count, kRun);
  const auto scale_run = [&](Lanes lanes, int64_t run) {
    const Scaling& own = run < leading ? second : first;
    const int64_t start = (run < leading ? run : run - leading) * kRun;
    const Wide<T>* gradient = static_cast<const Wide<T>*>(own.gradient) + start;
    lanes.fill(static_cast<T*>(own.out) + start, std::min<int64_t>(kRun, own.count - start),
               [&](int i) { return T(gradient[i] * by); });
  };
  for_rows(scale_run, leading + ceil_div(first.count, kRun), kRun);
}

}  // namespace

void scale_gradients(Scalar scalar, const Scaling& first, const Scaling& second,
                     const void* factor) {
  switch (scalar) {
    case Scalar::Float64: return scale<double>(first, second, factor);
    case Scalar::Float32: return scale<float>(first, second, factor);
    case Scalar::BFloat16: return scale<c10::BFloat16>(first, second, factor);
    case Scalar::Float16: return scale<c10::Half>(first, second, factor);
  }
}

}  // namespace clstance::cpu
