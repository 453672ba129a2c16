// bilinear_scores and memory_hops on the CPU. Passages are read where they lie: no gathered copy
// and no n′ is ever made. Each result is summed by one thread, so it repeats bit for bit.
#include "../bilinear.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "dispatch.h"

namespace clstance::cpu {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15;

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
  });
}

template <int Bytes, typename T>
T dot(VectorBytes<Bytes>, const T* left, const T* right, int64_t width) {
  typedef T Vector __attribute__((vector_size(Bytes)));
  constexpr int kLanes = Bytes / sizeof(T);
  const auto add_to = [&](Vector& sum, int64_t at) {
    Vector a, b;
    std::memcpy(&a, left + at, Bytes);
    std::memcpy(&b, right + at, Bytes);
    sum += a * b;
  };
  Vector sums[4] = {};  // several, so that no addition waits for the one before
  int64_t i = 0;
  for (; i + 4 * kLanes <= width; i += 4 * kLanes) {
    for (int k = 0; k < 4; ++k) add_to(sums[k], i + k * kLanes);
  }
  for (; i + kLanes <= width; i += kLanes) add_to(sums[0], i);
  const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  T total = 0;
  for (int lane = 0; lane < kLanes / 2; ++lane) total += sum[lane] + sum[lane + kLanes / 2];
  for (; i < width; ++i) total += left[i] * right[i];
  return total;
}

template <typename T>
void add_scaled(T* __restrict out, T weight, const T* __restrict row, int64_t width) {
  for (int64_t i = 0; i < width; ++i) out[i] += weight * row[i];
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
  void clear_query(int64_t i) const {
    if (memory.query_gradient) std::fill_n(query_gradient(i), memory.width, T{});
  }
  void clear_passages(int64_t begin, int64_t end) const {
    if (memory.passage_gradient) std::fill(passage_gradient(begin), passage_gradient(end), T{});
  }
  void add_to_query(int64_t i, T weight, int64_t j) const {
    if (memory.query_gradient) add_scaled(query_gradient(i), weight, passage(j), memory.width);
  }
  void add_to_passage(int64_t j, T weight, const T* row) const {
    if (memory.passage_gradient) add_scaled(passage_gradient(j), weight, row, memory.width);
  }
};

template <typename T>
struct HopsKernels {
  const Hops& hops;
  Rows<T> lstm{hops.lstm}, cnn{hops.cnn};
  Entry<T>* entries = static_cast<Entry<T>*>(hops.entries);
  int64_t width = hops.cnn.width;

  Link link_of(int64_t pair) const {
    const int64_t* offsets = hops.documents.offsets + hops.document_index[pair];
    return {hops.claim_index[pair],  offsets[0], hops.pairs[pair].first_entry,
            offsets[1] - offsets[0], kEndOfList, kEndOfList};
  }

  void forward(auto bytes, int64_t pair, T* output, T* q) const {
    const Link link = link_of(pair);
    T* mean = output + pair * (width + kSummary);
    std::fill_n(mean, width, T{});
    for (int64_t j = 0; j < link.length; ++j) {
      const int64_t passage = link.first_passage + j, e = link.first_entry + j;
      const Entry<T> entry{static_cast<const T*>(hops.tfidf)[e],
                           lstm.score(bytes, link.claim, passage),
                           cnn.score(bytes, link.claim, passage)};
      entries[e] = entry;
      q[e] = entry.q();
      add_scaled(mean, entry.p() / link.length, cnn.passage(passage), width);
    }
    for (int which = 0; which < kScores; ++which) {
      const auto summary = summarise(entries + link.first_entry, link.length, which);
      mean[width + 2 * which] = summary.maximum;
      mean[width + 2 * which + 1] = summary.mean;
      hops.pairs[pair].largest[which] = summary.largest;
    }
  }

  const T* output_gradient(const HopsGradients& gradients, int64_t pair) const {
    return static_cast<const T*>(gradients.output) + pair * (width + kSummary);
  }

  // Also leaves each entry's weights for backward_to_document.
  void backward_to_claim(auto bytes, int64_t claim, const HopsGradients& gradients) const {
    lstm.clear_query(claim);
    cnn.clear_query(claim);
    for (int64_t pair = gradients.heads[claim]; pair != kEndOfList;) {
      const Link& link = gradients.links[pair];
      const T* g = output_gradient(gradients, pair);
      for (int64_t j = 0; j < link.length; ++j) {
        const int64_t passage = link.first_passage + j, e = link.first_entry + j;
        const auto gradient = entry_gradient(entries[e], hops.pairs[pair], j, link.length,
                                             g + width, static_cast<const T*>(gradients.q)[e],
                                             dot(bytes, g, cnn.passage(passage), width));
        static_cast<Weights<T>*>(gradients.weights)[e] = gradient.weights;
        if (gradients.tfidf) static_cast<T*>(gradients.tfidf)[e] = gradient.t;
        lstm.add_to_query(claim, gradient.weights.lstm, passage);
        cnn.add_to_query(claim, gradient.weights.cnn, passage);
      }
      pair = link.next_of_claim;
    }
  }

  void backward_to_document(int64_t document, const HopsGradients& gradients) const {
    const int64_t* offsets = hops.documents.offsets + document;
    lstm.clear_passages(offsets[0], offsets[1]);
    cnn.clear_passages(offsets[0], offsets[1]);
    for (int64_t pair = gradients.heads[hops.claim_count + document]; pair != kEndOfList;) {
      const Link& link = gradients.links[pair];
      const auto* weights = static_cast<const Weights<T>*>(gradients.weights) + link.first_entry;
      for (int64_t j = 0; j < link.length; ++j) {
        const int64_t passage = link.first_passage + j;
        lstm.add_to_passage(passage, weights[j].lstm, lstm.query(link.claim));
        cnn.add_to_passage(passage, weights[j].cnn, cnn.query(link.claim));
        cnn.add_to_passage(passage, weights[j].mean, output_gradient(gradients, pair));
      }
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

void bilinear_backward(const Bilinear& problem, const void* score_gradient) {
  with_float_type(problem.scalar, [&]<typename T>(T) {
    const Rows<T> rows{problem.memory};
    const T* g = static_cast<const T*>(score_gradient);
    const Segments& segments = problem.segments;
    in_parallel(segments.count, segments.rows * problem.memory.width,
                [&](auto, int64_t begin, int64_t end) {
                  for (int64_t b = begin; b < end; ++b) {
                    rows.clear_query(b);
                    for (int64_t j = segments.offsets[b]; j < segments.offsets[b + 1]; ++j) {
                      rows.clear_passages(j, j + 1);
                      rows.add_to_passage(j, g[j], rows.query(b));
                      rows.add_to_query(b, g[j], j);
                    }
                  }
                });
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
    in_parallel(hops.documents.count, elements_of(hops), [&](auto, int64_t begin, int64_t end) {
      for (int64_t document = begin; document < end; ++document) {
        kernels.backward_to_document(document, gradients);
      }
    });
  });
}

}  // namespace clstance::cpu
