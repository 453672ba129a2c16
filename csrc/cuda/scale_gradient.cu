// The losses' whole backward pass: multiply by the incoming gradient, and only then round.
#include "../scale_gradient.h"
#include "team.cuh"

namespace clstance::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T, int N>
__global__ void __launch_bounds__(kThreads)
    scale_kernel(const Wide<T>* gradient, const Wide<T>* factor, T* out, int64_t count) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * N;
  if (first + N > count) {
    for (int64_t index = first; index < count; ++index) {
      out[index] = narrow<T>(gradient[index] * *factor);
    }
    return;
  }
  const auto wide = *reinterpret_cast<const Pack<Wide<T>, N>*>(gradient + first);
  Pack<T, N> scaled;
  for (int i = 0; i < N; ++i) scaled.values[i] = narrow<T>(wide.values[i] * *factor);
  *reinterpret_cast<Pack<T, N>*>(out + first) = scaled;
}

}  // namespace

void scale_gradient(Scalar scalar, const void* gradient, const void* factor, void* out,
                    int64_t count, void* stream) {
  if (count == 0) return;
  with_type(scalar, [&](auto zero) {
    using T = decltype(zero);
    using W = Wide<T>;
    constexpr int kPack = 16 / sizeof(T);
    const bool aligned = reinterpret_cast<uintptr_t>(gradient) % (kPack * sizeof(W)) == 0;
    start("scale gradient", aligned ? scale_kernel<T, kPack> : scale_kernel<T, 1>,
          ceil_div(count, kThreads * (aligned ? kPack : 1)), kThreads, 0, stream,
          static_cast<const W*>(gradient), static_cast<const W*>(factor), static_cast<T*>(out),
          count);
  });
}

}  // namespace clstance::cuda
