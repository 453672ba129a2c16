// The supervised contrastive loss's pairs in half precision, in the manner of FlashAttention: a
// block keeps 128 rows, streams all the others past them, and stores no pair. The first pass sums
// each row. The second computes the similarities again, and as they are symmetric, one product
// with c_ik + c_ki gives a row's whole gradient.
#include <numbers>

#include "../supcon_rows.h"
#include "supcon_tags.cuh"
#include "tiles.cuh"

namespace clstance::cuda {
namespace {

constexpr int kStep = 64;  // columns
constexpr int kOwnPanelBytes = kTile * kPanelRowBytes, kPanelBytes = kStep * kPanelRowBytes;
constexpr int kTagsAt = 2 * kPanelBytes, kFactorsAt = kTagsAt + kPanelBytes;
constexpr int kStageBytes = round_up(kFactorsAt + kStep * sizeof(float2), 1024);

// For a lane's four elements of eight columns. `positive` is 0 or 1.
struct Pairs {
  float logit[4], weight[4], positive[4];
};

// A way of comparing tags holds those of the block's own rows. It can copy a step's tags, mark the
// step's logits with them, and then weigh four of the logits.
//
// This one adds kSpacing × Δ to each logit, which is large enough to be taken out again by
// rounding. A product of its own for Δ would have to wait for the other warps' products.
struct BySigns {
  static constexpr float kSpacing = 256, kRound = 1.5f * (1 << 23) * kSpacing;
  static_assert(std::numbers::log2e / kColdestForTiles < 0.4 * kSpacing);
  uint32_t own[4];

  __device__ BySigns(const Supcon& job, int64_t top) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const __half* tag = static_cast<const SignTag*>(job.tags)[top + tile_row(i % 2)].values;
      const int place = tile_column(i / 2);
      const float second = place == 14 ? -job.label_count : widen(tag[place + 1]);
      const __half2 both =
          __floats2half2_rn(-kSpacing / 2 * widen(tag[place]), -kSpacing / 2 * second);
      own[i] = reinterpret_cast<const uint32_t&>(both);
    }
  }

  __device__ static void copy(uint32_t to, const void* tags, int64_t left) {
    const int row = threadIdx.x / 2, piece = threadIdx.x % 2;
    if (row >= kStep) return;
    const __half* from = static_cast<const SignTag*>(tags)[left + row].values + 8 * piece;
    copy_16_bytes(piece_at(to, row, piece), from);
  }

  __device__ __forceinline__ void mark(float (&logits)[kStep / 2], uint32_t tags) const {
    dot_columns<__half>(logits, own, tags, 0, true);
  }

  __device__ __forceinline__ Pairs weigh(const float* logits, uint32_t, int) const {
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float spaced = (logits[i] + kRound) - kRound;
      pairs.logit[i] = logits[i] - spaced;
      pairs.positive[i] = __saturatef(1 - spaced);
      pairs.weight[i] = spaced * (1 / kSpacing) + pairs.positive[i];
    }
    return pairs;
  }
};

template <bool kClassIds>
struct ByKeys {
  using Tag = KeyTag;
  Tag own[2];
  uint64_t ignored;
  const float* table;
  float other_class;

  __device__ ByKeys(const Supcon& job, int64_t top) : ignored(job.ignore_index) {
    __shared__ float weights[kMaxLabelsForTiles + 1];
    const auto* given = static_cast<const float*>(job.weights);
    if (kClassIds) {
      other_class = negative_weight(given, 1);
    } else if (threadIdx.x <= job.label_count) {
      weights[threadIdx.x] = threadIdx.x == 0 ? 0 : negative_weight(given, threadIdx.x);
    }
    table = weights;
    for (int h = 0; h < 2; ++h) own[h] = static_cast<const Tag*>(job.tags)[top + tile_row(h)];
  }

  __device__ static void copy(uint32_t to, const void* tags, int64_t left) {
    copy_bytes(to, static_cast<const Tag*>(tags) + left, kStep * sizeof(Tag));
  }

