// The text kernels in the Python module. Every size and index is checked here.
#include "cpu/arrays.h"
#include "cpu/text/cluster_map.h"
#include "cpu/text/matching.h"
#include "cpu/text/passages.h"
#include "cpu/text/threads.h"
#include "cpu/text/unigram.h"

namespace clstance::text {
namespace {

using Ids = Array<int32_t>;
using Offsets = Array<int64_t>;
using Floats = Array<float>;

// Taking the interpreter lock back can mean waiting 5 ms, so short work keeps it.
template <typename Work>
void unlocked_if(bool is_long, const Work& work) {
  std::optional<py::gil_scoped_release> released;
  if (is_long) released.emplace();
  work();
}

Text text_of(const py::str& text) {
  require(PyUnicode_Check(text.ptr()), "a text must be a string");
  return {PyUnicode_DATA(text.ptr()), size_t(PyUnicode_GET_LENGTH(text.ptr())),
          int(PyUnicode_KIND(text.ptr()))};
}

std::vector<Span> split_passages(const py::str& string) {
  std::vector<Span> spans;
  text_of(string).visit(
      [&](const auto* units, size_t length) { spans = Splitter(units, length).passages(); });
  return spans;
}

py::tuple encode(Unigram& unigram, const std::vector<py::str>& strings, int threads) {
  std::vector<Text> texts;
  std::vector<int64_t> letters{0};
  for (const py::str& string : strings) {
    letters.push_back(letters.back() + texts.emplace_back(text_of(string)).length);
  }
  const std::vector<int64_t> cuts = cut_evenly(letters, 1 << 15, threads);
  std::vector<std::vector<int32_t>> runs(cuts.size() - 1);
  std::vector<int64_t> offsets(texts.size() + 1);
  unlocked_if(letters.back() > 8192, [&] {
    each_run(cuts, [&](size_t run) {
      runs[run] = unigram.encode(std::span(texts).subspan(cuts[run], cuts[run + 1] - cuts[run]),
                                 offsets.data() + 1 + cuts[run]);
    });
    for (size_t text = 0; text < texts.size(); ++text) offsets[text + 1] += offsets[text];
    for (size_t run = 1; run < runs.size(); ++run) {
      runs[0].insert(runs[0].end(), runs[run].begin(), runs[run].end());
    }
  });
  return py::make_tuple(array_of(runs[0]), array_of(offsets));
}

void check_offsets(const Offsets& offsets, int64_t end, bool allow_empty) {
  const int64_t* at = offsets.data();
  require(offsets.size() > 0 && at[0] == 0 && at[offsets.size() - 1] == end,
          "offsets must run from 0 to the end");
  for (int64_t i = 1, count = offsets.size(); i < count; ++i) {
    require(at[i] >= at[i - 1] + !allow_empty, "offsets must rise");
  }
}

template <typename T>
void check_indices(const Array<T>& indices, int64_t end) {
  require(std::ranges::all_of(std::span(indices.data(), indices.size()),
                              [&](T index) { return index >= 0 && index < end; }),
          "an index is out of range");
}

Texts texts_of(const Ids& ids, const Offsets& offsets, const Floats& weights, int64_t vocabulary,
               bool allow_empty) {
  check_offsets(offsets, ids.size(), allow_empty);
  check_indices(ids, vocabulary);
  require(weights.size() == ids.size(), "each token must have a weight");
  return {ids.data(), offsets.data(), weights.data(), offsets.size() - 1, vocabulary};
}

Floats weigh_tokens(const Ids& ids, const Offsets& offsets, const Floats& idf) {
  Floats weights(ids.size());
  const Texts texts = texts_of(ids, offsets, weights, idf.size(), true);
  float* out = weights.mutable_data();
  unlocked_if(ids.size() > 1 << 16, [&] { weigh(texts, idf.data(), out); });
  return weights;
}

// Claims, documents and which of them are paired: the fields of a `Pairing`, checked once.
class Paired {
 public:
  using Weighted = std::tuple<Ids, Offsets, Floats>;

