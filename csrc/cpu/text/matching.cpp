#include "cpu/text/matching.h"

#include <cmath>
#include <cstring>

#include "cpu/dispatch.h"
#include "cpu/text/threads.h"
#include "scalar.h"

namespace clstance::text {
namespace {

constexpr int kPanel = 16;  // claim words compared at a time
constexpr int kTile = 4;    // with this many document words

// A value for each word of the vocabulary, which its user leaves as zeros.
template <typename T>
T* by_word(int64_t vocabulary) {
  thread_local std::vector<T> values;
  if (int64_t(values.size()) < vocabulary) values.resize(vocabulary);
  return values.data();
}

inline void add_scaled(float* sum, const float* vector, float scale, int64_t width) {
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) sum[i] += scale * vector[i];
}

inline float dot(const float* first, const float* second, int64_t width) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < width; ++i) sum += first[i] * second[i];
  return sum;
}

inline void normalize(float* vector, int64_t width) {
  const float scale = 1 / std::max(std::sqrt(dot(vector, vector, width)), 1e-12f);
  for (int64_t i = 0; i < width; ++i) vector[i] *= scale;
}

const float* vector_of(const Words& words, int32_t id) {
  return words.vectors + words.rows[id] * words.width;
}

// Writes the TF-IDF cosine of one claim with each passage from `first` up to `end`.
void claim_cosines(const Texts& claims, int64_t claim, const Texts& passages, int64_t first,
                   int64_t end, float* out) {
  float* weight_of = by_word<float>(claims.vocabulary);
  const int64_t* tokens = claims.offsets + claim;
  for (int64_t t = tokens[0]; t < tokens[1]; ++t) weight_of[claims.ids[t]] += claims.weights[t];
  for (int64_t passage = first; passage < end; ++passage) {
    float sum = 0;
    for (int64_t t = passages.offsets[passage]; t < passages.offsets[passage + 1]; ++t) {
      sum += passages.weights[t] * weight_of[passages.ids[t]];
    }
    *out++ = sum;
  }
  for (int64_t t = tokens[0]; t < tokens[1]; ++t) weight_of[claims.ids[t]] = 0;
}

// The distinct words of consecutive texts, and which of them each token is.
struct Vocabulary {
  std::vector<int32_t> ids, counts, of_token;

  void take(const Texts& texts, int64_t first, int64_t end) {
    const int64_t tokens = texts.offsets[end] - texts.offsets[first];
    ids.clear(), counts.clear(), of_token.clear();
    ids.reserve(tokens), counts.reserve(tokens), of_token.reserve(tokens);
    int32_t* number = by_word<int32_t>(texts.vocabulary);
    for (int64_t token = texts.offsets[first]; token < texts.offsets[end]; ++token) {
      const int32_t id = texts.ids[token];
      if (!number[id]) ids.push_back(id), counts.push_back(0), number[id] = ids.size();
      of_token.push_back(number[id] - 1);
      ++counts[number[id] - 1];
    }
    for (const int32_t id : ids) number[id] = 0;
  }
};

// Writes each text's unit sum of weighted vectors, and the direction of their raw vectors' mean.
void summarize(const Texts& texts, int64_t first, int64_t end, const Vocabulary& vocabulary,
               const Words& words, float* sums, float* direction) {
  cpu::vectorized([&](auto) {
    for (int64_t text = first; text < end; ++text) {
      float* sum = sums + (text - first) * words.width;
      std::fill_n(sum, words.width, 0.0f);
      for (int64_t token = texts.offsets[text]; token < texts.offsets[text + 1]; ++token) {
        add_scaled(sum, vector_of(words, texts.ids[token]), texts.weights[token], words.width);
      }
      normalize(sum, words.width);
    }
    const int64_t width = words.raw_width;
    for (int64_t i = 0; i < width; ++i) direction[i] = -words.centre[i];
    for (size_t word = 0; word < vocabulary.ids.size(); ++word) {
      const float* ahead =
          words.table + vocabulary.ids[std::min(word + 2, vocabulary.ids.size() - 1)] * width;
      for (int64_t i = 0; i < width; i += 16) __builtin_prefetch(ahead + i);
      const float share = float(vocabulary.counts[word]) / vocabulary.of_token.size();
      add_scaled(direction, words.table + vocabulary.ids[word] * width, share, width);
    }
    normalize(direction, width);
  });
}

// out[word][j] = the word's vector · panel[.][j]. `out` has room for whole tiles.
void compare(const std::vector<int32_t>& ids, const Words& words, const float* panel, float* out) {
  cpu::vectorized([&](auto bytes) {
    using Vector = typename cpu::FloatVector<decltype(bytes)::value>::Type;
    constexpr int kVectors = kPanel * sizeof(float) / decltype(bytes)::value;
    for (size_t first = 0; first < ids.size(); first += kTile) {
      const float* rows[kTile];
      for (int i = 0; i < kTile; ++i) {
        rows[i] = vector_of(words, ids[std::min(first + i, ids.size() - 1)]);
      }
      Vector sums[kTile][kVectors] = {};
      for (int64_t k = 0; k < words.width; ++k) {
        for (int j = 0; j < kVectors; ++j) {
          Vector columns;
          std::memcpy(&columns, panel + k * kPanel + j * kPanel / kVectors, sizeof columns);
          for (int i = 0; i < kTile; ++i) sums[i][j] += rows[i][k] * columns;
        }
      }
      for (int i = 0; i < kTile * kVectors; ++i) {
        const Vector sum = sums[i / kVectors][i % kVectors];
        std::memcpy(out + first * kPanel + i * kPanel / kVectors, &sum, sizeof sum);
      }
    }
  });
}

