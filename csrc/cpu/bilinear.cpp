// bilinear_scores and memory_hops on the CPU. Passages are read where they lie: no gathered copy
// and no n′ is ever made. Each result is summed by one thread, so it repeats bit for bit.
#include "../bilinear.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "row_sums.h"

namespace clstance::cpu {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15, kRowsAtOnce = 12;
constexpr size_t kCachedBytes = 16 << 20;

template <typename Body>
void with_float_type(Scalar scalar, const Body& body) {
  scalar == Scalar::Float64 ? body(double{}) : body(float{});
}

// Shares `count` items, which touch `elements` numbers in all, among the threads.
template <typename Body>
void in_parallel(int64_t count, int64_t elements, const Body& body) {
  const int64_t grain = ceil_div(count, elements / kElementsPerThread + 1);
  at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    vectorized([&](auto bytes) { body(bytes, begin, end); });
    finish_streams();
  });
}

// How to write, once and for all, the gradient of `passages` rows of these memories.
template <typename T>
Write final_write(int64_t passages, std::initializer_list<Memory> memories) {
  size_t bytes = 0;
  for (const Memory& memory : memories) {
    if (memory.width * sizeof(T) % 16 != 0) return Write::Replace;
    bytes += passages * memory.width * sizeof(T);
  }
  return bytes > kCachedBytes ? Write::Stream : Write::Replace;
}

template <typename T>
struct Rows {
  Memory memory;

  const T* query(int64_t i) const { return static_cast<const T*>(memory.queries) + at(i); }
  const T* passage(int64_t j) const { return static_cast<const T*>(memory.passages) + at(j); }
  T* query_gradient(int64_t i) const { return static_cast<T*>(memory.query_gradient) + at(i); }
  T* passage_gradient(int64_t j) const { return static_cast<T*>(memory.passage_gradient) + at(j); }
  int64_t at(int64_t row) const { return row * memory.width; }

  T score(auto bytes, int64_t i, int64_t j) const {
    return dot(bytes, query(i), passage(j), memory.width);
  }
  void fetch(int64_t j) const {
    for (int64_t i = 0; i < memory.width; i += 64 / sizeof(T)) __builtin_prefetch(passage(j) + i);
  }
  void clear_query(int64_t i) const {
    if (memory.query_gradient) std::fill_n(query_gradient(i), memory.width, T{});
  }
  void clear_passages(int64_t begin, int64_t end) const {
    if (memory.passage_gradient) std::fill(passage_gradient(begin), passage_gradient(end), T{});
  }
  // A few passages at a time, since `combine` reads each of them in parts.
  void to_query(auto bytes, int64_t i, bool add, int64_t first, int64_t count,
                const auto& weight) const {
    if (!memory.query_gradient) return;
    for (int64_t done = 0; done < std::max<int64_t>(count, 1); done += kRowsAtOnce) {
      const auto weights = [&](int64_t j) { return weight(done + j); };
      const auto rows = [&](int64_t j) { return passage(first + done + j); };
      combine(bytes, query_gradient(i), memory.width, add || done ? Write::Add : Write::Replace,
              std::min(kRowsAtOnce, count - done), weights, rows);
    }
  }
  template <int N>
  void to_passage(auto bytes, int64_t j, Write write, const T (&weights)[N],
                  const T* const (&rows)[N]) const {
    if (!memory.passage_gradient) return;
    const auto weight = [&](int64_t n) { return weights[n]; };
    combine(bytes, passage_gradient(j), memory.width, write, N, weight,
            [&](int64_t n) { return rows[n]; });
  }
};

template <typename T>
struct HopsKernels {
  const Hops& hops;
  Rows<T> lstm{hops.lstm}, cnn{hops.cnn};
  Entry<T>* entries = static_cast<Entry<T>*>(hops.entries);
  int64_t width = hops.cnn.width;
  Write once = final_write<T>(hops.documents.rows, {hops.lstm, hops.cnn});

  Link link_of(int64_t pair) const {
    const int64_t* offsets = hops.documents.offsets + hops.document_index[pair];
    return {hops.claim_index[pair],  offsets[0], hops.pairs[pair].first_entry,
            offsets[1] - offsets[0], kEndOfList, kEndOfList};
  }

