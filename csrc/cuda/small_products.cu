// Up to four small matrix products in one launch. At a training batch's size, calling cuBLAS for
// each takes the host longer than the device needs for all of them.
#include <algorithm>

#include "../bilinear.h"
#include "common.cuh"

namespace clstance::cuda {
namespace {

constexpr int kTile = 32;
constexpr int kTileWarps = 8;
constexpr int kRowsPerThread = kTile / kTileWarps;

// Copies a tile, with zeros past the edges. Neighbouring lanes follow the smaller stride.
template <typename T>
__device__ void load_tile(Wide<T> (&tile)[kTile][kTile + 1], const void* matrix,
                          const int64_t* strides, int64_t first_row, int64_t rows,
                          int64_t first_column, int64_t columns) {
  const bool by_rows = strides[1] <= strides[0];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int across = threadIdx.x, down = threadIdx.y + i * kTileWarps;
    const int r = by_rows ? down : across, c = by_rows ? across : down;
    const int64_t row = first_row + r, column = first_column + c;
    const T* element = static_cast<const T*>(matrix) + row * strides[0] + column * strides[1];
    tile[r][c] = row < rows && column < columns ? widen(*element) : 0;
  }
}

template <typename T>
__global__ void multiply_tiles(const __grid_constant__ Products products) {
  __shared__ Wide<T> left[kTile][kTile + 1], right[kTile][kTile + 1];
  const Product& product = products.each[blockIdx.y];
  const int64_t tiles_across = ceil_div(product.columns, kTile);
  if (blockIdx.x >= ceil_div(product.rows, kTile) * tiles_across) return;
  const int64_t first_row = blockIdx.x / tiles_across * kTile;
  const int64_t first_column = blockIdx.x % tiles_across * kTile;

  Wide<T> sums[kRowsPerThread] = {};
  for (int64_t k = 0; k < product.depth; k += kTile) {
    load_tile<T>(left, product.left, product.left_strides, first_row, product.rows, k,
                 product.depth);
    load_tile<T>(right, product.right, product.right_strides, k, product.depth, first_column,
                 product.columns);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      Wide<T> part = 0;  // summed by tile, which rounds less than one long chain
#pragma unroll
      for (int j = 0; j < kTile; ++j) {
        part += left[threadIdx.y + i * kTileWarps][j] * right[j][threadIdx.x];
      }
      sums[i] += part;
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int64_t row = first_row + threadIdx.y + i * kTileWarps,
                  column = first_column + threadIdx.x;
    if (row < product.rows && column < product.columns) {
      static_cast<T*>(product.out)[row * product.columns + column] = narrow<T>(sums[i]);
    }
  }
}

}  // namespace

void small_products(Scalar scalar, const Products& products, Stream stream) {
  int64_t tiles = 0;
  for (int i = 0; i < products.count; ++i) {
    const Product& product = products.each[i];
    tiles = std::max(tiles, ceil_div(product.rows, kTile) * ceil_div(product.columns, kTile));
  }
  if (tiles == 0) return;
  const dim3 grid(static_cast<unsigned>(tiles), products.count), block(kTile, kTileWarps);
  with_type(scalar, [&](auto zero) {
    multiply_tiles<decltype(zero)><<<grid, block, 0, stream>>>(products);
  });
  check_launch("small_products");
}

}  // namespace clstance::cuda
