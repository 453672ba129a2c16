// One tile of a product for each family of instructions. The multiplies are inline assembly
// because a tile fills every register, and compilers otherwise reorder the sums and spill them.
#if defined(__x86_64__)
#include "cpu/encoder/product.h"

#include <cpuid.h>
#include <immintrin.h>

#include "cpu/dispatch.h"

#define CLSTANCE_AVX2 gnu::target("avx2,fma")
#define CLSTANCE_AVX512 gnu::target("avx512f,avx2,fma")
#define CLSTANCE_UNROLL _Pragma("GCC unroll 8")

namespace clstance::cpu::encoder {
namespace {

// The assemblers that come with older compilers do not know AVX-VNNI.
#if __GNUC__ >= 11 || __clang_major__ >= 12
constexpr bool kWithAvxVnni = true;
#else
constexpr bool kWithAvxVnni = false;
#endif

enum class Instructions { Avx2, AvxVnni, Avx512Vnni };

Instructions find_instructions() {
  unsigned eax = 0, ebx, ecx = 0, edx;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  if (instruction_set() == InstructionSet::Avx512 && (ecx >> 11 & 1)) {
    return Instructions::Avx512Vnni;
  }
  const bool has_leaf = eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return kWithAvxVnni && has_leaf && (eax >> 4 & 1) ? Instructions::AvxVnni : Instructions::Avx2;
}

Instructions instructions() {
  static const Instructions found = find_instructions();
  return found;
}

struct Tile {
  const Word* rows;
  const float* row_scales;
  const Matrix& matrix;
  int64_t column;
  float* out;
  int64_t stride;
  // This tile's share of the next panels. Weights outgrow every cache, so they are fetched a panel
  // ahead, a line for each block.
  const Word* ahead;

  const Word* panel() const { return matrix.words.data() + column * matrix.depth; }
};

[[CLSTANCE_AVX2]] inline __m256i load(const Word* words) {
  return _mm256_load_si256(reinterpret_cast<const __m256i*>(words));
}

using Sums = __m256i[kTileRows][2];

[[CLSTANCE_AVX2, gnu::always_inline]] inline void store(const Sums& sums, const Tile& tile) {
  float* const out = tile.out;
  const float* const row_scales = tile.row_scales;
  const float* const scales = tile.matrix.scales.data() + tile.column;
  const float* const bias = tile.matrix.bias.data() + tile.column;
  const int64_t stride = tile.stride;
  CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
    CLSTANCE_UNROLL for (int half = 0; half < 2; ++half) {
      const __m256 sum = _mm256_cvtepi32_ps(sums[row][half]) * _mm256_load_ps(scales + 8 * half);
      _mm256_storeu_ps(out + row * stride + 8 * half,
                       sum * row_scales[row] + _mm256_load_ps(bias + 8 * half));
    }
  }
}

#define CLSTANCE_STEP(instructions)                                                      \
  asm("vpbroadcastd %[word], %[a]\n" instructions                                        \
      : [left] "+x"(sums[row][0]), [right] "+x"(sums[row][1]), [a] "=&x"(a), [b] "=&x"(b) \
      : [word] "m"(row_starts[row][k]), [low] "x"(low), [high] "x"(high))

// Adds the products of one block of words.
template <int Bits, bool Vnni>
[[CLSTANCE_AVX2, gnu::always_inline]] inline void add_block(Sums& sums, const Word* rows,
                                                            int64_t depth, const Word* panel) {
  const Word* row_starts[kTileRows];
  CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
    row_starts[row] = rows + row * depth;
    // Hides the sum, or GCC precomputes all 48 addresses and reloads them from the stack.
    asm("" : "+r"(row_starts[row]));
  }
  CLSTANCE_UNROLL for (int k = 0; k < kBlockWords; ++k) {
    const __m256i low = load(panel + k * kPanel), high = load(panel + k * kPanel + 8);
    CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      __m256i a, b;
      if constexpr (Vnni && Bits == 16) {
        CLSTANCE_STEP("%{vex%} vpdpwssd %[low], %[a], %[left]\n"
                      "%{vex%} vpdpwssd %[high], %[a], %[right]");
      } else if constexpr (Vnni) {
        CLSTANCE_STEP("%{vex%} vpdpbusd %[low], %[a], %[left]\n"
                      "%{vex%} vpdpbusd %[high], %[a], %[right]");
      } else if constexpr (Bits == 16) {
        CLSTANCE_STEP("vpmaddwd %[low], %[a], %[b]\n vpmaddwd %[high], %[a], %[a]\n"
                      "vpaddd %[b], %[left], %[left]\n vpaddd %[a], %[right], %[right]");
      } else {
        CLSTANCE_STEP("vpmaddubsw %[low], %[a], %[b]\n vpmaddubsw %[high], %[a], %[a]\n"
                      "vpaddw %[b], %[left], %[left]\n vpaddw %[a], %[right], %[right]");
      }
    }
  }
}