  void forward(auto bytes, int64_t pair, T* output, T* q) const {
    const Link link = link_of(pair);
    T* mean = output + pair * (width + kSummary);
    for (int64_t j = 0; j < link.length; ++j) {
      const int64_t passage = link.first_passage + j, e = link.first_entry + j;
      const Entry<T> entry{static_cast<const T*>(hops.tfidf)[e],
                           lstm.score(bytes, link.claim, passage),
                           cnn.score(bytes, link.claim, passage)};
      entries[e] = entry;
      q[e] = entry.q();
    }
    const Entry<T>* own = entries + link.first_entry;
    const T share = T{1} / link.length;
    const auto weight = [&](int64_t j) { return share * own[j].p(); };
    const auto row = [&](int64_t j) { return cnn.passage(link.first_passage + j); };
    combine(bytes, mean, width, Write::Replace, link.length, weight, row);
    for (int which = 0; which < kScores; ++which) {
      const auto summary = summarise(own, link.length, which);
      mean[width + 2 * which] = summary.maximum;
      mean[width + 2 * which + 1] = summary.mean;
      hops.pairs[pair].largest[which] = summary.largest;
    }
  }

  const T* output_gradient(const HopsGradients& gradients, int64_t pair) const {
    return static_cast<const T*>(gradients.output) + pair * (width + kSummary);
  }

  // A document's only pair writes its gradient while reading it, which keeps the memory busier.
  bool is_alone(int64_t pair, const HopsGradients& gradients) const {
    return gradients.heads[hops.claim_count + hops.document_index[pair]] == pair &&
           gradients.links[pair].next_of_document == kEndOfList;
  }

  void to_passage(auto bytes, int64_t pair, int64_t j, Write write,
                  const HopsGradients& gradients) const {
    const Link& link = gradients.links[pair];
    const auto weights = static_cast<const Weights<T>*>(gradients.weights)[link.first_entry + j];
    lstm.to_passage(bytes, link.first_passage + j, write, {weights.lstm}, {lstm.query(link.claim)});
    cnn.to_passage(bytes, link.first_passage + j, write, {weights.cnn, weights.mean},
                   {cnn.query(link.claim), output_gradient(gradients, pair)});
  }

  // Also leaves each entry's weights for backward_to_document.
  void backward_to_claim(auto bytes, int64_t claim, const HopsGradients& gradients) const {
    const int64_t first = gradients.heads[claim];
    if (first == kEndOfList) lstm.clear_query(claim), cnn.clear_query(claim);
    for (int64_t pair = first; pair != kEndOfList;) {
      const Link& link = gradients.links[pair];
      auto* weights = static_cast<Weights<T>*>(gradients.weights) + link.first_entry;
      const T* g = output_gradient(gradients, pair);
      const bool alone = is_alone(pair, gradients);
      for (int64_t j = 0; j < link.length; ++j) {
        const int64_t passage = link.first_passage + j, e = link.first_entry + j;
        const auto gradient = entry_gradient(entries[e], hops.pairs[pair], j, link.length,
                                             g + width, static_cast<const T*>(gradients.q)[e],
                                             dot(bytes, g, cnn.passage(passage), width));
        weights[j] = gradient.weights;
        if (gradients.tfidf) static_cast<T*>(gradients.tfidf)[e] = gradient.t;
        if (!alone) continue;
        lstm.fetch(passage);
        to_passage(bytes, pair, j, once, gradients);
      }
      lstm.to_query(bytes, claim, pair != first, link.first_passage, link.length,
                    [&](int64_t j) { return weights[j].lstm; });
      cnn.to_query(bytes, claim, pair != first, link.first_passage, link.length,
                   [&](int64_t j) { return weights[j].cnn; });
      pair = link.next_of_claim;
    }
  }

  void backward_to_document(auto bytes, int64_t document, const HopsGradients& gradients) const {
    const int64_t* offsets = hops.documents.offsets + document;
    const int64_t first = gradients.heads[hops.claim_count + document];
    if (first == kEndOfList) {
      lstm.clear_passages(offsets[0], offsets[1]);
      cnn.clear_passages(offsets[0], offsets[1]);
    } else if (is_alone(first, gradients)) {
      return;
    }
    for (int64_t pair = first; pair != kEndOfList;) {
      const Link& link = gradients.links[pair];
      const Write write = pair == first ? Write::Replace : Write::Add;
      for (int64_t j = 0; j < link.length; ++j) to_passage(bytes, pair, j, write, gradients);
      pair = link.next_of_document;
    }
  }

