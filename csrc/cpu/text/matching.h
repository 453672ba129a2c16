// TF-IDF weights, and how well each passage of a document matches a claim's words.
// clstance/text/tfidf.py and clstance/models/ranker.py have the definitions.
#pragma once

#include <cstdint>

namespace clstance::text {

// Text i is ids[offsets[i]] up to ids[offsets[i + 1]], and each id is below `vocabulary`.
struct Texts {
  const int32_t* ids;
  const int64_t* offsets;
  const float* weights;
  int64_t count, vocabulary;
};

// Document d has passages[d] up to passages[d + 1], and pairs[d] up to pairs[d + 1]. Pair p has
// claim[p], and its passages have the cells from cells[p] in an output.
struct Pairs {
  const int64_t *passages, *pairs, *claim, *cells;
  int64_t documents;
};

// A word's vector is vectors[rows[id]], of unit length; its raw vector is table[id] - centre.
struct Words {
  const float *vectors, *table, *centre;
  const int32_t* rows;
  int64_t width, raw_width;
};

constexpr int kPassageSignals = 8, kPairSignals = 11;

// The rest of Ranker's parameters. The gate is Linear, GELU, Linear.
struct Scorer {
  const float *matrix, *passage_weights;
  const float *hidden_weights, *hidden_bias, *out_weights, *out_bias;
  int64_t hidden_width;
};

struct Ranking {
  float* scores;     // [cells]: each passage's probability
  float* signals;    // [pairs][kPairSignals]
  float* unrelated;  // [pairs]: a probability
};

void weigh(const Texts& texts, const float* idf, float* weights);
void cosines(const Texts& claims, const Texts& passages, const Pairs& pairs, float* out);
// No text may be empty.
void rank(const Texts& claims, const Texts& passages, const Pairs& pairs, const Words& words,
          const Scorer& scorer, int threads, const Ranking& out);

}  // namespace clstance::text