// A claim as every document meets it.
struct Claim {
  std::vector<float> query;  // its vector times the bilinear matrix
  std::vector<float> direction;
};

void softmax(float* values, int64_t count) {
  const float largest = *std::max_element(values, values + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += values[i] = std::exp(values[i] - largest);
  for (int64_t i = 0; i < count; ++i) values[i] /= sum;
}

float gate(const Scorer& scorer, const float* signals) {
  float logit = *scorer.out_bias;
  for (int64_t unit = 0; unit < scorer.hidden_width; ++unit) {
    const float x = scorer.hidden_bias[unit] +
                    dot(scorer.hidden_weights + unit * kPairSignals, signals, kPairSignals);
    logit += scorer.out_weights[unit] * x * (1 + std::erf(x / std::sqrt(2.0f))) / 2;
  }
  return 1 / (1 + std::exp(-logit));
}

class Matcher {
 public:
  Matcher(const Texts& claims, const Texts& passages, const Words& words)
      : claims_(claims), passages_(passages), words_(words), direction_(words.raw_width) {}

  void take_document(int64_t first, int64_t end) {
    first_ = first, end_ = end;
    document_.take(passages_, first, end);
    vectors_.resize((end - first) * words_.width);
    summarize(passages_, first, end, document_, words_, vectors_.data(), direction_.data());
    cosines_.resize(round_up(document_.ids.size(), kTile) * kPanel);
    nearest_.resize(end - first);
    close_.resize((end - first) * kPanel);
  }

  // Writes the passages' probabilities and the pair's signals, in the order of Ranker.forward.
  void rank(int64_t index, const Claim& claim, const float* weights, float* scores, float* pair) {
    const int64_t count = end_ - first_;
    float *largest = pair, *means = pair + 4;
    double sums[2] = {};
    const Nearest anywhere = match(index);
    claim_cosines(claims_, index, passages_, first_, end_, scores);
    std::fill_n(largest, 4, -INFINITY);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t* tokens = passages_.offsets + first_ + i;
      const float bilinear = dot(claim.query.data(), &vectors_[i * words_.width], words_.width);
      const float signals[kPassageSignals] = {scores[i],
                                              nearest_[i].plain,
                                              nearest_[i].close,
                                              bilinear,
                                              std::sqrt(scores[i]),
                                              nearest_[i].rare / anywhere.rare,
                                              std::log(float(tokens[1] - tokens[0])),
                                              1.0f / (i + 1)};
      for (int j = 0; j < 4; ++j) largest[j] = std::max(signals[j], largest[j]);
      for (int j = 0; j < 2; ++j) sums[j] += signals[j];
      scores[i] = dot(signals, weights, kPassageSignals);
    }
    softmax(scores, count);
    for (int j = 0; j < 2; ++j) means[j] = sums[j] / count;
    pair[6] = anywhere.plain;
    pair[7] = anywhere.close;
    pair[8] = dot(claim.direction.data(), direction_.data(), words_.raw_width);
    pair[9] = std::log(float(claims_.offsets[index + 1] - claims_.offsets[index])) / 4;
    pair[10] = std::log(float(document_.of_token.size())) / 8;
    for (int j = 0; j < kPairSignals; ++j) pair[j] = 4 * pair[j] - 2;
  }

 private:
  // The claim's weighted mean of its words' nearest cosines, and of their fourth powers; and the
  // sum of those powers with less weight on the words that many passages have.
  struct Nearest {
    float plain, close, rare;
  };

  // Fills nearest_, and returns the same for the whole document, where `rare` is the total weight.
  Nearest match(int64_t claim) {
    const int64_t start = claims_.offsets[claim], end = claims_.offsets[claim + 1];
    float total = 0;
    for (int64_t token = start; token < end; ++token) total += claims_.weights[token];
    std::fill(nearest_.begin(), nearest_.end(), Nearest{});
    Nearest anywhere{};
    for (int64_t first = start; first < end; first += kPanel) {
      float shares[kPanel] = {};
      panel_.assign(words_.width * kPanel, 0);
      for (int64_t j = 0; j < std::min<int64_t>(kPanel, end - first); ++j) {
        shares[j] = claims_.weights[first + j] / total;
        const float* vector = vector_of(words_, claims_.ids[first + j]);
        for (int64_t k = 0; k < words_.width; ++k) panel_[k * kPanel + j] = vector[k];
      }
      compare(document_.ids, words_, panel_.data(), cosines_.data());
      add_nearest(shares, anywhere);
    }
    return anywhere;
  }

  static void add_powers(const float* best, const float* shares, float* fourth, Nearest& sums) {
    for (int j = 0; j < kPanel; ++j) fourth[j] = best[j] * best[j] * best[j] * best[j];
    sums.plain += dot(best, shares, kPanel);
    sums.close += dot(fourth, shares, kPanel);
  }

  static void raise(float* best, const float* cosines) {
#pragma omp simd
    for (int j = 0; j < kPanel; ++j) best[j] = best[j] > cosines[j] ? best[j] : cosines[j];
  }

  void add_nearest(const float* shares, Nearest& anywhere) {
    float overall[kPanel], best[kPanel], spread[kPanel] = {}, rare[kPanel];
    std::fill_n(overall, kPanel, -INFINITY);
    const int32_t* word = document_.of_token.data();
    const int64_t* offsets = passages_.offsets + first_;
    for (size_t i = 0; i < nearest_.size(); ++i) {
      std::fill_n(best, kPanel, -INFINITY);
      for (int64_t n = offsets[i + 1] - offsets[i]; n > 0; --n) {
        raise(best, cosines_.data() + *word++ * kPanel);
      }
      add_powers(best, shares, &close_[i * kPanel], nearest_[i]);
      add_scaled(spread, &close_[i * kPanel], 1, kPanel);
      raise(overall, best);
    }
    add_powers(overall, shares, best, anywhere);
    for (int j = 0; j < kPanel; ++j) anywhere.rare += rare[j] = shares[j] / (1 + spread[j]);
    for (size_t i = 0; i < nearest_.size(); ++i) {
      nearest_[i].rare += dot(&close_[i * kPanel], rare, kPanel);
    }
  }

  const Texts &claims_, &passages_;
  const Words& words_;
  int64_t first_ = 0, end_ = 0;
  Vocabulary document_;
  std::vector<float> direction_, vectors_, panel_, cosines_, close_;
  std::vector<Nearest> nearest_;
};

}  // namespace

