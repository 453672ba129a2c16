#include "../scale_gradient.h"
#include "team.cuh"

namespace clstance::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T, int N>
__global__ void __launch_bounds__(kThreads)
    scale_kernel(Scaling one, Scaling other, const Wide<T>* factor) {
  const int64_t block = blockIdx.x - ceil_div(one.count, kThreads * N);
  const auto* gradient = static_cast<const Wide<T>*>(block < 0 ? one.gradient : other.gradient);
  T* out = static_cast<T*>(block < 0 ? one.out : other.out);
  const int64_t count = block < 0 ? one.count : other.count;
  const int64_t first = ((block < 0 ? blockIdx.x : block) * kThreads + threadIdx.x) * N;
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

void scale_gradients(Scalar scalar, const Scaling& first, const Scaling& second, const void* factor,
                     void* stream) {
  if (first.count + second.count == 0) return;
  with_type(scalar, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kPack = 16 / sizeof(T);
    const auto addresses = uintptr_t(first.gradient) | uintptr_t(second.gradient);
    const bool aligned = addresses % sizeof(Pack<Wide<T>, kPack>) == 0;
    const int per_block = kThreads * (aligned ? kPack : 1);
    start("scale gradients", aligned ? scale_kernel<T, kPack> : scale_kernel<T, 1>,
          ceil_div(first.count, per_block) + ceil_div(second.count, per_block), kThreads, 0, stream,
          first, second, static_cast<const Wide<T>*>(factor));
  });
}

}  // namespace clstance::cuda
