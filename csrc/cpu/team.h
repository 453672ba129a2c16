// Runs the row functors of rows.h on the CPU: rows across threads, elements across vector lanes.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <vector>

#include "../rows.h"
#include "dispatch.h"

namespace clstance::cpu {

// The host widens half-precision inputs, so there is nothing to convert here.
struct Lanes {
  template <typename T>
  T load(const T* row, int d) const {
    return row[d];
  }

  template <typename Term>
  auto sum(int width, const Term& term) const {
    // Several vectors of partial sums, since each addition must wait for the one before it.
    constexpr int kRun = 32;
    const int whole = width / kRun * kRun;
    decltype(term(0)) total = 0, partial[kRun] = {};
    for (int first = 0; first < whole; first += kRun) {
#pragma omp simd
      for (int i = 0; i < kRun; ++i) partial[i] += term(first + i);
    }
    // No reduction takes a term: GCC 12 can get one wrong in a loop whose types differ in width.
#pragma omp simd
    for (int i = 0; i < width - whole; ++i) partial[i] += term(whole + i);
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < kRun; ++i) total += partial[i];
    return total;
  }

  template <typename T, typename Value>
  void fill(T* row, int width, const Value& value) const {
#pragma omp simd
    for (int d = 0; d < width; ++d) row[d] = value(d);
  }

  bool leads() const { return true; }
};

// Unlike std::popcount, this vectorises on every processor.
inline int count_bits(uint32_t word) {
  word -= (word >> 1) & 0x55555555;
  word = (word & 0x33333333) + ((word >> 2) & 0x33333333);
  word = (word + (word >> 4)) & 0x0f0f0f0f;
  word += word >> 8;
  return (word + (word >> 16)) & 0x3f;
}

// with_wide_type(scalar, [&]<typename W>(W) { ... });
template <typename Body>
void with_wide_type(Scalar scalar, const Body& body) {
  scalar == Scalar::Float64 ? body(double{}) : body(float{});
}

// How many rows of `cost` elements are worth waking a thread for.
inline int64_t rows_per_task(int64_t cost) { return ceil_div(1 << 15, std::max<int64_t>(cost, 1)); }

template <typename Row>
void for_rows(const Row& work, int64_t rows, int64_t cost) {
  at::parallel_for(0, rows, rows_per_task(cost), [&](int64_t begin, int64_t end) {
    vectorized([&](auto) {
      for (int64_t row = begin; row < end; ++row) work(Lanes{}, row);
    });
  });
}

// The sum of what the rows return, in an order that the number of threads does not change.
template <typename Row>
auto tally_rows(const Row& work, int64_t rows, int64_t cost) {
  using S = decltype(work(Lanes{}, 0));
  const int64_t step = rows_per_task(cost);
  std::vector<S> partial(ceil_div(rows, step));
  const auto task = [&](Lanes lanes, int64_t index) {
    S sum;
    for (int64_t row = index * step; row < std::min(rows, (index + 1) * step); ++row) {
      sum += work(lanes, row);
    }
    partial[index] = sum;
  };
  for_rows(task, partial.size(), step * cost);
  S total;
  for (const S& sum : partial) total += sum;
  return total;
}

}  // namespace clstance::cpu
