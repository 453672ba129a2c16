// One head's attention over one text. Both products use 16 bits, whatever the weights use.
#pragma once

#include <limits>
#include <numbers>

#include "cpu/encoder/quantize.h"

namespace clstance::cpu::encoder {

// One head's part of a text's rows, which are `stride` floats apart.
struct Head {
  const float *queries, *keys, *values;
  int64_t stride;
  int width, query_count, key_count;
};

class Attention {
 public:
  CLSTANCE_ROW void run(const Head& head, float* out, int64_t out_stride) {
    set_keys(head);
    set_values(head);
    for (int first = 0; first < head.query_count; first += kQueries) {
      const int count = std::min(kQueries, head.query_count - first);
      const float* mixed = mix(head, first, count);
      for (int i = 0; i < count; ++i) {
        float* to = out + (first + i) * out_stride;
        for (int j = 0; j < head.width; j += 8) store(to + j, load(mixed + i * head.width + j));
      }
    }
  }

 private:
  static constexpr int kQueries = 2 * kTileRows;  // their scores stay in the first-level cache

  CLSTANCE_ROW void set_keys(const Head& head) {
    resize(keys_, head.key_count, head.width, 16);
    Word* spare = spare_.reserve(keys_.depth);
    // Scores come out in base 2, and padding gets a score that gives it no weight.
    const float factor = std::numbers::log2e_v<float> / std::sqrt(float(head.width));
    for (int key = 0; key < keys_.columns; ++key) {
      const bool real = key < head.key_count;
      if (real) set_16_bit_column(keys_, key, head.keys + key * head.stride, spare);
      keys_.scales.data()[key] = real ? keys_.scales.data()[key] * factor : 0;
      keys_.bias.data()[key] = real ? 0 : -std::numeric_limits<float>::infinity();
    }
  }

  // Here a word holds one channel of two neighbouring tokens.
  CLSTANCE_ROW void set_values(const Head& head) {
    resize(values_, head.width, keys_.columns, 16);
    for (int column = 0; column < head.width; column += 8) {
      const float* values = head.values + column;
      Floats squares = all(kTiny);
      for (int key = 0; key < head.key_count; ++key) {
        squares += load(values + key * head.stride) * load(values + key * head.stride);
      }
      const Floats scales = _mm256_sqrt_ps(squares) / kLength, factors = 1.0f / scales;
      store(values_.scales.data() + column, scales);
      Word* words = values_.words.data() + panel_place(column, values_.depth);
      for (int k = 0; k < values_.depth; ++k) {
        __m256i pair[2] = {};
        for (int i = 0; i < 2 && 2 * k + i < head.key_count; ++i) {
          pair[i] = _mm256_cvtps_epi32(load(values + (2 * k + i) * head.stride) * factors);
        }
        store(words + k * kPanel,
              _mm256_blend_epi16(pair[0], _mm256_slli_epi32(pair[1], 16), 0xaa));
      }
    }
  }

  CLSTANCE_ROW const float* mix(const Head& head, int first, int count) {
    const int width = keys_.columns, stride = width + kPanel;
    float* scores = scores_.reserve(kQueries * stride);
    float* mixed = mixed_.reserve(kQueries * head.width);
    resize(rows_, count, head.width, 16);
    for (int i = 0; i < count; ++i) {
      set_row(rows_, i, head.queries + (first + i) * head.stride, 16, nullptr);
    }
    multiply(rows_, keys_, scores, stride);

    Moments moments[kQueries];
    for (int i = 0; i < count; ++i) moments[i] = exponentiate(scores + i * stride, width);
    resize(rows_, count, width, 16);
    for (int i = 0; i < count; ++i) {
      const float scale = scale_for_length(moments[i].squares);
      round_to_16_bits(scores + i * stride, width, scale, rows_.words.data() + i * rows_.depth);
      rows_.scales.data()[i] = scale / moments[i].sum;
    }
    multiply(rows_, values_, mixed, head.width);
    return mixed;
  }

  Matrix keys_, values_;
  Rows rows_;
  Buffer<Word> spare_;
  Buffer<float> scores_, mixed_;
};

}  // namespace clstance::cpu::encoder
