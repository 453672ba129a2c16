// Each kernel keeps a block of results in twelve vector registers. A block that hangs over the edge
// computes the last row again.
#include "small_product.h"

#include <algorithm>

#include "dispatch.h"

namespace clstance::cpu {
namespace {

template <int kBytes>
struct Floats {
  static constexpr int kLanes = kBytes / sizeof(float);
  typedef float Vector __attribute__((vector_size(kBytes), aligned(4), may_alias));
};

constexpr int kDotRows = 3, kDotColumns = 4;

template <typename F>
void dot_block(const SmallProduct& job, int top, int left) {
  using Vector = typename F::Vector;
  constexpr int kRows = kDotRows, kColumns = kDotColumns;
  const Vector *own[kRows], *other[kColumns];
  for (int i = 0; i < kRows; ++i) {
    own[i] = (const Vector*)(job.left + std::min(top + i, job.rows - 1) * job.left_row_step);
  }
  for (int j = 0; j < kColumns; ++j) {
    other[j] = (const Vector*)(job.right + std::min(left + j, job.columns - 1) * job.right_step);
  }
  Vector sums[kRows][kColumns] = {};
  for (int k = 0; k < job.depth / F::kLanes; ++k) {
#pragma GCC unroll 12
    for (int n = 0; n < kRows * kColumns; ++n) {
      sums[n % kRows][n / kRows] += own[n % kRows][k] * other[n / kRows][k];
    }
  }
#pragma GCC unroll 12
  for (int n = 0; n < kRows * kColumns; ++n) {
    const int i = n % kRows, j = n / kRows;
    float total = 0;
    for (int lane = 0; lane < F::kLanes; ++lane) total += sums[i][j][lane];
    if (top + i < job.rows && left + j < job.columns)
      job.out[(top + i) * job.out_step + left + j] = total;
  }
}

constexpr int kCombinedRows = 6;

template <typename F, int kVectors>
void combine_block(const SmallProduct& job, int top, int left, bool add) {
  using Vector = typename F::Vector;
  const float* own[kCombinedRows];
  for (int i = 0; i < kCombinedRows; ++i) {
    own[i] = job.left + std::min(top + i, job.rows - 1) * job.left_row_step;
  }
  Vector sums[kCombinedRows][kVectors] = {};
  for (int k = 0; k < job.depth; ++k) {
    const Vector* other = (const Vector*)(job.right + k * job.right_step + left);
#pragma GCC unroll 12
    for (int n = 0; n < kCombinedRows * kVectors; ++n) {
      sums[n / kVectors][n % kVectors] +=
          own[n / kVectors][k * job.left_column_step] * other[n % kVectors];
    }
  }
#pragma GCC unroll 12
  for (int n = 0; n < kCombinedRows * kVectors; ++n) {
    const int i = n / kVectors, j = n % kVectors;
    if (top + i >= job.rows) break;
    Vector* out = (Vector*)(job.out + (top + i) * job.out_step + left) + j;
    *out = add ? *out + sums[i][j] : sums[i][j];
  }
}

}  // namespace

void dot_rows(const SmallProduct& job) {
  vectorized([&](auto bytes) {
    for (int left = 0; left < job.columns; left += kDotColumns) {
      for (int top = 0; top < job.rows; top += kDotRows) dot_block<Floats<bytes>>(job, top, left);
    }
  });
}

void combine_rows(const SmallProduct& job, bool add) {
  vectorized([&](auto bytes) {
    using F = Floats<bytes>;
    for (int top = 0; top < job.rows; top += kCombinedRows) {
      int left = 0;
      for (; left + 2 * F::kLanes <= job.columns; left += 2 * F::kLanes) {
        combine_block<F, 2>(job, top, left, add);
      }
      if (left < job.columns) combine_block<F, 1>(job, top, left, add);
    }
  });
}

}  // namespace clstance::cpu
