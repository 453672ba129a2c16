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

// A thread takes kRun adjacent columns at a time.
constexpr int kSoftmaxThreads = 256, kRun = 8;

template <typename T>
__device__ inline Pack<T, kRun> load_run(const T* from) {
  return *reinterpret_cast<const Pack<T, kRun>*>(from);
}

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

// The weights of `row` with the run of columns from `first`.
template <typename W>
__device__ __forceinline__ Pack<W, kRun> weigh_run(const Supcon& job, int row, int first) {
  const int last = job.count - 1;
  int deltas[kRun] = {};
  if (job.label_type == LabelType::ClassIds) {
    const auto* ids = static_cast<const int64_t*>(job.labels);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      deltas[i] = class_distance(ids[row], ids[min(first + i, last)], job.ignore_index);
    }
  } else {
#pragma unroll 1
    for (int word = 0; 32 * word < job.label_count; ++word) {
      const uint32_t* words = job.words + word * job.padded;
      const auto others = load_run(words + first);
#pragma unroll
      for (int i = 0; i < kRun; ++i) deltas[i] += __popc(words[row] ^ others.values[i]);
    }
  }
  if (job.groups) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      deltas[i] = within_group(deltas[i], job.groups[row], job.groups[min(first + i, last)]);
    }
  }
  if (first == row / kRun * kRun || first + kRun > last) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i == row || first + i > last) deltas[i] = kSkipped;
    }
  }
  Pack<W, kRun> weights;
  if (const W* table = static_cast<const W*>(job.weights)) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) weights.values[i] = pair_weight(table, deltas[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i) weights.values[i] = pair_weight<W>(nullptr, deltas[i]);
  }
  return weights;
}

// One sweep, in which each thread keeps its sum relative to the largest dot product it has met.
template <typename W>
__device__ __forceinline__ RowSums<W> sum_row(const Supcon& job, int row, const W* dots,
                                              W sharpness, W& largest) {
  W own = -2, total = 0, attraction = 0, positives = 0;
  for (int first = threadIdx.x * kRun; first < job.count; first += blockDim.x * kRun) {
    const auto run = load_run(dots + first);
    const auto weights = weigh_run<W>(job, row, first);
    const W before = own;
#pragma unroll
    for (int i = 0; i < kRun; ++i) own = weights.values[i] != 0 ? fmax(own, run.values[i]) : own;
    total *= decay((before - own) * sharpness);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const W weight = weights.values[i], positive = weight < 0;
      total += fabs(weight) * decay(Normalizer<W>{own}.logit(run.values[i], sharpness));
      attraction += positive * run.values[i];
      positives += positive;
    }
  }
  const auto plus = [](W a, W b) { return a + b; };
  largest = across_block(own, W(-2), [](W a, W b) { return fmax(a, b); });
  return {across_block(total * decay((own - largest) * sharpness), W(0), plus),
          across_block(attraction - positives * largest, W(0), plus) * sharpness,
          across_block(positives, W(0), plus)};
}

// A block for each row. The second sweep finds the row in the cache.
template <typename U>
__global__ void __launch_bounds__(kSoftmaxThreads, sizeof(U) == 8 ? 1 : 4)
    softmax_kernel(const __grid_constant__ Supcon job, Strip strip) {
  using W = Wide<U>;
  const int row = strip.begin + blockIdx.x;
  const W* dots = static_cast<const W*>(strip.dots) + blockIdx.x * strip.pitch;
  const W sharpness = 1 / W(job.temperature);
  W largest;
  const RowSums<W> sums = sum_row(job, row, dots, sharpness, largest);
  if (threadIdx.x == 0) static_cast<RowSums<W>*>(job.sums)[row] = sums;
  if (!job.products) return;

  W* normalizers = static_cast<W*>(strip.normalizers);
  const auto own = Normalizer<W>::of(largest, sums);
  if (threadIdx.x == 0) own.store(normalizers + row, job.padded);
  U* coefficients = static_cast<U*>(strip.coefficients) + blockIdx.x * strip.pitch;
  for (int first = threadIdx.x * kRun; first < strip.end; first += blockDim.x * kRun) {
    const auto run = load_run(dots + first);
    const auto weights = weigh_run<W>(job, row, first);
    const auto share = [&](const Normalizer<W>& of, int i) {
      return of.coefficient(decay(of.logit(run.values[i], sharpness)), weights.values[i]);
    };
    W mirrored[kRun] = {};
    if (first < strip.begin) {
      const W* from = normalizers + first;
      const Pack<W, kRun> others[] = {load_run(from), load_run(from + job.padded),
                                      load_run(from + 2 * job.padded)};
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        mirrored[i] = share({others[0].values[i], others[1].values[i], others[2].values[i]}, i);
      }
    }
    Pack<U, kRun> out;
#pragma unroll
    for (int i = 0; i < kRun; ++i) out.values[i] = narrow<U>(share(own, i) + mirrored[i]);
    *reinterpret_cast<Pack<U, kRun>*>(coefficients + first) = out;
  }
}

constexpr int kScoreThreads = 256;

template <typename W>
__global__ void __launch_bounds__(kScoreThreads) score_kernel(const __grid_constant__ Supcon job) {
  AnchorTally own;
  for (int64_t row = blockIdx.x * kScoreThreads + threadIdx.x; row < job.padded;
       row += gridDim.x * kScoreThreads) {
    own += score_row<W>(job, row);
  }
  const AnchorTally total = sum_over_threads(own);
  if (threadIdx.x == 0) job.tallies.data[blockIdx.x] = total;
}

void prepare(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    for_rows("normalize", PrepareRow<decltype(zero)>{{job}}, job.padded);
  });
}

void softmax(const Supcon& job, const Strip& strip) {
  const int threads =
      std::min<int64_t>(round_up(ceil_div(job.count, 2 * kRun), kWarp), kSoftmaxThreads);
  with_type(job.scalar, [&](auto zero) {
    start("softmax", softmax_kernel<Unit<decltype(zero)>>, strip.end - strip.begin, threads, 0,
          job.stream, job, strip);
  });
}

void score(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    start("score", score_kernel<Wide<decltype(zero)>>, job.tallies.count, kScoreThreads, 0,
          job.stream, job);
  });
}

void finish(const Supcon& job) {
  with_type(job.scalar, [&](auto zero) {
    for_rows("finish", FinishUnitRow<decltype(zero)>{job}, job.products ? job.count : 1);
  });
}

}  // namespace

const SupconKernels& supcon_kernels() {
  static constexpr SupconKernels kernels{prepare, softmax, score, finish};
  return kernels;
}

}  // namespace clstance::cuda
