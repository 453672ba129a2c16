// The torch side of bilinear_scores.
#include "scorers.h"

namespace clstance {
namespace {

enum { kClaims, kMatrix, kEvidence, kOffsets, kInputs, kQueries = kInputs };

constexpr Argument kArguments[] = {
    {"claims", "[B, Q]"}, {"matrix", "[Q, D]"}, {"evidence", "[P, D]"}, {"offsets", "[S]", true}};

Bilinear describe(const Tensors& in) {
  return {scalar_of(in[kClaims]), segments_of(in[kOffsets], in[kEvidence]),
          memory_of(in[kQueries], in[kEvidence])};
}

Tensors forward(at::TensorList inputs) {
  const KernelScope scope(inputs[0]);
  Tensors in = for_kernels(inputs);
  check_offsets(segments_of(in[kOffsets], in[kEvidence]), "evidence", in[0].is_cpu());
  Multiplier multiplier;
  in.push_back(multiplier.product(in[kClaims], in[kMatrix]));
  multiplier.finish();
  const Tensor scores = new_tensor({in[kEvidence].size(0)}, in[0].options());
  if (scores.is_cpu()) {
    cpu::bilinear_forward(describe(in), pointer(scores));
  } else {
    const Tensor flags = new_records<int64_t>(kParts, scores);
    IN_CUDA(
        cuda::bilinear_forward(describe(in), indices(flags), pointer(scores), stream_of(flags)));
  }
  return {packed(scores, inputs[0].scalar_type()), in[kQueries]};
}

Tensors backward(at::TensorList saved, at::TensorList incoming, int64_t wanted) {
  const KernelScope scope(saved[0]);
  const Tensors in = for_kernels(saved);
  const Tensor g = for_kernels(incoming)[0];
  Tensors all(kInputs);
  HopGradients hop({kClaims, kMatrix, kEvidence}, in, in[kQueries], wanted, all);
  Bilinear problem = describe(in);
  // Long segments are summed in slices, or a few threads would do all the work.
  const int64_t length = problem.segments.rows / std::max<int64_t>(problem.segments.count, 1);
  const int64_t slices = length >= 512 ? length / 128 : 1;
  const bool adds_slices = slices > 1 && hop.of_queries.defined();
  if (adds_slices) {
    hop.of_queries =
        new_tensor({problem.segments.count, slices, problem.memory.width}, g.options());
  }
  hop.attach_to(problem.memory);
  if (g.is_cpu()) {
    cpu::bilinear_backward(problem, pointer(g), slices);
  } else {
    IN_CUDA(cuda::bilinear_backward(problem, pointer(g), slices, stream_of(g)));
  }
  Multiplier multiplier;
  if (adds_slices) hop.of_queries = hop.of_queries.sum(1);
  hop.from_queries(multiplier);
  multiplier.finish();
  return for_caller(std::move(all), saved[0].scalar_type());
}

Tensor call(const Tensor& claims, const Tensor& matrix, const Tensor& evidence,
            const Tensor& offsets) {
  static const ListOperator op("bilinear_scores", kInputs, 1);
  const Tensor inputs[] = {claims, matrix, evidence, offsets};
  check_arguments(kArguments, inputs);
  TORCH_CHECK_VALUE(offsets.sym_size(0) == claims.sym_size(0) + 1, "offsets has ",
                    offsets.sym_size(0), " entries, but needs one more than the ",
                    claims.sym_size(0), " rows of claims");
  return with_backward(op, inputs)[0];
}

TORCH_LIBRARY_FRAGMENT(clstance, library) {
  library.def(
      "bilinear_scores(Tensor claims, Tensor matrix, Tensor evidence, Tensor offsets) -> Tensor",
      call);
  define_inner_operators(library, "bilinear_scores", forward, backward);
}

}  // namespace
}  // namespace clstance
