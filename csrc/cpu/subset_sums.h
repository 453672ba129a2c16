// Products of a matrix of 0 and 1 with rows of numbers, in about a third of a dense product's time.
#pragma once

#include <cstdint>
#include <span>

#include "../scalar.h"

namespace clstance::cpu {

constexpr int kWordBits = 32;

// Bit b of words[g × pitch + i] is element (i, 32g + b). `pitch` is `rows` rounded up to 32, and
// the bits past either edge are 0.
struct BitMatrix {
  uint32_t* words;
  int64_t rows, columns;

  int64_t pitch() const { return round_up(rows, kWordBits); }
  int64_t groups() const { return ceil_div(columns, kWordBits); }
  uint32_t* group(int64_t g) const { return words + g * pitch(); }
};

// Fills rows 32g to 32g + 31 of `to` from the same columns of its transpose.
inline void transpose_group(const BitMatrix& from, int64_t g, const BitMatrix& to) {
  for (int64_t h = 0; h < to.groups(); ++h) {
    uint32_t square[kWordBits];
    __builtin_memcpy(square, from.group(g) + h * kWordBits, sizeof square);
    // Swaps the two quarters off the diagonal, then does the same within each quarter.
#pragma GCC unroll 5
    for (int side = kWordBits / 2; side > 0; side /= 2) {
      const uint32_t left_halves = ~0u / ((1u << side) + 1);
#pragma GCC unroll 16
      for (int top = 0; top < kWordBits; top += 2 * side) {
        for (int i = top; i < top + side; ++i) {
          const uint32_t change = ((square[i] >> side) ^ square[i + side]) & left_halves;
          square[i] ^= change << side;
          square[i + side] ^= change;
        }
      }
    }
    __builtin_memcpy(to.group(h) + g * kWordBits, square, sizeof square);
  }
}

// out[i] += factor × Σ terms[j] and counts[i] += factor × Σ 1, over the set bits (i, j).
struct SubsetSums {
  BitMatrix chosen;
  double factor;
  const void* terms;
  void *out, *counts;
};

// Rows have `width` elements, a multiple of 16. No two of `all` may have the same `out`.
void add_subset_sums(Scalar scalar, int64_t width, std::span<const SubsetSums> all);

}  // namespace clstance::cpu