  __device__ void mark(float (&)[kStep / 2], uint32_t) const {}

  __device__ __forceinline__ Pairs weigh(const float* logits, uint32_t tags, int j) const {
    Pairs pairs{{logits[0], logits[1], logits[2], logits[3]}};
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const Tag other = in_shared<Tag>(tags + (tile_column(j) + e) * sizeof(Tag));
      const float kept = kClassIds && other.key == ignored ? 0 : 1;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const bool same = own[h].key == other.key;
        const float positive = same & (own[h].group == other.group) ? kept : 0;
        pairs.positive[2 * h + e] = positive;
        pairs.weight[2 * h + e] = kClassIds ? (same ? positive : kept * other_class)
                                            : table[__popcll(own[h].key ^ other.key)] + positive;
      }
    }
    return pairs;
  }
};

// Calls use(j, pairs) for a step's columns. Only a step that meets the diagonal or the
// padding pays for masking them.
template <typename Comparison, typename Use>
__device__ __forceinline__ void visit_step(const Comparison& comparison, const float* logits,
                                           uint32_t stage, int top, int left, int count,
                                           const Use& use) {
  if (left / kTile != top / kTile && left + kStep <= count) {
#pragma unroll
    for (int j = 0; j < kStep / 8; ++j)
      use(j, comparison.weigh(logits + 4 * j, stage + kTagsAt, j));
    return;
  }
#pragma unroll
  for (int j = 0; j < kStep / 8; ++j) {
    Pairs pairs = comparison.weigh(logits + 4 * j, stage + kTagsAt, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = left + tile_column(j) + i % 2;
      if (column >= count || column == top + tile_row(i / 2))
        pairs.weight[i] = pairs.positive[i] = 0;
    }
    use(j, pairs);
  }
}

// Calls use(stage, first column, logits) for the steps of this block's slab. Logits are in base 2.
template <bool kGradient, typename Comparison, typename Use>
__device__ __forceinline__ void stream_columns(const Supcon& job, const Comparison& comparison,
                                               const Use& use) {
  const auto* units = static_cast<const __half*>(job.units);
  const uint32_t own = aligned_shared();
  const int top = blockIdx.x * kTile;
  const auto left_of = [&](int step) -> int { return (step * gridDim.y + blockIdx.y) * kStep; };
  // The block's own rows stay in registers, unless the gradient needs those.
  uint32_t held[kTile / 16][4];
#pragma unroll
  for (int i = 0; !kGradient && i < 32; ++i) {
    const __half* from = units + int64_t{top + tile_row(i % 2)} * kTile + tile_column(i / 2);
    held[i / 4][i % 4] = *reinterpret_cast<const uint32_t*>(from);
  }
  for (int panel = 0; kGradient && panel < 2; ++panel) {
    copy_panel<kTile>(own + panel * kOwnPanelBytes,
                      units + int64_t{top} * kTile + panel * kPanelColumns, kTile);
  }
  pipeline(
      ceil_div(ceil_div(job.count, kStep) - blockIdx.y, gridDim.y), own + 2 * kOwnPanelBytes,
      kStageBytes,
      [&](int step, uint32_t stage) {
        const int64_t left = left_of(step);
        copy_panel<kStep>(stage, units + left * kTile, kTile);
        copy_panel<kStep>(stage + kPanelBytes, units + left * kTile + kPanelColumns, kTile);
        Comparison::copy(stage + kTagsAt, job.tags, left);
        if (kGradient) {
          copy_bytes(stage + kFactorsAt, job.factors + 2 * left, kStep * sizeof(float2));
        }
      },
      [&](int step, uint32_t stage) {
        float logits[kStep / 2];
        begin_products();
        if (kGradient) {
          dot_rows<__half>(logits, own, stage, false);
          dot_rows<__half>(logits, own + kOwnPanelBytes, stage + kPanelBytes, true);
        } else {
#pragma unroll
          for (int k = 0; k < kTile / 16; ++k) {
            dot_columns<__half>(logits, held[k], stage + k / 4 * kPanelBytes, k % 4, k > 0);
          }
        }
        comparison.mark(logits, stage + kTagsAt);
        await_products(logits);
        use(stage, left_of(step), logits);
      });
}

