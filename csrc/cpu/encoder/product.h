// Integer matrix products with float results, which are the whole cost of an encoder.
//
// A processor multiplies 16-bit integers twice as fast as floats, and 8-bit ones faster again.
// Each row of each operand has its own scale, chosen so that no sum can overflow (quantize.h), so
// a result is exact in its integers and does not depend on the other rows of the batch.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace clstance::cpu::encoder {

// Two 16-bit or four 8-bit numbers: what one multiply instruction takes from each operand.
using Word = int32_t;

constexpr int kTileRows = 6;    // rows that one pass over a panel serves
constexpr int kPanel = 16;      // output columns whose words lie side by side
constexpr int kBlockWords = 8;  // the depth is a multiple of this

// Zeroed memory on cache-line boundaries, which keeps its size unless it has to grow.
template <typename T>
class Buffer {
 public:
  T* reserve(int64_t count) {
    if (count > size_) {
      values_.reset(new (kAlignment) T[count]());
      size_ = count;
    }
    return data();
  }
  T* data() const { return values_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* values) const { ::operator delete[](values, kAlignment); }
  };
  std::unique_ptr<T[], Free> values_;
  int64_t size_ = 0;
};

// The left operand, [rows][depth] words. 8-bit numbers are stored plus 128, as the instructions
// want one operand unsigned.
struct Rows {
  int count = 0, depth = 0;
  Buffer<Word> words;
  Buffer<float> scales;
};

// The right operand, [columns / kPanel][depth][kPanel] words.
struct Matrix {
  int bits = 16, columns = 0, depth = 0;
  Buffer<Word> words;
  Buffer<float> scales, bias;
  // With 8 bits, sums start from these, which cancel the 128s: one for each column, and a pair of
  // 16-bit ones for each column and block of words.
  Buffer<Word> starts, block_starts;
};

// The instructions that products use here: "AVX-512 VNNI", "AVX-VNNI" or "AVX2".
const char* product_instructions();

// out[i][j] = rows[i] · matrix[j] + bias[j]. `out` has room for a whole number of tiles of rows.
void multiply(const Rows& rows, const Matrix& matrix, float* out, int64_t stride);

}  // namespace clstance::cpu::encoder
