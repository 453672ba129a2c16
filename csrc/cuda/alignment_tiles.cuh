// The alignment loss's pairs in half precision, with two bits for each pair and no distance stored.
//
// alignment_costs.cu takes a tile's dot products and, still in registers, turns them into costs and
// coefficients. A coefficient's two bits are the top two of a float16 or a bfloat16, in both of
// which they spell 0, +2 and −2, so alignment_products.cu unpacks them with a shift and a mask.
// Tiles within one class are never computed, and tiles with no coefficient are never multiplied.
#pragma once

#include "../alignment_rows.h"
#include "tiles.cuh"

namespace clstance::cuda {

constexpr int kTilePanelBytes = kTile * kPanelRowBytes;

// A tile's coefficients are words [warp][4][lane]. Word c of a lane has its columns 32c to 32c +
// 31: elements (j, h, e) with j = 4c + i lie 2 (2i + h) bits below the top of half-word e.
__device__ inline int word_index(int warp, int word) {
  return (warp * 4 + word) * kWarp + lane_index();
}

}  // namespace clstance::cuda
