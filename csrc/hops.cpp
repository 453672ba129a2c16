// The torch side of memory_hops.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>

#include "scorers.h"

namespace clstance {
namespace {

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
          .claim_count = in[kQueryLstm].size(0),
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
  const KernelScope scope(inputs[0]);
  Tensors in = for_kernels(inputs);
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
  const auto type = inputs[0].scalar_type();
  return {packed(output, type), packed(q, type), in[kQueryLstm],
          in[kQueryCnn],        in[kEntries],    in[kPairs]};
}

// Backward sums the pairs of one text one after another. So where a few texts are in many pairs,
// it is given several copies of them, which take the pairs in turn. Returns how many.
int64_t copy_texts(int64_t texts, int64_t row_uses, Tensor& index, Tensor& lstm, Tensor& cnn) {
  constexpr int64_t kUsesOfCopy = 64;
  if (texts == 0 || lstm.size(0) == 0) return 1;
  const int64_t enough_texts = index.is_cpu() ? 32 : 4096;
  const int64_t copies = std::min(row_uses / lstm.size(0) / kUsesOfCopy, enough_texts / texts);
  if (copies < 4) return 1;
  index = index.add(at::arange(index.size(0), index.options()).remainder_(copies), texts);
  lstm = lstm.repeat({copies, 1});
  cnn = cnn.repeat({copies, 1});
  return copies;
}

Tensor copy_offsets(const Tensor& offsets, int64_t rows, int64_t copies) {
  const Tensor starts = at::arange(copies + 1, offsets.options()).mul_(rows).unsqueeze(1);
  const int64_t documents = offsets.size(0) - 1;
  return starts.add(offsets.narrow(0, 0, documents)).flatten().narrow(0, 0, copies * documents + 1);
}

void add_copies(Tensor& gradient, int64_t copies) {
  if (copies == 1 || !gradient.defined()) return;
  gradient = gradient.view({copies, gradient.size(0) / copies, gradient.size(1)}).sum(0);
}

Tensors backward(at::TensorList saved, at::TensorList incoming, int64_t wanted) {
  const KernelScope scope(saved[0]);
  Tensors in = for_kernels(saved), all(kInputs);
  const Tensors g = for_kernels(incoming);
  const int64_t claim_copies = copy_texts(in[kClaimLstm].size(0), in[kClaimIndex].size(0),
                                          in[kClaimIndex], in[kQueryLstm], in[kQueryCnn]);
  const int64_t document_copies = copy_texts(in[kOffsets].size(0) - 1, in[kTfidf].size(0),
                                             in[kDocumentIndex], in[kPassageLstm], in[kPassageCnn]);
  if (document_copies > 1) {
    in[kOffsets] = copy_offsets(in[kOffsets], saved[kPassageLstm].size(0), document_copies);
  }
  HopGradients lstm({kClaimLstm, kMatrixLstm, kPassageLstm}, in, in[kQueryLstm], wanted, all);
  HopGradients cnn({kClaimCnn, kMatrixCnn, kPassageCnn}, in, in[kQueryCnn], wanted, all);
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
  for (HopGradients* hop : {&lstm, &cnn}) add_copies(hop->of_queries, claim_copies);
  for (int passages : {kPassageLstm, kPassageCnn}) add_copies(all[passages], document_copies);
  Multiplier multiplier;
  lstm.from_queries(multiplier);
  cnn.from_queries(multiplier);
  multiplier.finish();
  return for_caller(std::move(all), saved[0].scalar_type());
}

std::tuple<Tensor, Tensor> call(const Tensor& claim_lstm, const Tensor& claim_cnn,
                                const Tensor& passage_lstm, const Tensor& passage_cnn,
                                const Tensor& offsets, const Tensor& matrix_lstm,
                                const Tensor& matrix_cnn, const Tensor& tfidf,
                                const Tensor& claim_index, const Tensor& document_index) {
  static const ListOperator op("memory_hops", kInputs, 2);
  const Tensor inputs[] = {claim_lstm,  claim_cnn,  passage_lstm, passage_cnn, offsets,
                           matrix_lstm, matrix_cnn, tfidf,        claim_index, document_index};
  check_arguments(kArguments, inputs);
  const Tensors outputs = with_backward(op, inputs);
  return {outputs[0], outputs[1]};
}

TORCH_LIBRARY_FRAGMENT(clstance, library) {
  library.def(
      "memory_hops(Tensor claim_lstm, Tensor claim_cnn, Tensor passage_lstm, Tensor passage_cnn, "
      "Tensor offsets, Tensor matrix_lstm, Tensor matrix_cnn, Tensor tfidf, Tensor claim_index, "
      "Tensor document_index) -> (Tensor, Tensor)",
      call);
  define_inner_operators(library, "memory_hops", forward, backward);
}

}  // namespace
}  // namespace clstance
