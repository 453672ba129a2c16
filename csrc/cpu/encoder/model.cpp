// Threads meet twice in a layer: after attention, which they share out by text and head, and after
// everything else, which they share out by slices of tokens that stay in one core's cache.
#if defined(__x86_64__)
#include "cpu/encoder/model.h"

#include <omp.h>

#include <exception>

#include "cpu/encoder/attention.h"

namespace clstance::cpu::encoder {
namespace {

constexpr int kSliceTokens = 8 * kTileRows;
constexpr int kChunkTokensPerThread = 768;  // bounds the working memory
constexpr int kSkew = 16;  // added to strides, so that a tile's rows fall in different cache sets

// Calls body(task, thread) for each task, in whichever thread is free.
template <typename Body>
void share_out(int64_t tasks, int threads, const Body& body) {
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t task = 0; task < tasks; ++task) {
    try {
      body(task, omp_get_thread_num());
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls body(first, count, thread) on slices of whole tiles, as evenly as the threads allow.
template <typename Body>
void share_tokens(int64_t tokens, int threads, const Body& body) {
  const int64_t tiles = ceil_div(tokens, kTileRows);
  const int64_t slices = std::min(tiles, round_up(ceil_div(tokens, kSliceTokens), threads));
  share_out(slices, threads, [&](int64_t slice, int thread) {
    const int64_t first = tiles * slice / slices * kTileRows;
    const int64_t end = std::min(tokens, tiles * (slice + 1) / slices * kTileRows);
    body(first, static_cast<int>(end - first), thread);
  });
}

struct Norm {
  Norm() = default;
  Norm(Affine affine, int width)
      : gain(affine.weight, affine.weight + width), bias(affine.bias, affine.bias + width) {}
  std::vector<float> gain, bias;
};

void pool(const Batch& batch, const float* hidden, int width, float* out) {
  for (int64_t text = 0; text < batch.texts; ++text, out += width) {
    const int64_t count = batch.first_only ? 1 : batch.offsets[text + 1] - batch.offsets[text];
    std::fill_n(out, width, 0.0f);
    for (int64_t token = 0; token < count; ++token, hidden += width) {
      for (int i = 0; i < width; ++i) out[i] += hidden[i];
    }
    for (int i = 0; i < width; ++i) out[i] /= count;
  }
}

}  // namespace

struct Model::Layer {
  Matrix qkv, attention_out, expand, contract;
  Norm attention_norm, output_norm;
};

struct Model::Worker {
  Attention attention;
  Rows rows;
  Buffer<float> result, spare;

  // `prepare` sees each row just before it is rounded, while it is in the nearest cache.
  template <typename Prepare>
  void take(float* from, int64_t stride, int count, int width, int bits, const Prepare& prepare) {
    resize(rows, count, width, bits);
    spare.reserve(width);
    for (int i = 0; i < count; ++i) {
      prepare(from + i * stride);
      set_row(rows, i, from + i * stride, bits, spare.data());
    }
  }

  void take(float* from, int count, int width, int bits) {
    take(from, width, count, width, bits, [](float*) {});
  }

  // The result's rows are matrix.columns + kSkew apart.
  float* times(const Matrix& matrix) {
    const int64_t stride = matrix.columns + kSkew;
    multiply(rows, matrix, result.reserve(kSliceTokens * stride), stride);
    return result.data();
  }
};

Model::Model(const Shape& shape, const Embeddings& embeddings,
             const std::vector<LayerWeights>& layers, int threads)
    : shape_(shape), embeddings_(embeddings), layers_(layers.size()) {
  const int width = shape.width, inner = shape.inner_width;
  const auto packed = [&](Affine linear, int outputs, int inputs) {
    return pack(linear.weight, linear.bias, outputs, inputs, shape.bits);
  };
  share_out(layers.size(), threads, [&](int64_t i, int) {
    const LayerWeights& from = layers[i];
    layers_[i] = {packed(from.qkv, 3 * width, width), packed(from.attention_out, width, width),
                  packed(from.expand, inner, width),  packed(from.contract, width, inner),
                  Norm(from.attention_norm, width),   Norm(from.output_norm, width)};
  });
}

Model::~Model() = default;

void Model::encode(const Batch& batch, int threads, float* out) {
  const std::lock_guard lock(turn_);
  if (workers_.size() < size_t(threads)) workers_.resize(threads);
  const int64_t total = batch.offsets[batch.texts];
  const int64_t budget = ceil_div(total, ceil_div(total + 1, kChunkTokensPerThread * threads));
  std::vector<int64_t> offsets;
  for (int64_t first = 0, end = 0; first < batch.texts; first = end) {
    const int64_t start = batch.offsets[first];
    offsets = {0};
    while (end < batch.texts && offsets.back() < budget) {
      offsets.push_back(batch.offsets[++end] - start);
    }
    const Batch chunk{batch.ids + start, batch.segment_ids + start, offsets.data(), end - first,
                      batch.first_only};
    encode_chunk(chunk, threads, out + first * shape_.width);
  }
}

void Model::encode_chunk(const Batch& batch, int threads, float* out) {
  const int width = shape_.width, heads = shape_.heads;
  int64_t tokens = batch.offsets[batch.texts];
  float* hidden = hidden_.reserve(tokens * width);
  mixed_.reserve(tokens * width);
  qkv_.reserve(round_up(tokens, kTileRows) * (3 * width + kSkew));

  share_tokens(tokens, threads, [&](int64_t first, int count, int thread) {
    embed(batch, first, count);
    project(layers_.front(), first, count, workers_[thread]);
  });
  for (const Layer& layer : layers_) {
    const bool last = &layer == &layers_.back(), first_only = last && batch.first_only;
    share_out(batch.texts * heads, threads, [&](int64_t task, int thread) {
      attend(batch, task / heads, task % heads, first_only, workers_[thread]);
    });
    if (first_only) {
      tokens = batch.texts;
      for (int64_t text = 1; text < batch.texts; ++text) {
        std::copy_n(hidden + batch.offsets[text] * width, width, hidden + text * width);
      }
    }
    share_tokens(tokens, threads, [&](int64_t first, int count, int thread) {
      feed_forward(layer, first, count, workers_[thread]);
      if (!last) project(*(&layer + 1), first, count, workers_[thread]);
    });
  }
  pool(batch, hidden, width, out);
}

void Model::embed(const Batch& batch, int64_t first, int count) {
  const int64_t width = shape_.width;
  const int64_t* start = std::upper_bound(batch.offsets, batch.offsets + batch.texts, first) - 1;
  for (int64_t token = first; token < first + count; ++token) {
    if (token == start[1]) ++start;
    float* row = hidden_.data() + token * width;
    const float* position = embeddings_.positions + (token - *start) * width;
    const float* segment = embeddings_.segments + batch.segment_ids[token] * width;
    for (int i = 0; i < width; ++i) row[i] = position[i] + segment[i];
    add_and_normalize(row, embeddings_.words + batch.ids[token] * width, embeddings_.norm.weight,
                      embeddings_.norm.bias, width, shape_.epsilon);
  }
}

void Model::project(const Layer& layer, int64_t first, int count, Worker& worker) {
  const int64_t width = shape_.width, stride = 3 * width + kSkew;
  worker.take(hidden_.data() + first * width, count, width, shape_.bits);
  multiply(worker.rows, layer.qkv, qkv_.data() + first * stride, stride);
}

void Model::attend(const Batch& batch, int64_t text, int head, bool first_only, Worker& worker) {
  const int width = shape_.width, head_width = width / shape_.heads;
  const int64_t start = batch.offsets[text], stride = 3 * width + kSkew;
  const int length = batch.offsets[text + 1] - start;
  const float* qkv = qkv_.data() + start * stride + head * head_width;
  worker.attention.run(
      {qkv, qkv + width, qkv + 2 * width, stride, head_width, first_only ? 1 : length, length},
      mixed_.data() + (first_only ? text : start) * width + head * head_width, width);
}

void Model::feed_forward(const Layer& layer, int64_t first, int count, Worker& worker) {
  const int width = shape_.width, inner = shape_.inner_width, bits = shape_.bits;
  float* hidden = hidden_.data() + first * width;
  const auto add = [&](const float* update, const Norm& norm) {
    for (int i = 0; i < count; ++i) {
      add_and_normalize(hidden + i * width, update + i * (width + kSkew), norm.gain.data(),
                        norm.bias.data(), width, shape_.epsilon);
    }
  };
  worker.take(mixed_.data() + first * width, count, width, bits);
  add(worker.times(layer.attention_out), layer.attention_norm);
  worker.take(hidden, count, width, bits);
  worker.take(worker.times(layer.expand), inner + kSkew, count, inner, bits,
              [&](float* row) { gelu(row, inner, worker.spare.data()); });
  add(worker.times(layer.contract), layer.output_norm);
}

}  // namespace clstance::cpu::encoder
#endif
