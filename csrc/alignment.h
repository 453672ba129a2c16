// The alignment loss: what the host gives the kernels, and the kernels that each device provides.
//
// Rows are sorted into buckets by label and centred. Pairs within one of the first kClasses
// classes then need no pairs: with class means μ and counts n,
//
//   Σ_ij |s_i − t_j|² = n_t Σ_i |s_i − μ_t|² + n_s Σ_j |t_j − μ_t|².
//
// Every other pair has a coefficient c_ij = 2 ∂cost/∂d², which is +2 (equal labels), −2 (an active
// hinge) or 0, and so is exact in any type. Its share of the gradient is a matrix product:
//
//   ∂/∂s_i = (Σ_j c_ij) s_i − Σ_j c_ij t_j,  and likewise for t_j.
#pragma once

#include "rows.h"

namespace clstance {

constexpr int kSource = 0, kTarget = 1;

// Labels 0 to kClasses − 1 have a bucket each. All other labels share one, and go pair by pair.
constexpr int kClasses = 8, kOtherLabels = kClasses, kIgnored = kClasses + 1;
constexpr int kBuckets = kClasses + 2;

CLSTANCE_SHARED int bucket_of(int64_t label, int64_t ignore_index) {
  if (label == ignore_index) return kIgnored;
  return label >= 0 && label < kClasses ? static_cast<int>(label) : kOtherLabels;
}

enum { kEqualCost, kSeparationCost, kActiveHinges, kEqualPairs, kPairs };
using Tally = Sums<5>;

// T is the type of the inputs and W its wide type. "Sorted" arrays have `padded` rows.
struct AlignmentSide {
  int64_t count, padded;
  const void* input;      // T [count, width]
  const int64_t* labels;  // [count]
  void* gradient;         // W [count, width], or null if none is wanted
  void* scales;           // W [count]: 1 / |row|, or null without `normalize`

  int64_t* starts;  // [kBuckets + 1]: where each bucket starts in sorted order
  int64_t* order;   // [count]: the input row at each sorted position
  void* means;      // W [kClasses, width], less the centre

  void* rows;              // sorted T [padded, stride], less the centre; zero if ignored
  void* squares;           // sorted W: |row|², or infinity, which no hinge reaches, if ignored
  int64_t* sorted_labels;  // sorted

  // The other side's rows may be shared out among `slabs` partial sums. Null without a gradient.
  int slabs;
  void* products;  // sorted W [slabs, padded, stride]: Σ_j c_ij t_j
  void* weights;   // sorted W [slabs, padded]: Σ_j c_ij
};

struct Alignment {
  AlignmentSide sides[2];
  Scalar scalar;
  int width, stride;
  double margin;
  bool normalize;
  int64_t ignore_index;
  void* centre;  // W [width]
  Slots<Tally> tallies;
  double* pairs;  // how many the mean is over; only with `paired`
  void* loss;     // W
  void* parts;    // W [3]: equal, separation, share of active hinges
  void* stream;
};

// Sorted rows `begin` to `end` of each side.
struct PairBlock {
  int64_t begin[2], end[2];

  CLSTANCE_SHARED int64_t size(int side) const { return end[side] - begin[side]; }
};

struct AlignmentKernels {
  // Bytes of working memory for `prepare`.
  int64_t (*workspace)(const Alignment&);
  // Fills everything from `scales` to `sorted_labels`, and `centre`; tallies the closed form.
  // The CPU also clears `products` and `weights`.
  void (*prepare)(const Alignment&, void* workspace);
  // Tallies a block's dot products (W, `pitch` apart) and adds to `weights`. The CPU also adds to
  // `products`; a GPU leaves the coefficients in place of the dot products.
  void (*hinges)(const Alignment&, const PairBlock&, void* dots, int64_t pitch);
  // Writes the gradients and the results.
  void (*finish)(const Alignment&);
  // The whole of the row-by-row loss.
  void (*paired)(const Alignment&);
};

namespace cpu {
// The most rows of either side in a block.
constexpr int kBlockSide = 1024;
const AlignmentKernels& alignment_kernels();
}  // namespace cpu

namespace cuda {
const AlignmentKernels& alignment_kernels();

// In half precision, tensor-core kernels stand in for `hinges` and the products around it. They
// take a block of whole tiles, at most kMaxTilesPerSide each way, and a tally slot for each tile.
constexpr int kMaxTilesPerSide = 1024;
constexpr int kCoefficientBytes = kTile * kTile / 4;
struct TileBuffers {
  uint32_t* coefficients;  // kCoefficientBytes for each tile; null without a gradient
  uint8_t* live;           // for each tile, whether any coefficient is not 0
};
void alignment_cost_tiles(const Alignment&, const PairBlock&, const TileBuffers&);
void alignment_product_tiles(const Alignment&, const PairBlock&, const TileBuffers&);
}  // namespace cuda

}  // namespace clstance