template <typename Comparison>
__global__ void __launch_bounds__(kTileThreads, 2) sum_kernel(const __grid_constant__ Supcon job) {
  const int top = blockIdx.x * kTile;
  const Comparison comparison(job, top);
  RowSums<float> sums[2] = {};
  stream_columns<false>(job, comparison, [&](uint32_t stage, int left, const float* logits) {
    visit_step(comparison, logits, stage, top, left, job.count, [&](int j, const Pairs& pairs) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[i / 2].total += pairs.weight[i] * fast_exp2(pairs.logit[i]);
        sums[i / 2].attraction += pairs.positive[i] * pairs.logit[i];
        sums[i / 2].positives += pairs.positive[i];
      }
    });
  });
  auto* out = static_cast<RowSums<float>*>(job.sums) + blockIdx.y * job.padded + top;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const RowSums<float> row{sum_along_row(sums[h].total),
                             sum_along_row(sums[h].attraction) * std::numbers::ln2_v<float>,
                             sum_along_row(sums[h].positives)};
    if (lane_index() % 4 == 0) out[tile_row(h)] = row;
  }
}

template <typename Comparison>
__global__ void __launch_bounds__(kTileThreads, 2)
    gradient_kernel(const __grid_constant__ Supcon job) {
  const int top = blockIdx.x * kTile;
  const Comparison comparison(job, top);
  const auto* factors = reinterpret_cast<const float2*>(job.factors) + top;
  const float2 own[] = {factors[tile_row(0)], factors[tile_row(1)]};
  float sums[64] = {};
  stream_columns<true>(job, comparison, [&](uint32_t stage, int left, const float* logits) {
    uint32_t coefficients[kStep / 16][4];
    visit_step(comparison, logits, stage, top, left, job.count, [&](int j, const Pairs& pairs) {
      const auto other =
          in_shared<Pack<float2, 2>>(stage + kFactorsAt + tile_column(j) * sizeof(float2));
      const auto coefficient = [&](int h, int e) {
        const int i = 2 * h + e;
        return pairs.weight[i] * fast_exp2(pairs.logit[i]) * (own[h].x + other.values[e].x) -
               pairs.positive[i] * (own[h].y + other.values[e].y);
      };
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const __half2 both = __floats2half2_rn(coefficient(h, 0), coefficient(h, 1));
        coefficients[j / 2][2 * (j % 2) + h] = reinterpret_cast<const uint32_t&>(both);
      }
    });
    begin_products(sums, coefficients);
    combine_rows<__half>(sums, coefficients, stage);
    await_products(sums, coefficients);
  });
  store_tile(sums, static_cast<float*>(job.products) + (blockIdx.y * job.padded + top) * kTile,
             kTile, false);
}

using Kernel = void (*)(Supcon);

void run(const Supcon& job, Kernel by_signs, Kernel by_class_ids, Kernel by_bits) {
  const Kernel by_keys = job.label_type == LabelType::ClassIds ? by_class_ids : by_bits;
  start("supcon tiles", uses_signs(job) ? by_signs : by_keys, dim3(job.padded / kTile, job.slabs),
        kTileThreads, shared_bytes_for(2 * kOwnPanelBytes, kStageBytes), job.stream, job);
}

}  // namespace

void supcon_sum_tiles(const Supcon& job) {
  run(job, sum_kernel<BySigns>, sum_kernel<ByKeys<true>>, sum_kernel<ByKeys<false>>);
}

void supcon_gradient_tiles(const Supcon& job) {
  run(job, gradient_kernel<BySigns>, gradient_kernel<ByKeys<true>>, gradient_kernel<ByKeys<false>>);
}

}  // namespace clstance::cuda