void weigh(const Texts& texts, const float* idf, float* weights) {
  int32_t* counts = by_word<int32_t>(texts.vocabulary);
  for (int64_t text = 0; text < texts.count; ++text) {
    const int64_t start = texts.offsets[text], end = texts.offsets[text + 1];
    for (int64_t token = start; token < end; ++token) ++counts[texts.ids[token]];
    double squares = 0;
    for (int64_t token = start; token < end; ++token) {
      const float count = counts[texts.ids[token]];
      weights[token] = idf[texts.ids[token]] * (count == 1 ? 1 : (1 + std::log(count)) / count);
      squares += weights[token] * weights[token] * count;
    }
    const float scale = 1 / std::sqrt(squares);
    for (int64_t token = start; token < end; ++token) {
      weights[token] *= scale;
      counts[texts.ids[token]] = 0;
    }
  }
}

void cosines(const Texts& claims, const Texts& passages, const Pairs& pairs, float* out) {
  for (int64_t d = 0; d < pairs.documents; ++d) {
    for (int64_t pair = pairs.pairs[d]; pair < pairs.pairs[d + 1]; ++pair) {
      claim_cosines(claims, pairs.claim[pair], passages, pairs.passages[d], pairs.passages[d + 1],
                    out + pairs.cells[pair]);
    }
  }
}

void rank(const Texts& claims, const Texts& passages, const Pairs& pairs, const Words& words,
          const Scorer& scorer, int threads, const Ranking& out) {
  std::vector<Claim> prepared(claims.count);
  std::vector<float> vector(words.width);
  Vocabulary vocabulary;
  for (int64_t index = 0; index < claims.count; ++index) {
    Claim& claim = prepared[index];
    claim.query.resize(words.width), claim.direction.resize(words.raw_width);
    vocabulary.take(claims, index, index + 1);
    summarize(claims, index, index + 1, vocabulary, words, vector.data(), claim.direction.data());
    for (int64_t i = 0; i < words.width; ++i) {
      add_scaled(claim.query.data(), scorer.matrix + i * words.width, vector[i], words.width);
    }
  }
  std::vector<int64_t> work{0};
  for (int64_t d = 0; d < pairs.documents; ++d) {
    const int64_t tokens =
        passages.offsets[pairs.passages[d + 1]] - passages.offsets[pairs.passages[d]];
    work.push_back(work.back() + tokens * (1 + pairs.pairs[d + 1] - pairs.pairs[d]));
  }
  const std::vector<int64_t> cuts = cut_evenly(work, 1 << 14, threads);
  each_run(cuts, [&](size_t run) {
    Matcher matcher(claims, passages, words);
    for (int64_t d = cuts[run]; d < cuts[run + 1]; ++d) {
      matcher.take_document(pairs.passages[d], pairs.passages[d + 1]);
      for (int64_t pair = pairs.pairs[d]; pair < pairs.pairs[d + 1]; ++pair) {
        float* signals = out.signals + pair * kPairSignals;
        matcher.rank(pairs.claim[pair], prepared[pairs.claim[pair]], scorer.passage_weights,
                     out.scores + pairs.cells[pair], signals);
        out.unrelated[pair] = gate(scorer, signals);
      }
    }
  });
}

}  // namespace clstance::text
