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

struct Matches {
  float* nearest;   // [cells][2]: the mean of the nearest word's cosine, and of its fourth power
  float* anywhere;  // [pairs][3]: the same over the document, and the languages' likeness
  float *claim_vectors, *passage_vectors;  // the unit sums of weighted word vectors
};

void weigh(const Texts& texts, const float* idf, float* weights);
void cosines(const Texts& claims, const Texts& passages, const Pairs& pairs, float* out);
// No text may be empty.
void match_words(const Texts& claims, const Texts& passages, const Pairs& pairs, const Words& words,
                 int threads, const Matches& out);

}  // namespace clstance::text
