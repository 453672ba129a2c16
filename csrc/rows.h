// The losses' work on single rows is written once, for both devices, as functors that are called
// with a team and a row number. A team is one CPU thread with its vector lanes (cpu/team.h) or one
// CUDA warp (cuda/team.cuh), and offers
//
//   team.load(row, d)              element d, widened
//   team.sum(width, term)          Σ term(d), known to every member
//   team.fill(row, width, value)   row[d] = value(d), narrowed; value(d) may read row[d]
//   team.leads()                   true for one member, which stores the row's scalars
#pragma once

#include <cmath>
#include <limits>

#include "scalar.h"

#ifdef __CUDACC__
#define CLSTANCE_SHARED __host__ __device__ __forceinline__
#define CLSTANCE_ROW __device__ __forceinline__
#else
#define CLSTANCE_SHARED inline
#define CLSTANCE_ROW inline
#endif

namespace clstance {

template <typename W>
constexpr W kInfinity = std::numeric_limits<W>::infinity();
template <typename W>
constexpr W kNaN = std::numeric_limits<W>::quiet_NaN();

// The tensor-core kernels take square tiles of this many rows, padded with zeros.
constexpr int kTile = 128;
// About how many of their blocks a large GPU runs at once.
constexpr int kResidentBlocks = 264;

template <int N>
struct Sums {
  double values[N] = {};

  CLSTANCE_SHARED double& operator[](int index) { return values[index]; }
  CLSTANCE_SHARED double operator[](int index) const { return values[index]; }
  CLSTANCE_SHARED void operator+=(const Sums& other) {
    for (int index = 0; index < N; ++index) values[index] += other.values[index];
  }
};

// Each CUDA block adds to a slot of its own, and the slots are summed in order at the end. With no
// floating-point atomics, results repeat bit for bit. The CPU has one slot.
template <typename S>
struct Slots {
  S* data;
  int64_t count;
};

// 1 / |row|: 0 for a zero row, which has no direction, and NaN for one that is not finite.
template <typename Team, typename T>
CLSTANCE_ROW Wide<T> inverse_length(Team team, const T* row, int width) {
  using W = Wide<T>;
  const W squares = team.sum(width, [&](int d) { return team.load(row, d) * team.load(row, d); });
  if (squares == 0) return 0;
  return squares < kInfinity<W> ? 1 / std::sqrt(squares) : kNaN<W>;
}

// Turns the gradient g of the unit row u = x / |x| into that of x: (g − u (u·g)) / |x|.
template <typename Team, typename T, typename W>
CLSTANCE_ROW void undo_normalization(Team team, const T* row, W scale, W* gradient, int width) {
  const auto unit = [&](int d) { return team.load(row, d) * scale; };
  const W along = team.sum(width, [&](int d) { return unit(d) * gradient[d]; });
  team.fill(gradient, width, [&](int d) { return (gradient[d] - unit(d) * along) * scale; });
}

}  // namespace clstance
