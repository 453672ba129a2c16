// An LSTM's largest states, for inference; clstance_ext/recurrent.py has the definition.
//
// Threads share each step by hidden units. The four gates of a few units and rows are summed in
// registers, and become states without a trip through memory.
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <numeric>

#include "cpu/arrays.h"
#include "cpu/decay.h"
#include "cpu/dispatch.h"
#include "scalar.h"

namespace clstance::cpu {
namespace {

constexpr int kGates = 4, kTileRows = 3;
constexpr int64_t kTermsPerThread = 1 << 16;

inline float sigmoid(float x) {
  const float small = decay(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

inline float squash(float x) { return 2 * sigmoid(2 * x) - 1; }

struct Lstm {
  const float* inputs;  // [words][gates][width]
  int64_t width;
  const float* panels;  // [groups of units][width][gates][lanes]
  float* cells;         // these four are [texts][stride]
  float *before, *after, *largest;
  int64_t stride;

  template <int Lanes>
  void pack(const float* weights, int64_t group, float* panel) const {
    for (int n = 0; n < kGates * Lanes; ++n) {
      const int64_t unit = std::min(group * Lanes + n % Lanes, width - 1);
      const float* from = weights + (n / Lanes * width + unit) * width;
      for (int64_t k = 0; k < width; ++k) panel[k * kGates * Lanes + n] = from[k];
    }
  }

  template <int Lanes, int Rows>
  void advance(int64_t group, int64_t top, const int32_t* words) const {
    using Vector = typename FloatVector<Lanes * sizeof(float)>::Type;
    const float *panel = panels + group * width * kGates * Lanes, *states = before + top * stride;
    const int64_t unit = group * Lanes;
    for (int n = 0; n < Rows * kGates; ++n) {
      const int64_t word = words[top + n / kGates];
      __builtin_prefetch(inputs + (word * kGates + n % kGates) * width + unit);
    }
    Vector sums[Rows][kGates] = {};
    for (int64_t k = 0; k < width; ++k, panel += kGates * Lanes) {
#pragma GCC unroll 12
      for (int n = 0; n < Rows * kGates; ++n) {
        const int row = n % Rows, gate = n / Rows;
        sums[row][gate] += states[row * stride + k] * ((const Vector*)panel)[gate];
      }
    }
    float gates[Rows][kGates][Lanes];
#pragma GCC unroll 12
    for (int n = 0; n < Rows * kGates; ++n) {
      *(Vector*)gates[n / kGates][n % kGates] = sums[n / kGates][n % kGates];
    }
    for (int i = 0; i < Rows; ++i) finish<Lanes>(gates[i], words[top + i], top + i, unit);
  }

  template <int Lanes>
  void finish(float (&gates)[kGates][Lanes], int64_t word, int64_t row, int64_t unit) const {
    const int real = std::min<int64_t>(Lanes, width - unit);
    for (int gate = 0; gate < kGates; ++gate) {
      const float* input = inputs + (word * kGates + gate) * width + unit;
      for (int j = 0; j < real; ++j) gates[gate][j] += input[j];
    }
    const int64_t at = row * stride + unit;
#pragma omp simd
    for (int j = 0; j < Lanes; ++j) {
      const float cell =
          sigmoid(gates[1][j]) * cells[at + j] + sigmoid(gates[0][j]) * squash(gates[2][j]);
      const float state = sigmoid(gates[3][j]) * squash(cell), most = largest[at + j];
      cells[at + j] = cell;
      after[at + j] = state;
      largest[at + j] = state <= most ? most : state;  // which keeps a NaN
    }
  }
};

template <typename Body>
void for_groups(int64_t groups, int64_t terms_each, const Body& body) {
  const int64_t grain = ceil_div(kTermsPerThread, terms_each);
  at::parallel_for(0, groups, grain, [&](int64_t begin, int64_t end) {
    vectorized([&](auto bytes) {
      for (int64_t group = begin; group < end; ++group) {
        body.template operator()<decltype(bytes)::value / sizeof(float)>(group);
      }
    });
  });
}

void run(const float* inputs, const int32_t* words, const std::vector<int64_t>& sizes,
         const float* weights, int64_t width, float* out) {
  int lanes = 0;
  vectorized([&](auto bytes) { lanes = bytes / sizeof(float); });
  const int64_t groups = ceil_div(width, lanes), stride = round_up(width, 16);
  const int64_t panel = width * kGates * lanes, area = sizes[0] * stride;
  const c10::DataPtr memory = c10::GetCPUAllocator()->allocate((groups * panel + 4 * area) * 4);
  float *panels = static_cast<float*>(memory.get()), *rows = panels + groups * panel;
  std::fill_n(rows, 3 * area, 0.0f);
  std::fill_n(rows + 3 * area, area, -1.0f);
  Lstm lstm{inputs, width, panels, rows, rows + area, rows + 2 * area, rows + 3 * area, stride};
  for_groups(groups, panel, [&]<int Lanes>(int64_t group) {
    lstm.pack<Lanes>(weights, group, panels + group * panel);
  });
  for (const int64_t count : sizes) {
    for_groups(groups, count * panel, [&]<int Lanes>(int64_t group) {
      int64_t row = 0;
      for (; row + kTileRows <= count; row += kTileRows) {
        lstm.advance<Lanes, kTileRows>(group, row, words);
      }
      if (count - row == 2) lstm.advance<Lanes, 2>(group, row, words);
      if (count - row == 1) lstm.advance<Lanes, 1>(group, row, words);
    });
    std::swap(lstm.before, lstm.after);
    words += count;
  }
  for (int64_t row = 0; row < sizes[0]; ++row) {
    std::copy_n(lstm.largest + row * stride, width, out + row * width);
  }
}

Array<float> lstm_maxima(const Array<float>& inputs, const Array<int32_t>& words,
                         const std::vector<int64_t>& sizes, const Array<float>& weights) {
  require(inputs.ndim() == 2 && weights.ndim() == 2 && weights.size() > 0 &&
              weights.shape(0) == kGates * weights.shape(1) && inputs.shape(1) == weights.shape(0),
          "the LSTM's inputs and weights have wrong shapes");
  require(!sizes.empty() && std::ranges::is_sorted(sizes, std::greater{}) && sizes.back() > 0 &&
              sizes[0] <= words.size() &&
              std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == words.size(),
          "the steps' sizes must fall, and add up to the words");
  const auto is_known = [&](int32_t word) { return 0 <= word && word < inputs.shape(0); };
  require(std::all_of(words.data(), words.data() + words.size(), is_known), "a word is unknown");
  Array<float> largest({sizes[0], int64_t{weights.shape(1)}});
  float* out = largest.mutable_data();
  {
    const py::gil_scoped_release unlocked;
    run(inputs.data(), words.data(), sizes, weights.data(), weights.shape(1), out);
  }
  return largest;
}

const Binding binding([](py::module_& module) { module.def("lstm_maxima", &lstm_maxima); });

}  // namespace
}  // namespace clstance::cpu
