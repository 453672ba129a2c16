// Working memory for the losses, and matrix products on it. A tensor for each buffer and each
// slice would cost more than the kernels do at small sizes, so these are plain pointers.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "rows.h"

namespace clstance {

// Buffers on the device and current stream of a tensor, freed when the workspace goes.
class Workspace {
 public:
  explicit Workspace(const at::Tensor& like);

  void* stream() const { return stream_; }
  void* bytes(int64_t count);
  void* gpu_zeros(int64_t count);

  template <typename T>
  T* array(int64_t count) {
    return static_cast<T*>(bytes(count * sizeof(T)));
  }

  template <typename S>
  Slots<S> slots(int64_t on_gpu) {
    const int64_t count = on_gpu_ ? on_gpu : 1;
    return {array<S>(count), count};
  }

  // Copies to the host, which waits for a GPU. False, with nothing done, during graph capture.
  bool read(void* host, const void* device, int64_t count) const;

 private:
  void* allocate(int64_t count);

  bool on_gpu_;
  char* spare_ = nullptr;
  int64_t spare_bytes_ = 0;
  void* stream_ = nullptr;
  c10::SmallVector<c10::DataPtr, 16> buffers_;
};

struct Matrix {
  void* data;
  at::ScalarType type;
  int64_t rows, columns, row_step, column_step = 1;

  Matrix transposed() const { return {data, type, columns, rows, column_step, row_step}; }
  Matrix slice(int64_t begin, int64_t end) const {
    char* first = static_cast<char*>(data) + begin * row_step * c10::elementSize(type);
    return {first, type, end - begin, columns, row_step, column_step};
  }
};

// Rows are padded with zeros to a multiple of this, which suits every kind of product.
constexpr int kRowUnit = 16;

enum class Into { Replace, Add };

// left × right, mostly through torch, which follows the user's TF32 setting. `out` may have a wider
// type.
void multiply(at::Device device, const Matrix& left, const Matrix& right, Into into,
              const Matrix& out);

// The size of the fewest equal parts, each at most `limit` and a multiple of `unit`, in `count`.
constexpr int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
  return round_up(ceil_div(count, ceil_div(count, limit)), unit);
}

}  // namespace clstance