[[CLSTANCE_AVX2, gnu::always_inline]] inline void start(Sums& sums, const Word* starts) {
  CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
    sums[row][0] = starts ? load(starts) : __m256i{};
    sums[row][1] = starts ? load(starts + 8) : __m256i{};
  }
}

template <int Bits, bool Vnni>
[[CLSTANCE_AVX2]] void tile_256(const Tile& tile) {
  const int64_t depth = tile.matrix.depth;
  const Word *panel = tile.panel(), *rows = tile.rows, *ahead = tile.ahead;
  Sums sums;
  start(sums, Bits == 8 ? tile.matrix.starts.data() + tile.column : nullptr);
  for (const Word* end = rows + depth; rows < end; rows += kBlockWords) {
    __builtin_prefetch(ahead, 0, 2);
    add_block<Bits, Vnni>(sums, rows, depth, panel);
    panel += kBlockWords * kPanel;
    ahead += kPanel;
  }
  store(sums, tile);
}

// Without VNNI, widening each 8-bit product to 32 bits costs as much as making it. So a block is
// summed in 16 bits, where it may wrap on the way but ends in range, and is widened once.
[[CLSTANCE_AVX2]] void tile_256_narrow_sums(const Tile& tile) {
  alignas(32) static const Word ones[8] = {0x10001, 0x10001, 0x10001, 0x10001,
                                           0x10001, 0x10001, 0x10001, 0x10001};
  const int64_t depth = tile.matrix.depth;
  const Word *panel = tile.panel(), *rows = tile.rows, *ahead = tile.ahead;
  const Word* starts = tile.matrix.block_starts.data() + tile.column * depth / kBlockWords;
  Sums totals;
  start(totals, nullptr);
  for (const Word* end = rows + depth; rows < end; rows += kBlockWords) {
    Sums sums;
    __builtin_prefetch(ahead, 0, 2);
    if (!starts) __builtin_unreachable();
    start(sums, starts);
    add_block<8, false>(sums, rows, depth, panel);
    CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      CLSTANCE_UNROLL for (int half = 0; half < 2; ++half) {
        asm("vpmaddwd %[ones], %[sum], %[sum]\n vpaddd %[total], %[sum], %[sum]\n"
            "vmovdqa %[sum], %[total]"
            : [sum] "+x"(sums[row][half]), [total] "+m"(totals[row][half])
            : [ones] "m"(ones));
      }
    }
    panel += kBlockWords * kPanel;
    starts += kPanel;
    ahead += kPanel;
  }
  store(totals, tile);
}

