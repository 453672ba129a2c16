// From floats to the operands of a product, with scales under which no sum can overflow.
//
// 16 bits: each row is scaled to length 32,767. By Cauchy-Schwarz a dot product then stays near
// 2^30, and rounding costs about a tenth of what bfloat16 does.
// 8 bits: rows are first rotated, which leaves dot products alone and spreads the few huge channels
// that transformers have over all the others. The same bound then holds each group of 16 products
// within 16 bits.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/encoder/rows.h"
#include "scalar.h"

namespace clstance::cpu::encoder {

constexpr float kLength = 32767;
constexpr float kTiny = 1e-30f;  // keeps the scale of a zero row finite
constexpr int kRotation = 128;
// Rounding lengthens a group of 16 by at most 2, and 190 × 172 < 2^15.
constexpr float kRowGroupLength = 188, kWeightGroupLength = 170;

inline float scale_for_length(float squares) { return std::sqrt(squares + kTiny) / kLength; }

CLSTANCE_ROW __m256i rounded(const float* values, float factor) {
  return _mm256_cvtps_epi32(load(values) * factor);
}

CLSTANCE_ROW void store(Word* to, __m256i words) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), words);
}

CLSTANCE_ROW void round_to_16_bits(const float* row, int width, float scale, Word* words) {
  const float factor = 1 / scale;
  for (int i = 0; i < width; i += 16) {
    const __m256i packed =
        _mm256_packs_epi32(rounded(row + i, factor), rounded(row + i + 8, factor));
    store(words + i / 2, _mm256_permute4x64_epi64(packed, 0b11'01'10'00));
  }
}

CLSTANCE_ROW void round_to_8_bits(const float* row, int width, float scale, char offset,
                                  Word* words) {
  const float factor = 1 / scale;
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (int i = 0; i < width; i += 32) {
    const __m256i packed = _mm256_packs_epi16(
        _mm256_packs_epi32(rounded(row + i, factor), rounded(row + i + 8, factor)),
        _mm256_packs_epi32(rounded(row + i + 16, factor), rounded(row + i + 24, factor)));
    store(words + i / 4, _mm256_permutevar8x32_epi32(packed, order) ^ _mm256_set1_epi8(offset));
  }
}

// A Walsh-Hadamard transform of each kRotation values. It multiplies dot products by kRotation.
CLSTANCE_ROW void rotate(const float* row, int width, float* out) {
  constexpr int kVectors = kRotation / 8;
  const Floats odd{1, -1, 1, -1, 1, -1, 1, -1}, pairs{1, 1, -1, -1, 1, 1, -1, -1};
  const Floats halves{1, 1, 1, 1, -1, -1, -1, -1};
  for (int block = 0; block < width; block += kRotation) {
    Floats v[kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      v[i] = load(row + block + 8 * i);
      v[i] = v[i] * odd + _mm256_permute_ps(v[i], 0b10'11'00'01);
      v[i] = v[i] * pairs + _mm256_permute_ps(v[i], 0b01'00'11'10);
      v[i] = v[i] * halves + _mm256_permute2f128_ps(v[i], v[i], 1);
    }
#pragma GCC unroll 4
    for (int step = 1; step < kVectors; step *= 2) {
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) {
        if (i & step) continue;
        const Floats sum = v[i] + v[i | step];
        v[i | step] = v[i] - v[i | step];
        v[i] = sum;
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) store(out + block + 8 * i, v[i]);
  }
}

// A group is the first, or the last, two bytes of each word of a block.
CLSTANCE_ROW float scale_for_8_bits(const float* row, int width, float group_length) {
  Floats largest{}, longest{}, total{};
  for (int i = 0; i < width; i += 32) {
    const Floats a = load(row + i), b = load(row + i + 8), c = load(row + i + 16),
                 d = load(row + i + 24);
    largest = at_least(
        largest, at_least(at_least(absolute(a), absolute(b)), at_least(absolute(c), absolute(d))));
    Floats squares = a * a + b * b + c * c + d * d;
    total += squares;
    squares += _mm256_permute_ps(squares, 0b10'11'00'01);
    longest = at_least(longest, squares + _mm256_permute2f128_ps(squares, squares, 1));
  }
  const float nan_or_zero = 0 * lane_sum(total);
  return nan_or_zero +
         std::max(lane_max(largest) / 127, std::sqrt(lane_max(longest) + kTiny) / group_length);
}

inline void resize(Rows& rows, int count, int width, int bits) {
  rows.count = count;
  rows.depth = width * bits / 32;
  rows.words.reserve(round_up(count, kTileRows) * rows.depth);
  rows.scales.reserve(round_up(count, kTileRows));
}

inline void resize(Matrix& matrix, int columns, int width, int bits) {
  matrix.bits = bits;
  matrix.columns = round_up(columns, kPanel);
  matrix.depth = width * bits / 32;
  matrix.words.reserve(int64_t{matrix.columns} * matrix.depth);
  matrix.scales.reserve(matrix.columns);
  matrix.bias.reserve(matrix.columns);
}

// `spare` has room for one row.
CLSTANCE_ROW void set_row(Rows& rows, int index, const float* row, int bits, float* spare) {
  const int width = rows.depth * 32 / bits;
  Word* words = rows.words.data() + int64_t{index} * rows.depth;
  float& scale = rows.scales.data()[index];
  if (bits == 16) {
    scale = scale_for_length(sum_of_squares(row, width));
    return round_to_16_bits(row, width, scale, words);
  }
  rotate(row, width, spare);
  scale = scale_for_8_bits(spare, width, kRowGroupLength);
  round_to_8_bits(spare, width, scale, '\x80', words);
}

// Where a column's first word goes among panels that hold `depth` words of each column.
inline int64_t panel_place(int column, int64_t depth) {
  return column / kPanel * depth * kPanel + column % kPanel;
}

inline void place_column(Matrix& matrix, int column, const Word* words) {
  const int depth = matrix.depth;
  Word* to = matrix.words.data() + panel_place(column, depth);
  for (int k = 0; k < depth; ++k) to[k * kPanel] = words[k];
}

inline void set_starts(Matrix& matrix, int column, const Word* words) {
  const int blocks = matrix.depth / kBlockWords;
  const auto* bytes = reinterpret_cast<const signed char*>(words);
  Word* block_starts = matrix.block_starts.data() + panel_place(column, blocks);
  for (int block = 0; block < blocks; ++block) {
    int groups[2] = {};
    for (int i = 0; i < 4 * kBlockWords; ++i) groups[i / 2 % 2] -= 128 * *bytes++;
    block_starts[block * kPanel] = (groups[0] & 0xffff) | groups[1] << 16;
    matrix.starts.data()[column] += groups[0] + groups[1];
  }
}

// `spare` has room for the column's words.
CLSTANCE_ROW void set_16_bit_column(Matrix& matrix, int column, const float* values, Word* spare) {
  const int width = 2 * matrix.depth;
  const float scale = scale_for_length(sum_of_squares(values, width));
  round_to_16_bits(values, width, scale, spare);
  place_column(matrix, column, spare);
  matrix.scales.data()[column] = scale;
}

CLSTANCE_ROW void set_8_bit_column(Matrix& matrix, int column, const float* values, Word* spare) {
  const int width = 4 * matrix.depth;
  std::vector<float> rotated(width);
  rotate(values, width, rotated.data());
  float scale = scale_for_8_bits(rotated.data(), width, kWeightGroupLength);
  // vpmaddubsw saturates, so two neighbours times 255 must fit in 16 bits.
  for (int i = 0; i < width; i += 2) {
    scale = std::max(scale, std::abs(rotated[i] + rotated[i + 1]) * (1.0f / 127));
  }
  round_to_8_bits(rotated.data(), width, scale, 0, spare);
  place_column(matrix, column, spare);
  set_starts(matrix, column, spare);
  matrix.scales.data()[column] = scale / kRotation;
}

// `weight` is [columns][width], as in nn.Linear.
CLSTANCE_ROW Matrix pack(const float* weight, const float* bias, int columns, int width, int bits) {
  Matrix matrix;
  resize(matrix, columns, width, bits);
  if (bits == 8) {
    matrix.starts.reserve(matrix.columns);
    matrix.block_starts.reserve(int64_t{matrix.columns} * matrix.depth / kBlockWords);
  }
  std::copy_n(bias, columns, matrix.bias.data());
  std::vector<Word> spare(matrix.depth);
  for (int column = 0; column < columns; ++column) {
    const auto set = bits == 8 ? set_8_bit_column : set_16_bit_column;
    set(matrix, column, weight + int64_t{column} * width, spare.data());
  }
  return matrix;
}

}  // namespace clstance::cpu::encoder
