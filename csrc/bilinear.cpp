// The torch side of bilinear_scores and memory_hops: checks, allocation and the matrix products.
#include "bilinear.h"

#include <ATen/Context.h>
#include <ATen/ops/mm.h>

#include "cpu/narrow_products.h"
#include "list_operator.h"

// Runs `call` only in a build that has CUDA; no CUDA tensor reaches the kernels of any other.
#ifdef CLSTANCE_WITH_CUDA
#define IN_CUDA(call) call
#else
#define IN_CUDA(call) TORCH_INTERNAL_ASSERT(false)
#endif

namespace clstance {
namespace {

void* pointer(const Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }
int64_t* indices(const Tensor& tensor) { return static_cast<int64_t*>(pointer(tensor)); }

Tensor new_like(const Tensor& tensor) { return new_tensor(tensor.sizes(), tensor.options()); }

template <typename Record>
Tensor new_records(int64_t count, const Tensor& beside) {
  constexpr int64_t words = sizeof(Record) / sizeof(int64_t);
  return new_tensor({count, words}, beside.options().dtype(at::kLong));
}

Tensors contiguous(at::TensorList tensors) {
  Tensors all;
  all.reserve(tensors.size());
  for (const Tensor& tensor : tensors) all.push_back(tensor.contiguous());
  return all;
}

Tensors only_defined(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.defined(); });
  return tensors;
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

Memory memory_of(const Tensor& queries, const Tensor& passages) {
  TORCH_CHECK_VALUE(passages.is_cpu() || (passages.size(0) <= cuda::kMostPassages &&
                                          passages.size(1) <= cuda::kMostWidth),
                    "the passages have shape ", passages.sizes(), ", but CUDA takes at most [",
                    cuda::kMostPassages, ", ", cuda::kMostWidth, "]: split the call");
  return {passages.size(1), queries.const_data_ptr(), passages.const_data_ptr(), nullptr, nullptr};
}

Segments segments_of(const Tensor& offsets, const Tensor& passages) {
  return {indices(offsets), offsets.size(0) - 1, passages.size(0)};
}

void check_offsets(const Segments& segments, const char* passages, bool can_read) {
  TORCH_CHECK_VALUE(segments.count > 0 || (segments.count == 0 && segments.rows == 0),
                    "offsets has ", segments.count + 1, " entries, too few for the ", segments.rows,
                    " rows of ", passages);
  for (int64_t i = 0; can_read && i <= segments.count; ++i) {
    TORCH_CHECK_VALUE(!segments.is_bad(i), "offsets must rise from 0 to the ", segments.rows,
                      " rows of ", passages, ", but offsets[", i, "] is ", segments.offsets[i]);
  }
}

namespace bilinear {

enum { kClaims, kMatrix, kEvidence, kOffsets, kInputs, kQueries = kInputs };

constexpr Argument kArguments[] = {
    {"claims", "[B, Q]"}, {"matrix", "[Q, D]"}, {"evidence", "[P, D]"}, {"offsets", "[S]", true}};

Bilinear describe(const Tensors& in) {
  return {scalar_of(in[kClaims]), segments_of(in[kOffsets], in[kEvidence]),
          memory_of(in[kQueries], in[kEvidence])};
}

Tensors forward(at::TensorList inputs) {
  const c10::DeviceGuard device(inputs[0].device());
  Tensors in = contiguous(inputs);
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
  return {scores, in[kQueries]};
}

Tensors backward(at::TensorList saved, at::TensorList incoming, int64_t wanted) {
  const c10::DeviceGuard device(saved[0].device());
  const Tensors in = contiguous(saved);
  const Tensor g = incoming[0].contiguous();
  Tensors all(kInputs);
  HopGradients hop({kClaims, kMatrix, kEvidence}, in, in[kQueries], wanted, all);
  Bilinear problem = describe(in);
  // Long segments are summed in slices, or a few threads would do all of a GPU's work.
  const int64_t length = problem.segments.rows / std::max<int64_t>(problem.segments.count, 1);
  const int64_t slices =
      g.is_cuda() && hop.of_queries.defined() && length >= 512 ? length / 128 : 1;
  if (slices > 1) {
    hop.of_queries =
        new_tensor({problem.segments.count, slices, problem.memory.width}, g.options());
  }
  hop.attach_to(problem.memory);
  if (g.is_cpu()) {
    cpu::bilinear_backward(problem, pointer(g));
  } else {
    IN_CUDA(cuda::bilinear_backward(problem, pointer(g), slices, stream_of(g)));
  }
  Multiplier multiplier;
  if (slices > 1) hop.of_queries = hop.of_queries.sum(1);
  hop.from_queries(multiplier);
  multiplier.finish();
  return only_defined(std::move(all));
}

const ListOperator& find() {
  static const ListOperator op("bilinear_scores", kInputs, 1);
  return op;
}

Tensor call(const Tensor& claims, const Tensor& matrix, const Tensor& evidence,
            const Tensor& offsets) {
  const Tensor inputs[] = {claims, matrix, evidence, offsets};
  check_arguments(kArguments, inputs);
  TORCH_CHECK_VALUE(offsets.sym_size(0) == claims.sym_size(0) + 1, "offsets has ",
                    offsets.sym_size(0), " entries, but needs one more than the ",
                    claims.sym_size(0), " rows of claims");
  return apply_operator<find>(inputs)[0];
}

}  // namespace bilinear

namespace hops {

enum {
  kClaimLstm,
  kClaimCnn,
  kPassageLstm,
  kPassageCnn,
  kOffsets,
  kMatrixLstm,
  kMatrixCnn,
  kTfidf,
  kClaimIndex,
  kDocumentIndex,
  kInputs,
  kQueryLstm = kInputs,
  kQueryCnn,
  kEntries,
  kPairs
};

constexpr Argument kArguments[] = {{"claim_lstm", "[C, Q]"},     {"claim_cnn", "[C, R]"},
                                   {"passage_lstm", "[P, D]"},   {"passage_cnn", "[P, E]"},
                                   {"offsets", "[S]", true},     {"matrix_lstm", "[Q, D]"},
                                   {"matrix_cnn", "[R, E]"},     {"tfidf", "[T]"},
                                   {"claim_index", "[B]", true}, {"document_index", "[B]", true}};

// The parts' totals lie after the pairs, in the same tensor.
constexpr int64_t kPartRecords = kParts * sizeof(int64_t) / sizeof(Pair);

Hops describe(const Tensors& in) {
  const int64_t pair_count = in[kClaimIndex].size(0);
  Pair* pairs = static_cast<Pair*>(pointer(in[kPairs]));
  return {.scalar = scalar_of(in[0]),
          .documents = segments_of(in[kOffsets], in[kPassageLstm]),
          .lstm = memory_of(in[kQueryLstm], in[kPassageLstm]),
          .cnn = memory_of(in[kQueryCnn], in[kPassageCnn]),
          .claim_count = in[kClaimLstm].size(0),
          .pair_count = pair_count,
          .entry_count = in[kTfidf].size(0),
          .claim_index = indices(in[kClaimIndex]),
          .document_index = indices(in[kDocumentIndex]),
          .tfidf = pointer(in[kTfidf]),
          .entries = pointer(in[kEntries]),
          .pairs = pairs,
          .part_totals = reinterpret_cast<int64_t*>(pairs + pair_count)};
}

void check_pairs(const Hops& hops) {
  int64_t entries = 0;
  for (int64_t pair = 0; pair < hops.pair_count; ++pair) {
    const int64_t claim = hops.claim_index[pair], document = hops.document_index[pair];
    TORCH_CHECK_VALUE(0 <= claim && claim < hops.claim_count, "claim_index[", pair, "] is ", claim,
                      ", but there are ", hops.claim_count, " claims");
    TORCH_CHECK_VALUE(0 <= document && document < hops.documents.count, "document_index[", pair,
                      "] is ", document, ", but there are ", hops.documents.count, " documents");
    entries += hops.documents.offsets[document + 1] - hops.documents.offsets[document];
  }
  TORCH_CHECK_VALUE(entries == hops.entry_count, "tfidf has ", hops.entry_count,
                    " entries, but needs one for each of the pairs' ", entries, " passages");
}

Tensor new_entries(const Tensor& tfidf) {
  return new_tensor({tfidf.size(0), 3}, tfidf.options().dtype(wide_type(tfidf)));
}

Tensors forward(at::TensorList inputs) {
  const c10::DeviceGuard device(inputs[0].device());
  Tensors in = contiguous(inputs);
  check_offsets(segments_of(in[kOffsets], in[kPassageLstm]), "passage_lstm", in[0].is_cpu());
  Multiplier multiplier;
  in.push_back(multiplier.product(in[kClaimLstm], in[kMatrixLstm]));
  in.push_back(multiplier.product(in[kClaimCnn], in[kMatrixCnn]));
  multiplier.finish();
  in.push_back(new_entries(in[kTfidf]));
  in.push_back(new_records<Pair>(in[kClaimIndex].size(0) + kPartRecords, in[0]));
  const Hops hops = describe(in);
  const Tensor output = new_tensor({hops.pair_count, hops.cnn.width + kSummary}, in[0].options());
  const Tensor q = new_like(in[kTfidf]);
  if (q.is_cpu()) {
    check_pairs(hops);
    cpu::hops_forward(hops, pointer(output), pointer(q));
  } else {
    IN_CUDA(cuda::hops_forward(hops, pointer(output), pointer(q), stream_of(q)));
  }
  return {output, q, in[kQueryLstm], in[kQueryCnn], in[kEntries], in[kPairs]};
}

Tensors backward(at::TensorList saved, at::TensorList incoming, int64_t wanted) {
  const c10::DeviceGuard device(saved[0].device());
  const Tensors in = contiguous(saved), g = contiguous(incoming);
  Tensors all(kInputs);
  const HopGradients lstm({kClaimLstm, kMatrixLstm, kPassageLstm}, in, in[kQueryLstm], wanted, all);
  const HopGradients cnn({kClaimCnn, kMatrixCnn, kPassageCnn}, in, in[kQueryCnn], wanted, all);
  if (wanted >> kTfidf & 1) all[kTfidf] = new_like(in[kTfidf]);
  Hops hops = describe(in);
  lstm.attach_to(hops.lstm);
  cnn.attach_to(hops.cnn);

  const Tensor weights = new_entries(in[kTfidf]), links = new_records<Link>(hops.pair_count, in[0]);
  const Tensor heads = new_records<int64_t>(hops.claim_count + hops.documents.count + 1, in[0]);
  Tensor by_claim, by_document;
  if (in[0].is_cuda() && at::globalContext().deterministicAlgorithms()) {
    by_claim = in[kClaimIndex].argsort(/*stable=*/true, 0, false);
    by_document = in[kDocumentIndex].argsort(/*stable=*/true, 0, false);
  }
  const HopsGradients gradients{pointer(g[0]),
                                pointer(g[1]),
                                pointer(all[kTfidf]),
                                pointer(weights),
                                static_cast<Link*>(pointer(links)),
                                indices(heads),
                                indices(by_claim),
                                indices(by_document)};
  if (in[0].is_cpu()) {
    cpu::hops_backward(hops, gradients);
  } else {
    IN_CUDA(cuda::hops_backward(hops, gradients, stream_of(heads)));
  }
  Multiplier multiplier;
  lstm.from_queries(multiplier);
  cnn.from_queries(multiplier);
  multiplier.finish();
  return only_defined(std::move(all));
}

const ListOperator& find() {
  static const ListOperator op("memory_hops", kInputs, 2);
  return op;
}

std::tuple<Tensor, Tensor> call(const Tensor& claim_lstm, const Tensor& claim_cnn,
                                const Tensor& passage_lstm, const Tensor& passage_cnn,
                                const Tensor& offsets, const Tensor& matrix_lstm,
                                const Tensor& matrix_cnn, const Tensor& tfidf,
                                const Tensor& claim_index, const Tensor& document_index) {
  const Tensor inputs[] = {claim_lstm,  claim_cnn,  passage_lstm, passage_cnn, offsets,
                           matrix_lstm, matrix_cnn, tfidf,        claim_index, document_index};
  check_arguments(kArguments, inputs);
  const Tensors outputs = apply_operator<find>(inputs);
  return {outputs[0], outputs[1]};
}

}  // namespace hops

void add_kernels(torch::Library& library) {
  library.impl("bilinear_scores_forward", bilinear::forward);
  library.impl("bilinear_scores_backward", bilinear::backward);
  library.impl("memory_hops_forward", hops::forward);
  library.impl("memory_hops_backward", hops::backward);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(clstance, library) {
  library.def(
      "bilinear_scores(Tensor claims, Tensor matrix, Tensor evidence, Tensor offsets) -> Tensor",
      bilinear::call);
  library.def(
      "memory_hops(Tensor claim_lstm, Tensor claim_cnn, Tensor passage_lstm, Tensor passage_cnn, "
      "Tensor offsets, Tensor matrix_lstm, Tensor matrix_cnn, Tensor tfidf, Tensor claim_index, "
      "Tensor document_index) -> (Tensor, Tensor)",
      hops::call);
  for (const std::string name : {"bilinear_scores", "memory_hops"}) {
    library.def((name + "_forward(Tensor[] inputs) -> Tensor[]").c_str());
    library.def(
        (name + "_backward(Tensor[] saved, Tensor[] incoming, int wanted) -> Tensor[]").c_str());
  }
}

TORCH_LIBRARY_IMPL(clstance, CPU, library) { add_kernels(library); }

#ifdef CLSTANCE_WITH_CUDA
TORCH_LIBRARY_IMPL(clstance, CUDA, library) { add_kernels(library); }
#endif

}  // namespace clstance
