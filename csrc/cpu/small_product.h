// Float32 products so small that torch's dispatch and the BLAS's packing would take as long again.
#pragma once

#include <cstdint>

namespace clstance::cpu {

// The contiguous dimension that both operands' rows share must be a multiple of this.
constexpr int kSmallProductUnit = 16;

struct SmallProduct {
  const float *left, *right;
  float* out;
  int rows, depth, columns;
  int64_t left_row_step, left_column_step, right_step, out_step;
};

// out = left × rightᵀ, where left's rows are contiguous.
void dot_rows(const SmallProduct&);
// out = left × right, plus out if `add`.
void combine_rows(const SmallProduct&, bool add);

}  // namespace clstance::cpu
