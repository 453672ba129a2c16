// Residual plus LayerNorm reads each row once and keeps it in one warp's registers. Mean pooling
// adds in a fixed order, where index_add would have every token contend for the same few sums.
#include "cuda/common.cuh"
#include "cuda/encoder.h"

namespace clstance::cuda {
namespace {

constexpr int kNormWarps = 4;
constexpr int kMeanWarps = 16;

template <typename T, int PacksPerLane>
__global__ void __launch_bounds__(kNormWarps* kWarp) add_and_normalize(AddNorm norm) {
  using Values = Pack<T, kNormPack>;
  const int64_t row = int64_t{blockIdx.x} * kNormWarps + threadIdx.y;
  if (row >= norm.rows) return;
  const int packs = norm.width / kNormPack;

  float values[PacksPerLane][kNormPack], sum = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < PacksPerLane; ++i) {
    const int pack = i * kWarp + threadIdx.x;
    if (pack >= packs) continue;
    const Values hidden = static_cast<const Values*>(norm.hidden)[row * packs + pack];
    const Values update = static_cast<const Values*>(norm.update)[row * packs + pack];
#pragma unroll
    for (int j = 0; j < kNormPack; ++j) {
      values[i][j] = widen(hidden.values[j]) + widen(update.values[j]);
      sum += values[i][j];
    }
  }
  const float mean = warp_sum(sum) / norm.width;
#pragma unroll
  for (int i = 0; i < PacksPerLane; ++i) {
    if (i * kWarp + threadIdx.x >= packs) continue;
#pragma unroll
    for (int j = 0; j < kNormPack; ++j) {
      values[i][j] -= mean;
      squares += values[i][j] * values[i][j];
    }
  }
  const float scale = rsqrtf(warp_sum(squares) / norm.width + norm.epsilon);
#pragma unroll
  for (int i = 0; i < PacksPerLane; ++i) {
    const int pack = i * kWarp + threadIdx.x;
    if (pack >= packs) continue;
    const Values gain = static_cast<const Values*>(norm.gain)[pack];
    const Values bias = static_cast<const Values*>(norm.bias)[pack];
    Values out;
#pragma unroll
    for (int j = 0; j < kNormPack; ++j) {
      out.values[j] =
          narrow<T>(values[i][j] * scale * widen(gain.values[j]) + widen(bias.values[j]));
    }
    static_cast<Values*>(norm.out)[row * packs + pack] = out;
  }
}

// A block takes 32 columns of one span, and its warps take the rows by turns.
template <typename T>
__global__ void __launch_bounds__(kMeanWarps* kWarp) average_spans(SpanMeans means) {
  __shared__ float sums[kMeanWarps][kWarp];
  const int column = blockIdx.y * kWarp + threadIdx.x;
  const int64_t start = max(means.offsets[blockIdx.x], 0);
  const int64_t end = min(int64_t{means.offsets[blockIdx.x + 1]}, means.rows);
  float sum = 0;
  if (column < means.width) {
#pragma unroll 4
    for (int64_t row = start + threadIdx.y; row < end; row += kMeanWarps) {
      sum += widen(static_cast<const T*>(means.hidden)[row * means.width + column]);
    }
  }
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || column >= means.width) return;
  for (int warp = 1; warp < kMeanWarps; ++warp) sum += sums[warp][threadIdx.x];
  means.out[int64_t{blockIdx.x} * means.width + column] = end > start ? sum / (end - start) : 0;
}

template <typename Body>
void with_half_type(Scalar scalar, const Body& body) {
  scalar == Scalar::Float16 ? body(__half{}) : body(__nv_bfloat16{});
}

}  // namespace

void launch(const AddNorm& norm, cudaStream_t stream) {
  with_half_type(norm.scalar, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kStep = kWarp * kNormPack;
    const auto kernel = norm.width <= 2 * kStep   ? add_and_normalize<T, 2>
                        : norm.width <= 4 * kStep ? add_and_normalize<T, 4>
                                                  : add_and_normalize<T, kWidestNorm / kStep>;
    kernel<<<ceil_div(norm.rows, kNormWarps), dim3(kWarp, kNormWarps), 0, stream>>>(norm);
  });
  check_launch("add_and_normalize");
}

void launch(const SpanMeans& means, cudaStream_t stream) {
  with_half_type(means.scalar, [&](auto zero) {
    const dim3 grid(means.spans, ceil_div(means.width, kWarp));
    average_spans<decltype(zero)><<<grid, dim3(kWarp, kMeanWarps), 0, stream>>>(means);
  });
  check_launch("average_spans");
}

}  // namespace clstance::cuda
