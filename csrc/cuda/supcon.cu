// The supervised contrastive loss's CUDA kernels, but for those on tensor cores (supcon_tiles.cu).
#include "../supcon_rows.h"
#include "supcon_tags.cuh"
#include "team.cuh"

namespace clstance::cuda {
namespace {

template <typename T>
using Unit = std::conditional_t<sizeof(T) == 2, __half, T>;

template <typename T>
struct PrepareRow : NormalizeRow<T, Unit<T>> {
  __device__ void operator()(WarpTeam team, int64_t row) const {
    const uint64_t key = NormalizeRow<T, Unit<T>>::operator()(team, row);
    if (this->job.tags) write_tag(this->job, row, key);
  }
};

__device__ inline float decay(float x) { return __expf(x); }
__device__ inline double decay(double x) { return exp(x); }

// Σ w exp(s − largest), with the largest dot product so far.
template <typename W>
struct RunningSum {
  W largest = -2, total = 0;

  __device__ void add(W dot, W weight, W sharpness) {
    const W factor = decay(-fabs(dot - largest) * sharpness);
    total = dot > largest ? total * factor + weight : total + weight * factor;
    largest = fmax(largest, dot);
  }
};

constexpr int kSoftmaxThreads = 512, kAhead = 4;

template <typename W, typename Combine>
__device__ W across_block(W value, W neutral, const Combine& combine) {
  __shared__ W of_warp[kWarp];
  const auto across_warp = [&](W own) {
    for (int step = kWarp / 2; step > 0; step /= 2) {
      own = combine(own, __shfl_xor_sync(kAllLanes, own, step));
    }
    return own;
  };
  value = across_warp(value);
  __syncthreads();
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  return across_warp(lane_index() < blockDim.x / kWarp ? of_warp[lane_index()] : neutral);
}

// Calls use(k, dot product, pair weight) for this thread's share of the first `count` columns.
template <typename W, typename Use>
__device__ __forceinline__ void visit_pairs(const Supcon& job, int row, const W* dots, int count,
                                            const Use& use) {
  const int words = ceil_div(job.label_count, 32);
  for (int first = threadIdx.x; first < count; first += kAhead * blockDim.x) {
    int columns[kAhead], deltas[kAhead] = {};
    W values[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const bool inside = first + i * blockDim.x < count;
      columns[i] = inside ? first + i * blockDim.x : first;
      values[i] = dots[columns[i]];
    }
    if (job.label_type == LabelType::ClassIds) {
      const auto* ids = static_cast<const int64_t*>(job.labels);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        deltas[i] = class_distance(ids[row], ids[columns[i]], job.ignore_index);
      }
    } else {
#pragma unroll 1
      for (int word = 0; word < words; ++word) {
        const uint32_t* bits = job.words + word * job.count;
#pragma unroll
        for (int i = 0; i < kAhead; ++i) deltas[i] += __popc(bits[row] ^ bits[columns[i]]);
      }
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int k = first + i * blockDim.x;
      if (k >= count) break;
      const bool same_group = deltas[i] != 0 || !job.groups || job.groups[k] == job.groups[row];
      const int delta = k == row ? kSkipped : deltas[i];
      use(k, values[i], pair_weight(static_cast<const W*>(job.weights), delta, same_group));
    }
  }
}

// A block for each row. The second sweep finds the row in the cache.
template <typename U>
__global__ void __launch_bounds__(kSoftmaxThreads)
    softmax_kernel(const __grid_constant__ Supcon job, Strip strip) {
  using W = Wide<U>;
  const int row = strip.begin + blockIdx.x;
  const W* dots = static_cast<const W*>(strip.dots) + blockIdx.x * strip.pitch;
  const W sharpness = 1 / W(job.temperature);
  RunningSum<W> sum;
  W attraction = 0, positives = 0;
  visit_pairs(job, row, dots, job.count, [&](int, W dot, W weight) {
    if (weight != 0) sum.add(dot, fabs(weight), sharpness);
    attraction += weight < 0 ? dot : 0;
    positives += weight < 0 ? 1 : 0;
  });
  const auto plus = [](W a, W b) { return a + b; };
  const W largest = across_block(sum.largest, W(-2), [](W a, W b) { return fmax(a, b); });
  const W total = across_block(sum.total * decay((sum.largest - largest) * sharpness), W(0), plus);
  attraction = across_block(attraction - positives * largest, W(0), plus) * sharpness;
  positives = across_block(positives, W(0), plus);
  const RowSums<W> sums{total, attraction, positives};
  if (threadIdx.x == 0) static_cast<RowSums<W>*>(job.sums)[row] = sums;
  if (!job.products) return;

  W* normalizers = static_cast<W*>(strip.normalizers);
  const auto own = Normalizer<W>::of(largest, sums);
  if (threadIdx.x == 0) own.store(normalizers + row, job.count);
  U* coefficients = static_cast<U*>(strip.coefficients) + blockIdx.x * strip.pitch;
  visit_pairs(job, row, dots, strip.end, [&](int k, W dot, W weight) {
    const auto share_of = [&](const Normalizer<W>& normalizer) {
      return normalizer.coefficient(decay(normalizer.logit(dot, sharpness)), weight);
    };
    const W mirrored =
        k < strip.begin ? share_of(Normalizer<W>::load(normalizers + k, job.count)) : 0;
    coefficients[k] = narrow<U>(share_of(own) + mirrored);
  });
}

void prepare(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    for_rows("normalize", PrepareRow<decltype(zero)>{{job}}, job.padded);
  });
}

void softmax(const Supcon& job, const Strip& strip) {
  const int threads =
      std::min<int64_t>(round_up(ceil_div(job.count, 4 * kAhead), kWarp), kSoftmaxThreads);
  with_type(job.scalar, [&](auto zero) {
    start("softmax", softmax_kernel<Unit<decltype(zero)>>, strip.end - strip.begin, threads, 0,
          job.stream, job, strip);
  });
}

void conclude(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    using W = Wide<decltype(zero)>;
    tally_rows("score", ScoreRow<W>{job}, job.padded, job.tallies, ConcludeSupcon<W>{job});
  });
}

void finish(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    for_rows("differentiate", DifferentiateRow<decltype(zero)>{job}, job.count);
  });
}

}  // namespace

const SupconKernels& supcon_kernels() {
  static constexpr SupconKernels kernels{prepare, softmax, conclude, finish};
  return kernels;
}

}  // namespace clstance::cuda
