// The steps of an encoder's inference that lie between its matrix products, in a half type.
#pragma once

#include <cuda_runtime_api.h>

#include "../scalar.h"

namespace clstance::cuda {

constexpr int kNormPack = 8;  // a row's width is a multiple of this
constexpr int kWidestNorm = 2048;

// out = LayerNorm(hidden + update), all [rows, width].
struct AddNorm {
  Scalar scalar;
  const void *hidden, *update, *gain, *bias;
  void* out;
  int64_t rows;
  int width;
  float epsilon;
};

// out[i] = the mean of the rows of `hidden` from offsets[i] up to offsets[i + 1], or 0 if none.
struct SpanMeans {
  Scalar scalar;
  const void* hidden;
  const int32_t* offsets;
  float* out;
  int64_t rows, spans;
  int width;
};

void launch(const AddNorm& norm, cudaStream_t stream);
void launch(const SpanMeans& means, cudaStream_t stream);

}  // namespace clstance::cuda
