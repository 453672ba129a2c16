// The supervised contrastive loss: what the host gives the kernels, and each device's kernels.
//
// With unit rows z, s_ik = z_i·z_k / temperature, Z_i = Σ_k w_ik exp(s_ik) and n_i positives, an
// anchor (a row with n_i > 0) has
//
//   c_ik = ∂loss_i/∂s_ik = w_ik exp(s_ik) / Z_i − [k is positive] / n_i,
//
// and since s is symmetric, ∂loss/∂z_i = Σ_k (c_ik + c_ki) z_k / (temperature × anchors).
#pragma once

#include "rows.h"

namespace clstance {

// How `labels` is stored: one class id for each row, or a matrix of 0 and 1.
enum class LabelType { ClassIds, Bytes, Int64, Float32, Float64 };

// Coefficients are about 1 / rows, so they are scaled up before they are rounded to float16.
constexpr float kCoefficientGain = 16384;

// Any constant may be subtracted from all the s_ik of a row.
template <typename W>
struct RowSums {
  W total;       // Z_i
  W attraction;  // Σ s_ip over the positives
  W positives;   // n_i
};

enum { kAnchorLosses, kAnchors };
using AnchorTally = Sums<2>;

// T is the type of the input and W its wide type. Unit rows have type U: T, but float16 for
// bfloat16, since they need precision and no range.
struct Supcon {
  Scalar scalar;
  int64_t count, padded;
  int width, stride;
  const void* input;  // T [count, width]
  double temperature;

  const void* labels;
  LabelType label_type;
  int label_count;        // the matrix's columns, or 1
  const void* weights;    // W [label_count + 1], or null for W(Δ) = Δ
  const int64_t* groups;  // [count], or null
  int64_t ignore_index;

  void* units;  // U [padded, stride], of length `unit_length`; zero if ignored
  double unit_length;
  void* scales;     // W [count]: 1 / |row|; 0 if ignored, NaN for a label that is not 0 or 1
  uint32_t* words;  // [ceil(label_count / 32), padded]: the matrix as bits

  // The columns may be shared out among `slabs` partial sums.
  int slabs;
  void* sums;      // RowSums<W> [slabs, padded]
  void* products;  // W [slabs, padded, stride]: kCoefficientGain × Σ_k (c_ik + c_ki) units_k

  // Only for the tensor-core kernels.
  void* tags;      // kTagBytes for each padded row: its labels and group
  float* factors;  // [padded, 2]: kCoefficientGain × (1 / Z_i, 1 / n_i); 0 if not an anchor

  Slots<AnchorTally> tallies;
  void* loss;      // W
  void* gradient;  // W [count, width], or null if none is wanted
  void* stream;
};

// Rows `begin` to `end` against all rows. The columns before `begin` get c_ik + c_ki, since their
// own sums are known by now. That leaves the columns from `end` on to later strips, and so halves
// the gradient's products.
struct Strip {
  int64_t begin, end, pitch;
  void* dots;          // W [end − begin, pitch]
  void* coefficients;  // U, likewise; the same memory where U is W
  void* normalizers;   // W [3, padded]: see Normalizer
};

struct SupconKernels {
  // Fills `units`, `scales`, `words` and `tags`.
  void (*prepare)(const Supcon&);
  // Fills the strip's `sums` and, if a gradient is wanted, its coefficients.
  void (*softmax)(const Supcon&, const Strip&);
  // From `sums` to `tallies` and `factors`.
  void (*score)(const Supcon&);
  // From `tallies` and `products` to `loss` and `gradient`.
  void (*finish)(const Supcon&);
};

namespace cpu {
const SupconKernels& supcon_kernels();
}

namespace cuda {
const SupconKernels& supcon_kernels();

// In half precision, for rows of up to kTile elements, tensor-core kernels fill `sums` and
// `products` without storing any pair. They take no running maximum, which is safe while
// exp(±1 / temperature) stays far from the ends of float32, and the scaled rows from those of
// float16.
constexpr double kColdestForTiles = 0.02, kHottestForTiles = 100;
constexpr int kMaxLabelsForTiles = 64, kTagBytes = 32;
void supcon_sum_tiles(const Supcon&);
void supcon_gradient_tiles(const Supcon&);
}  // namespace cuda

}  // namespace clstance
