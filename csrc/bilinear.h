// What the CPU and CUDA kernels of bilinear_scores and memory_hops are given, and the arithmetic
// that they share. All arrays are contiguous, and a gradient that is not wanted is null.
//
// A claim times a matrix is called a query. It is computed once, so that each passage then costs
// one dot product.
#pragma once

#include "product.h"
#include "scalar.h"

#ifdef __CUDACC__
#define CLSTANCE_SHARED __host__ __device__ inline
#else
#define CLSTANCE_SHARED inline
#endif

struct CUstream_st;

namespace clstance {

// Segment b is rows offsets[b] to offsets[b + 1].
struct Segments {
  const int64_t* offsets;
  int64_t count, rows;

  // Offsets rise from 0 to the number of rows.
  CLSTANCE_SHARED bool is_bad(int64_t i) const {
    if (i == count && offsets[i] != rows) return true;
    return i == 0 ? offsets[0] != 0 : offsets[i] < offsets[i - 1];
  }

  // Within [0, count) whatever the offsets hold.
  CLSTANCE_SHARED int64_t containing(int64_t row) const {
    int64_t low = 0, high = count;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (offsets[middle] <= row ? low : high) = middle;
    }
    return low;
  }
};

// Queries and the passages that they are scored against.
struct Memory {
  int64_t width;
  const void *queries, *passages;
  void *query_gradient, *passage_gradient;
};

struct Bilinear {
  Scalar scalar;
  Segments segments;
  Memory memory;
};

// What forward keeps of one passage of one pair: the TF-IDF cosine and the two dot products.
template <typename W>
struct Entry {
  W t, lstm, cnn;

  CLSTANCE_SHARED W p() const { return t * lstm; }
  CLSTANCE_SHARED W q() const { return p() * cnn; }
  CLSTANCE_SHARED W score(int which) const { return which == 0 ? t : which == 1 ? p() : q(); }
};

constexpr int kScores = 3;             // t, p and q
constexpr int kSummary = 2 * kScores;  // the maximum and the mean of each

// What forward keeps of one pair.
struct Pair {
  int64_t first_entry;
  int64_t largest[kScores];
};

// CUDA checks the offsets and counts the entries in this many parts, one for each lane of a warp.
constexpr int kParts = 32;

struct Hops {
  Scalar scalar;
  Segments documents;
  Memory lstm, cnn;
  int64_t claim_count, pair_count, entry_count;
  const int64_t *claim_index, *document_index;
  const void* tfidf;
  void* entries;
  Pair* pairs;
  int64_t* part_totals;
};

// Backward chains the pairs of each claim and of each document into lists. Every gradient row is
// then summed by one thread and written once, with no zeroed buffer and no atomic addition.
struct Link {
  int64_t claim, first_passage, first_entry, length;
  int64_t next_of_claim, next_of_document;
};

constexpr int64_t kEndOfList = -1;

// The gradients of an entry's two dot products, and its passage's weight in the mean of n′.
template <typename W>
struct Weights {
  W lstm, cnn, mean;
};

struct HopsGradients {
  const void *output, *q;
  void* tfidf;
  void* weights;
  Link* links;
  int64_t* heads;  // one for each claim, one for each document, and a spare
  // CUDA only: the pairs sorted by claim and by document, when the lists must have a fixed order.
  const int64_t *by_claim, *by_document;
};

template <typename W>
struct Summary {
  W maximum, mean;
  int64_t largest;
};

// A tied maximum goes to the first, NaN beats any number, and no entries give zeros.
template <typename W>
CLSTANCE_SHARED Summary<W> summarise(const Entry<W>* entries, int64_t length, int which) {
  Summary<W> summary{0, 0, 0};
  for (int64_t j = 0; j < length; ++j) {
    const W value = entries[j].score(which);
    if (j == 0 || (!(value <= summary.maximum) && summary.maximum == summary.maximum)) {
      summary.maximum = value;
      summary.largest = j;
    }
    summary.mean += value;
  }
  if (length > 0) summary.mean /= static_cast<W>(length);
  return summary;
}

template <typename W>
struct EntryGradient {
  W t;
  Weights<W> weights;
};

// With p = t·lstm, q = p·cnn and the output's first part Σ p·n / length, whose gradient is g:
//   dp = (from p's summary) + dq·cnn + g·n / length     dt = (from t's summary) + dp·lstm
template <typename W>
CLSTANCE_SHARED EntryGradient<W> entry_gradient(const Entry<W>& entry, const Pair& pair, int64_t j,
                                                int64_t length, const W* summary_gradient,
                                                W q_gradient, W g_dot_n) {
  const W share = 1 / static_cast<W>(length);
  const auto from_summary = [&](int which) {
    const W from_maximum = j == pair.largest[which] ? summary_gradient[2 * which] : 0;
    return from_maximum + share * summary_gradient[2 * which + 1];
  };
  const W dq = from_summary(2) + q_gradient;
  const W dp = from_summary(1) + dq * entry.cnn + share * g_dot_n;
  return {from_summary(0) + dp * entry.lstm, {dp * entry.t, dq * entry.p(), share * entry.p()}};
}

// On the CPU the type is float32 or float64, and the caller has checked offsets and indices.
namespace cpu {

void bilinear_forward(const Bilinear& problem, void* scores);
// On both devices the query gradient is [segments, slices, width]; the caller adds up the slices.
void bilinear_backward(const Bilinear& problem, const void* score_gradient, int64_t slices);
void hops_forward(const Hops& hops, void* output, void* q);
void hops_backward(const Hops& hops, const HopsGradients& gradients);

}  // namespace cpu

namespace cuda {

using Stream = CUstream_st*;

// Below these, positions within a segment or a warp's rows fit 32 bits, which saves registers.
constexpr int64_t kMostWidth = 1 << 24, kMostPassages = (int64_t{1} << 31) - 64;

struct Products {
  Product each[4];
  int count;
};

void small_products(Scalar scalar, const Products& products, Stream stream);

// `part_is_bad` is scratch space for kParts flags.
void bilinear_forward(const Bilinear& problem, int64_t* part_is_bad, void* scores, Stream stream);
void bilinear_backward(const Bilinear& problem, const void* score_gradient, int64_t slices,
                       Stream stream);
void hops_forward(const Hops& hops, void* output, void* q, Stream stream);
void hops_backward(const Hops& hops, const HopsGradients& gradients, Stream stream);

}  // namespace cuda
}  // namespace clstance
