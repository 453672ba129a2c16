// A few columns of the right operand are copied into a panel that stays in the first-level cache.
// The left operand's rows pass over it where they lie, with the sums in twelve vector registers.
#include "narrow_products.h"

#include <ATen/Parallel.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "../scalar.h"
#include "dispatch.h"

namespace clstance::cpu {
namespace {

constexpr int kTileRows = 6, kBlockRows = 32 * kTileRows;
constexpr int kMostDepth = 320, kTransposedDepth = 128;
constexpr int64_t kTermsPerThread = 1 << 19;

using Four = FloatVector<16>::Type;

template <int First>
Four interleave(Four a, Four b) {
  return Four{a[First], b[First], a[First + 1], b[First + 1]};
}

// out[column][row] = from[row][column], for four of each.
inline void transpose(const float* from, int64_t from_stride, float* out, int out_stride) {
  Four rows[4];
  for (int row = 0; row < 4; ++row) rows[row] = *(const Four*)(from + row * from_stride);
  // Interleaving the first half of the rows with the second, twice, transposes them.
  for (int pass = 0; pass < 2; ++pass) {
    const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = interleave<0>(a, c), rows[1] = interleave<2>(a, c);
    rows[2] = interleave<0>(b, d), rows[3] = interleave<2>(b, d);
  }
  for (int row = 0; row < 4; ++row) *(Four*)(out + row * out_stride) = rows[row];
}

template <int Bytes>
struct Panel {
  using Vector = typename FloatVector<Bytes>::Type;
  static constexpr int kWidth = 2 * Bytes / sizeof(float);

  alignas(64) float values[kMostDepth][kWidth];
  int depth, width;

  void fill(const float* right, const int64_t* strides) {
    int k = 0;
    if (width == kWidth && strides[1] == 1) {
      for (; k < depth; ++k) {
        const Vector* from = (const Vector*)(right + k * strides[0]);
        for (int half = 0; half < 2; ++half) ((Vector*)values[k])[half] = from[half];
      }
    } else if (width % 4 == 0 && strides[0] == 1) {
      for (; k + 4 <= depth; k += 4) {
        for (int j = 0; j < kWidth; j += 4) {
          const int column = std::min(j, width - 4);
          transpose(right + column * strides[1] + k, strides[1], &values[k][j], kWidth);
        }
      }
    }
    for (; k < depth; ++k) {
      for (int half = 0; half < 2; ++half) ((Vector*)values[k])[half] = Vector{};
      for (int j = 0; j < width; ++j) values[k][j] = right[k * strides[0] + j * strides[1]];
    }
  }

  template <int Rows>
  void multiply(const float* left, const int64_t* strides, float* out, int64_t out_stride,
                bool add) const {
    const int64_t row_stride = strides[0], column_stride = strides[1];
    Vector sums[Rows][2] = {};
    for (int i = 0; i < Rows; ++i) __builtin_prefetch(out + i * out_stride + kWidth - 1, 1);
#pragma GCC unroll 4
    for (int k = 0; k < depth; ++k, left += column_stride) {
#pragma GCC unroll 12
      for (int n = 0; n < 2 * Rows; ++n) {
        sums[n / 2][n % 2] += left[n / 2 * row_stride] * ((const Vector*)values[k])[n % 2];
      }
    }
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i, out += out_stride) {
      if (width == kWidth) {
        Vector* to = (Vector*)out;
        to[0] = add ? to[0] + sums[i][0] : sums[i][0];
        to[1] = add ? to[1] + sums[i][1] : sums[i][1];
      } else {
        float row[kWidth];
        ((Vector*)row)[0] = sums[i][0], ((Vector*)row)[1] = sums[i][1];
        for (int j = 0; j < width; ++j) out[j] = add ? out[j] + row[j] : row[j];
      }
    }
  }
};

// Some rows and columns of one result.
struct Task {
  const Product* product;
  int64_t top, bottom, begin, end;
};

template <int Bytes>
void run(VectorBytes<Bytes>, const Task& task) {
  const Product& p = *task.product;
  const int64_t most = p.left_strides[1] == 1 ? kMostDepth : kTransposedDepth;
  const int64_t steps = std::max<int64_t>(ceil_div(p.depth, most), 1);
  Panel<Bytes> panel;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t k = p.depth * step / steps;
    panel.depth = p.depth * (step + 1) / steps - k;
    for (int64_t column = task.begin; column < task.end; column += panel.kWidth) {
      panel.width = std::min<int64_t>(panel.kWidth, task.end - column);
      const auto* right = static_cast<const float*>(p.right);
      panel.fill(right + k * p.right_strides[0] + column * p.right_strides[1], p.right_strides);
      int64_t row = task.top;
      const auto tiles_of = [&]<int Rows>() {
        for (; row + Rows <= task.bottom; row += Rows) {
          panel.template multiply<Rows>(
              static_cast<const float*>(p.left) + row * p.left_strides[0] + k * p.left_strides[1],
              p.left_strides, static_cast<float*>(p.out) + row * p.out_stride + column,
              p.out_stride, p.add || step > 0);
        }
      };
      tiles_of.template operator()<kTileRows>();
      tiles_of.template operator()<4>();
      tiles_of.template operator()<1>();
    }
  }
}

}  // namespace

void narrow_products(std::span<const Product> products) {
  int64_t terms = 0;
  for (const Product& p : products) terms += p.rows * p.depth * p.columns;
  const int64_t threads = std::clamp<int64_t>(terms / kTermsPerThread, 1, at::get_num_threads());
  const int64_t task_terms = terms / (4 * threads) + 1;
  c10::SmallVector<Task, 64> tasks;
  for (const Product& p : products) {
    if (p.rows == 0 || p.columns == 0) continue;
    const int64_t height = round_up(ceil_div(p.rows, ceil_div(p.rows, kBlockRows)), kTileRows);
    const int64_t parts = threads == 1 ? 1 : height * p.depth * p.columns / task_terms + 1;
    const int64_t width = round_up(ceil_div(p.columns, parts), Panel<64>::kWidth);
    for (int64_t top = 0; top < p.rows; top += height) {
      for (int64_t begin = 0; begin < p.columns; begin += width) {
        tasks.push_back(
            {&p, top, std::min(top + height, p.rows), begin, std::min(begin + width, p.columns)});
      }
    }
  }
  // With the largest first, the threads finish together.
  std::ranges::stable_sort(tasks, std::greater{}, [](const Task& task) {
    return (task.bottom - task.top) * (task.end - task.begin) * task.product->depth;
  });
  std::atomic<size_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    vectorized([&](auto bytes) {
      for (size_t index; (index = next++) < tasks.size();) run(bytes, tasks[index]);
    });
  });
}

}  // namespace clstance::cpu
