// A matrix product, as the kernels of either device are given it.
#pragma once

#include <cstdint>

namespace clstance {

// out [rows, columns] = left [rows, depth] · right [depth, columns]
struct Product {
  const void *left, *right;
  void* out;
  int64_t rows, columns, depth;
  int64_t left_strides[2], right_strides[2];
  // Only the CPU reads these two. In CUDA, `out` is contiguous and is replaced.
  int64_t out_stride;
  bool add;
};

}  // namespace clstance