template <int Bits, int Panels>
[[CLSTANCE_AVX512]] void tile_512(const Tile& tile) {
  const Matrix& matrix = tile.matrix;
  const int64_t depth = matrix.depth;
  const Word *panel = tile.panel(), *rows = tile.rows, *ahead = tile.ahead;
  __m512i sums[kTileRows][Panels];
  CLSTANCE_UNROLL for (int p = 0; p < Panels; ++p) {
    const __m512i first =
        Bits == 8 ? _mm512_load_si512(matrix.starts.data() + tile.column + p * kPanel) : __m512i{};
    CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) sums[row][p] = first;
  }
  for (int64_t k = 0; k < depth; ++k) {
    __builtin_prefetch(ahead + k * (Panels * kPanel / kBlockWords), 0, 2);
    __m512i words[Panels];
    CLSTANCE_UNROLL for (int p = 0; p < Panels; ++p) {
      words[p] = _mm512_load_si512(panel + (p * depth + k) * kPanel);
    }
    CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      const __m512i word = _mm512_set1_epi32(rows[row * depth + k]);
      CLSTANCE_UNROLL for (int p = 0; p < Panels; ++p) {
        if constexpr (Bits == 16) {
          asm("vpdpwssd %2, %1, %0" : "+v"(sums[row][p]) : "v"(word), "v"(words[p]));
        } else {
          asm("vpdpbusd %2, %1, %0" : "+v"(sums[row][p]) : "v"(word), "v"(words[p]));
        }
      }
    }
  }
  float* const out = tile.out;
  const int64_t stride = tile.stride;
  CLSTANCE_UNROLL for (int p = 0; p < Panels; ++p) {
    const __m512 scales = _mm512_load_ps(matrix.scales.data() + tile.column + p * kPanel);
    const __m512 bias = _mm512_load_ps(matrix.bias.data() + tile.column + p * kPanel);
    CLSTANCE_UNROLL for (int row = 0; row < kTileRows; ++row) {
      const __m512 sum = _mm512_cvtepi32_ps(sums[row][p]) * scales;
      _mm512_storeu_ps(out + row * stride + p * kPanel, sum * tile.row_scales[row] + bias);
    }
  }
}

// Runs `Kernel` on every tile, Columns at a time, from `column` for as long as that many are left.
template <void (*Kernel)(const Tile&), int Columns>
[[CLSTANCE_AVX2]] int sweep(const Rows& rows, const Matrix& matrix, int column, float* out,
                            int64_t stride) {
  const int64_t depth = matrix.depth;
  for (; column + Columns <= matrix.columns; column += Columns) {
    const int next = column + Columns < matrix.columns ? column + Columns : column;
    for (int row = 0; row < rows.count; row += kTileRows) {
      const int64_t share = row / kTileRows % kBlockWords;
      Kernel({rows.words.data() + row * depth, rows.scales.data() + row, matrix, column,
              out + row * stride + column, stride,
              matrix.words.data() + next * depth + share * Columns * (depth / kBlockWords)});
    }
  }
  return column;
}

template <int Bits>
void multiply_with(const Rows& rows, const Matrix& matrix, float* out, int64_t stride) {
  if (instructions() == Instructions::Avx512Vnni) {
    int column = sweep<tile_512<Bits, 4>, 4 * kPanel>(rows, matrix, 0, out, stride);
    column = sweep<tile_512<Bits, 2>, 2 * kPanel>(rows, matrix, column, out, stride);
    sweep<tile_512<Bits, 1>, kPanel>(rows, matrix, column, out, stride);
  } else if (instructions() == Instructions::AvxVnni) {
    sweep<tile_256<Bits, kWithAvxVnni>, kPanel>(rows, matrix, 0, out, stride);
  } else if constexpr (Bits == 8) {
    sweep<tile_256_narrow_sums, kPanel>(rows, matrix, 0, out, stride);
  } else {
    sweep<tile_256<16, false>, kPanel>(rows, matrix, 0, out, stride);
  }
}

}  // namespace

const char* product_instructions() {
  constexpr const char* names[] = {"AVX2", "AVX-VNNI", "AVX-512 VNNI"};
  return names[static_cast<int>(instructions())];
}

void multiply(const Rows& rows, const Matrix& matrix, float* out, int64_t stride) {
  (matrix.bits == 8 ? multiply_with<8> : multiply_with<16>)(rows, matrix, out, stride);
}

}  // namespace clstance::cpu::encoder
#endif
