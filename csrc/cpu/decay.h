#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>

namespace clstance::cpu {

// exp(x) for x ≤ 0, in a form that vectorises: 2ⁿ exp(r), with |r| ≤ ½ ln 2 in a Taylor series.
// Results below 10⁻³⁰ become 0, so that no product meets a subnormal number, which is slow.
inline float decay(float x) {
  constexpr float kRound = 12582912;  // 1.5 × 2²³: adding it leaves an integer in the low bits
  const float shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  float series = 1.0f / 5040;
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  const float power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < -69 ? 0 : series * power;
}

inline double decay(double x) { return std::exp(x); }

}  // namespace clstance::cpu
