// What happens to a row of floats between two products. Widths are multiples of 16.
#pragma once

#include <immintrin.h>

#include <cmath>

#include "cpu/encoder/product.h"

#define CLSTANCE_ROW [[gnu::target("avx2,fma")]] inline

namespace clstance::cpu::encoder {

using Floats = __m256;

CLSTANCE_ROW Floats load(const float* values) { return _mm256_loadu_ps(values); }
CLSTANCE_ROW void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }
CLSTANCE_ROW Floats all(float value) { return _mm256_set1_ps(value); }
CLSTANCE_ROW Floats absolute(Floats values) { return _mm256_andnot_ps(all(-0.0f), values); }
// NaN in `values` is kept, and NaN in `floor` is not.
CLSTANCE_ROW Floats at_least(Floats floor, Floats values) { return _mm256_max_ps(floor, values); }

CLSTANCE_ROW float lane_sum(Floats values) {
  __m128 half = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}

CLSTANCE_ROW float lane_max(Floats values) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return half[0] > half[1] ? half[0] : half[1];
}

CLSTANCE_ROW float sum_of_squares(const float* row, int width) {
  Floats even{}, odd{};
  for (int i = 0; i < width; i += 16) {
    even += load(row + i) * load(row + i);
    odd += load(row + i + 8) * load(row + i + 8);
  }
  return lane_sum(even + odd);
}

// 2^x to within 1e-4 of itself, for x from -60 to 60.
CLSTANCE_ROW Floats power_of_two(Floats x) {
  // Adding this rounds x, and leaves the biased exponent of the result in the low bits.
  const Floats rounder = all(12582912.0f + 127);
  const Floats shifted = x + rounder, f = x - (shifted - rounder);
  const Floats whole = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(shifted), 23));
  const Floats low = 0.69326101f * f + 0.99992803f, high = 0.05517197f * f + 0.24261189f;
  return whole * (high * (f * f) + low);
}

// x·Φ(x) to within 4e-5, with Φ's logit fitted by an odd polynomial. Two short loops keep more
// values in flight than one long one.
CLSTANCE_ROW void gelu(float* row, int width, float* logits) {
  for (int i = 0; i < width; i += 8) {
    const Floats x = _mm256_min_ps(at_least(all(-6), load(row + i)), all(6)), s = x * x;
    store(logits + i, x * (((2.483622e-5f * s + 7.360644e-4f) * s - 0.1059827f) * s - 2.301647f));
  }
  for (int i = 0; i < width; i += 8) {
    store(row + i, load(row + i) / (1.0f + power_of_two(load(logits + i))));
  }
}

// hidden = LayerNorm(hidden + update)
CLSTANCE_ROW void add_and_normalize(float* hidden, const float* update, const float* gain,
                                    const float* bias, int width, float epsilon) {
  Floats even{}, odd{};
  for (int i = 0; i < width; i += 16) {
    store(hidden + i, load(hidden + i) + load(update + i));
    store(hidden + i + 8, load(hidden + i + 8) + load(update + i + 8));
    even += load(hidden + i);
    odd += load(hidden + i + 8);
  }
  const float mean = lane_sum(even + odd) / width;
  for (int i = 0; i < width; i += 8) store(hidden + i, load(hidden + i) - mean);
  const float scale = 1 / std::sqrt(sum_of_squares(hidden, width) / width + epsilon);
  for (int i = 0; i < width; i += 8) {
    store(hidden + i, load(hidden + i) * scale * load(gain + i) + load(bias + i));
  }
}

struct Moments {
  float sum, squares;
};

// Replaces scores by 2^(score - the largest), and returns what is needed to scale them.
CLSTANCE_ROW Moments exponentiate(float* row, int width) {
  Floats even = load(row), odd = load(row + 8);
  for (int i = 16; i < width; i += 16) {
    even = at_least(even, load(row + i));
    odd = at_least(odd, load(row + i + 8));
  }
  const float largest = lane_max(at_least(even, odd));
  Floats sum{}, squares{};
  for (int i = 0; i < width; i += 8) {
    const Floats power = power_of_two(at_least(all(-40), load(row + i) - largest));
    store(row + i, power);
    sum += power;
    squares += power * power;
  }
  return {lane_sum(sum), lane_sum(squares)};
}

}  // namespace clstance::cpu::encoder
