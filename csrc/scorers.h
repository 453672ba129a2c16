// What the torch sides of bilinear_scores and memory_hops share: checks, allocation and the matrix
// products.
#pragma once

#include <ATen/ops/mm.h>

#include "bilinear.h"
#include "cpu/narrow_products.h"
#include "list_operator.h"

namespace clstance {

inline void* pointer(const Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr() : nullptr;
}
inline int64_t* indices(const Tensor& tensor) { return static_cast<int64_t*>(pointer(tensor)); }

inline Tensor new_like(const Tensor& tensor) {
  return new_tensor(tensor.sizes(), tensor.options());
}

template <typename Record>
Tensor new_records(int64_t count, const Tensor& beside) {
  constexpr int64_t words = sizeof(Record) / sizeof(int64_t);
  return new_tensor({count, words}, beside.options().dtype(at::kLong));
}

// Contiguous and, on the CPU, not in half precision: widening is faster there than half products.
inline Tensors for_kernels(at::TensorList tensors) {
  Tensors all;
  all.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const bool widens = tensor.is_cpu() && tensor.is_floating_point();
    all.push_back(packed(tensor, widens ? wide_type(tensor) : tensor.scalar_type()));
  }
  return all;
}

// The gradients that were made, in the inputs' type.
inline Tensors for_caller(Tensors gradients, at::ScalarType type) {
  std::erase_if(gradients, [](const Tensor& gradient) { return !gradient.defined(); });
  for (Tensor& gradient : gradients) gradient = packed(gradient, type);
  return gradients;
}

// Collects matrix products, so that those which our kernels suit can share one launch.
class Multiplier {
 public:
  Tensor product(const Tensor& left, const Tensor& right) {
    const int64_t rows = left.size(0), depth = left.size(1), columns = right.size(1);
    last_ = new_tensor({rows, columns}, left.options());
    const bool is_ours = left.is_cpu() ? left.scalar_type() == at::kFloat && columns <= kNarrow &&
                                             std::min(rows, depth) <= kNarrow
                                       : depth <= 1024 && rows * depth * columns <= kSmall;
    if (!is_ours) return at::mm_out(last_, left, right);
    ours_.each[ours_.count++] = {left.const_data_ptr(),
                                 right.const_data_ptr(),
                                 last_.data_ptr(),
                                 rows,
                                 columns,
                                 depth,
                                 {left.stride(0), left.stride(1)},
                                 {right.stride(0), right.stride(1)},
                                 columns,
                                 false};
    return last_;
  }

  void finish() const {
    if (ours_.count == 0) return;
    if (last_.is_cpu()) return cpu::narrow_products({ours_.each, size_t(ours_.count)});
    IN_CUDA(cuda::small_products(scalar_of(last_), ours_, stream_of(last_)));
  }

 private:
  static constexpr int64_t kSmall = 1 << 25, kNarrow = 400;
  cuda::Products ours_{};
  Tensor last_;
};

// One claim vector, matrix and set of passages, by their places among an operator's inputs.
struct Hop {
  int claims, matrix, passages;
};

// The gradients of one hop. The kernels fill those of the queries and the passages.
class HopGradients {
 public:
  HopGradients(Hop hop, const Tensors& inputs, const Tensor& queries, int64_t wanted, Tensors& all)
      : hop_(hop), inputs_(inputs), wanted_(wanted), all_(all) {
    if (wants(hop.claims) || wants(hop.matrix)) of_queries = new_like(queries);
    if (wants(hop.passages)) all[hop.passages] = new_like(inputs[hop.passages]);
  }

  void attach_to(Memory& memory) const {
    memory.query_gradient = pointer(of_queries);
    memory.passage_gradient = pointer(all_[hop_.passages]);
  }

  void from_queries(Multiplier& multiplier) const {
    const auto [claims, matrix, passages] = hop_;
    if (wants(claims)) all_[claims] = multiplier.product(of_queries, inputs_[matrix].t());
    if (wants(matrix)) all_[matrix] = multiplier.product(inputs_[claims].t(), of_queries);
  }

  Tensor of_queries;

 private:
  bool wants(int input) const { return wanted_ >> input & 1; }

  Hop hop_;
  const Tensors& inputs_;
  int64_t wanted_;
  Tensors& all_;
};

inline Memory memory_of(const Tensor& queries, const Tensor& passages) {
  TORCH_CHECK_VALUE(passages.is_cpu() || (passages.size(0) <= cuda::kMostPassages &&
                                          passages.size(1) <= cuda::kMostWidth),
                    "the passages have shape ", passages.sizes(), ", but CUDA takes at most [",
                    cuda::kMostPassages, ", ", cuda::kMostWidth, "]: split the call");
  return {passages.size(1), queries.const_data_ptr(), passages.const_data_ptr(), nullptr, nullptr};
}

inline Segments segments_of(const Tensor& offsets, const Tensor& passages) {
  return {indices(offsets), offsets.size(0) - 1, passages.size(0)};
}

inline void check_offsets(const Segments& segments, const char* passages, bool can_read) {
  TORCH_CHECK_VALUE(segments.count > 0 || (segments.count == 0 && segments.rows == 0),
                    "offsets has ", segments.count + 1, " entries, too few for the ", segments.rows,
                    " rows of ", passages);
  for (int64_t i = 0; can_read && i <= segments.count; ++i) {
    TORCH_CHECK_VALUE(!segments.is_bad(i), "offsets must rise from 0 to the ", segments.rows,
                      " rows of ", passages, ", but offsets[", i, "] is ", segments.offsets[i]);
  }
}

}  // namespace clstance