  void link_pairs(const HopsGradients& gradients) const {
    std::fill_n(gradients.heads, hops.claim_count + hops.documents.count, kEndOfList);
    for (int64_t pair = hops.pair_count - 1; pair >= 0; --pair) {
      Link& link = gradients.links[pair] = link_of(pair);
      link.next_of_claim = std::exchange(gradients.heads[link.claim], pair);
      link.next_of_document =
          std::exchange(gradients.heads[hops.claim_count + hops.document_index[pair]], pair);
    }
  }
};

int64_t elements_of(const Hops& hops) {
  return (hops.entry_count + hops.pair_count) * (hops.lstm.width + hops.cnn.width);
}

// Calls visit(bytes, segment, row) for every row. Threads share rows, as segments may be uneven.
template <typename Visit>
void for_each_row(const Bilinear& problem, const Visit& visit) {
  const Segments& segments = problem.segments;
  in_parallel(segments.rows, segments.rows * problem.memory.width,
              [&](auto bytes, int64_t begin, int64_t end) {
                for (int64_t row = begin, segment = segments.containing(begin); row < end; ++row) {
                  while (segments.offsets[segment + 1] <= row) ++segment;
                  visit(bytes, segment, row);
                }
              });
}

}  // namespace

void bilinear_forward(const Bilinear& problem, void* scores) {
  with_float_type(problem.scalar, [&]<typename T>(T) {
    const Rows<T> rows{problem.memory};
    for_each_row(problem, [&](auto bytes, int64_t segment, int64_t row) {
      static_cast<T*>(scores)[row] = rows.score(bytes, segment, row);
    });
  });
}

void bilinear_backward(const Bilinear& problem, const void* score_gradient, int64_t slices) {
  with_float_type(problem.scalar, [&]<typename T>(T) {
    const Rows<T> rows{problem.memory};
    const T* g = static_cast<const T*>(score_gradient);
    const Segments& segments = problem.segments;
    const Write once = final_write<T>(segments.rows, {problem.memory});
    const auto run = [&](auto bytes, int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t b = part / slices, start = segments.offsets[b];
        const auto edge = [&](int64_t slice) {
          return start + (segments.offsets[b + 1] - start) * slice / slices;
        };
        const int64_t first = edge(part % slices), last = edge(part % slices + 1);
        rows.to_query(bytes, part, false, first, last - first,
                      [&](int64_t j) { return g[first + j]; });
        for (int64_t j = first; j < last; ++j) {
          rows.to_passage(bytes, j, once, {g[j]}, {rows.query(b)});
        }
      }
    };
    in_parallel(segments.count * slices, segments.rows * problem.memory.width, run);
  });
}

void hops_forward(const Hops& hops, void* output, void* q) {
  std::fill_n(hops.part_totals, kParts, 0);
  for (int64_t pair = 0, entries = 0; pair < hops.pair_count; ++pair) {
    const int64_t* offsets = hops.documents.offsets + hops.document_index[pair];
    hops.pairs[pair].first_entry = entries;
    entries += offsets[1] - offsets[0];
  }
  with_float_type(hops.scalar, [&]<typename T>(T) {
    const HopsKernels<T> kernels{hops};
    in_parallel(hops.pair_count, elements_of(hops), [&](auto bytes, int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair) {
        kernels.forward(bytes, pair, static_cast<T*>(output), static_cast<T*>(q));
      }
    });
  });
}

void hops_backward(const Hops& hops, const HopsGradients& gradients) {
  with_float_type(hops.scalar, [&]<typename T>(T) {
    const HopsKernels<T> kernels{hops};
    kernels.link_pairs(gradients);
    in_parallel(hops.claim_count, elements_of(hops), [&](auto bytes, int64_t begin, int64_t end) {
      for (int64_t claim = begin; claim < end; ++claim) {
        kernels.backward_to_claim(bytes, claim, gradients);
      }
    });
    if (!hops.lstm.passage_gradient && !hops.cnn.passage_gradient) return;
    const auto alone = [&](int64_t pair) {
      return pair != kEndOfList && kernels.is_alone(pair, gradients);
    };
    const int64_t* heads = gradients.heads + hops.claim_count, documents = hops.documents.count;
    if (std::all_of(heads, heads + documents, alone)) return;
    in_parallel(documents, elements_of(hops), [&](auto bytes, int64_t begin, int64_t end) {
      for (int64_t document = begin; document < end; ++document) {
        kernels.backward_to_document(bytes, document, gradients);
      }
    });
  });
}

}  // namespace clstance::cpu