  Paired(const Weighted& claims, const Weighted& passages, const Offsets& passage_offsets,
         const Offsets& pair_offsets, const Offsets& claim_index, int64_t vocabulary)
      : kept_(py::make_tuple(claims, passages, passage_offsets, pair_offsets, claim_index)) {
    const auto texts = [&](const Weighted& from) {
      return texts_of(get<0>(from), get<1>(from), get<2>(from), vocabulary, false);
    };
    claims_ = texts(claims), passages_ = texts(passages);
    require(passage_offsets.size() == pair_offsets.size(), "each document must have both offsets");
    check_offsets(passage_offsets, passages_.count, false);
    check_offsets(pair_offsets, claim_index.size(), true);
    check_indices(claim_index, claims_.count);
    pairs_ = {passage_offsets.data(), pair_offsets.data(), claim_index.data(), nullptr,
              pair_offsets.size() - 1};
    for (int64_t d = 0; d < pairs_.documents; ++d) {
      for (int64_t pair = pairs_.pairs[d]; pair < pairs_.pairs[d + 1]; ++pair) {
        cells_.push_back(cells_.back() + pairs_.passages[d + 1] - pairs_.passages[d]);
      }
    }
    pairs_.cells = cells_.data();
  }

  Floats tfidf() const {
    Floats result(cells_.back());
    float* out = result.mutable_data();
    unlocked_if(cells_.back() > 4096, [&] { cosines(claims_, passages_, pairs_, out); });
    return result;
  }

  // `learnt` has the arrays of a Scorer. Returns None if a word has no row of `vectors` yet.
  py::object ranking(const Floats& vectors, const Ids& rows, const Floats& table,
                     const Floats& centre, const std::array<Floats, 6>& learnt, int threads) const {
    require(vectors.ndim() == 2 && table.ndim() == 2 && table.shape(1) == centre.size() &&
                std::min(table.shape(0), rows.size()) >= claims_.vocabulary,
            "the word tables have wrong shapes");
    const int64_t width = vectors.shape(1), hidden = learnt[3].size(), count = cells_.size() - 1;
    const int64_t sizes[] = {width * width, kPassageSignals, hidden * kPairSignals,
                             hidden,        hidden,          1};
    for (int i = 0; i < 6; ++i) require(learnt[i].size() == sizes[i], "a weight has a wrong size");
    const Words words{vectors.data(), table.data(), centre.data(),
                      rows.data(),    width,        centre.size()};
    const Scorer scorer{learnt[0].data(),
                        learnt[1].data(),
                        learnt[2].data(),
                        learnt[3].data(),
                        learnt[4].data(),
                        learnt[5].data(),
                        hidden};
    const size_t known = vectors.shape(0);
    for (const Texts& texts : {claims_, passages_}) {
      for (const int32_t id : std::span(texts.ids, texts.offsets[texts.count])) {
        if (size_t(words.rows[id]) >= known) return py::none();
      }
    }
    Floats scores(cells_.back()), signals({count, int64_t{kPairSignals}}), unrelated(count);
    const Ranking out{scores.mutable_data(), signals.mutable_data(), unrelated.mutable_data()};
    unlocked_if(cells_.back() > 64,
                [&] { rank(claims_, passages_, pairs_, words, scorer, threads, out); });
    return py::make_tuple(scores, signals, unrelated);
  }

 private:
  py::tuple kept_;
  Texts claims_, passages_;
  Pairs pairs_;
  std::vector<int64_t> cells_{0};
};

const Binding binding([](py::module_& module) {
  module.def("split_passages", &split_passages).def("weigh", &weigh_tokens);
  py::class_<Unigram>(module, "Unigram", py::module_local())
      .def(py::init<std::string_view>())
      .def("__len__", &Unigram::size)
      .def("encode", &encode);
  py::class_<ClusterMap>(module, "ClusterMap", py::module_local())
      .def(py::init<py::function, py::function>())
      .def("__call__", &ClusterMap::operator());
  py::class_<Paired>(module, "Paired", py::module_local())
      .def(py::init<Paired::Weighted, Paired::Weighted, Offsets, Offsets, Offsets, int64_t>())
      .def("tfidf", &Paired::tfidf)
      .def("rank", &Paired::ranking);
});

}  // namespace
}  // namespace clstance::text
