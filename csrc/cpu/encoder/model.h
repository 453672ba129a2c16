// A BERT encoder's whole forward pass in integer products, for x86 processors with AVX2.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cpu/encoder/product.h"

namespace clstance::cpu::encoder {

struct Shape {
  int width, inner_width, heads, bits;
  float epsilon;
};

// A weight and its bias, of a linear map or a LayerNorm.
struct Affine {
  const float *weight, *bias;
};

struct LayerWeights {
  Affine qkv, attention_out, attention_norm, expand, contract, output_norm;
};

// Token t starts as LayerNorm(words[ids[t]] + positions[its place] + segments[segment_ids[t]]).
struct Embeddings {
  const float *words, *positions, *segments;
  Affine norm;
};

// Text i has the tokens from offsets[i] up to offsets[i + 1].
struct Batch {
  const int32_t *ids, *segment_ids;
  const int64_t* offsets;
  int64_t texts;
  bool first_only;  // pool by taking the first token, not the mean
};

class Model {
 public:
  // Keeps its own copy of the layers; the embeddings must outlive it.
  Model(const Shape& shape, const Embeddings& embeddings, const std::vector<LayerWeights>& layers,
        int threads);
  ~Model();

  // `out` is [texts][width]. A text's vector does not depend on the batch or the thread count.
  void encode(const Batch& batch, int threads, float* out);

 private:
  struct Layer;
  struct Worker;

  void encode_chunk(const Batch& batch, int threads, float* out);
  void embed(const Batch& batch, int64_t first, int count);
  void attend(const Batch& batch, int64_t text, int head, bool first_only, Worker& worker);
  void project(const Layer& layer, int64_t first, int count, Worker& worker);
  void feed_forward(const Layer& layer, int64_t first, int count, Worker& worker);

  Shape shape_;
  Embeddings embeddings_;
  std::vector<Layer> layers_;
  // Working memory is kept between calls, which therefore take turns.
  std::mutex turn_;
  std::vector<Worker> workers_;
  Buffer<float> hidden_, qkv_, mixed_;
};

}  // namespace clstance::cpu::encoder
