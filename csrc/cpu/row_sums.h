// Dot products and weighted sums of rows of any width, for use inside `vectorized`.
#pragma once

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <cstdint>

#include "dispatch.h"

namespace clstance::cpu {

// Stream replaces too, but past the caches, so that memory is not read only to be overwritten. It
// needs rows on 16-byte boundaries, and finish_streams() before another thread reads them.
enum class Write { Replace, Add, Stream };

inline void finish_streams() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// With memcpy in its place, GCC moves wide vectors through the stack in halves.
template <typename Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Vector vector;
};

template <typename Vector>
Vector load(const void* from) {
  return static_cast<const Unaligned<Vector>*>(from)->vector;
}

template <typename Vector>
void store(void* to, const Vector& vector, [[maybe_unused]] Write write) {
#if defined(__x86_64__)
  if (sizeof vector >= 16 && write == Write::Stream) {
    for (size_t part = 0; part < sizeof vector / 16; ++part) {
      const auto* from = reinterpret_cast<const char*>(&vector) + 16 * part;
      _mm_stream_si128(static_cast<__m128i*>(to) + part, load<__m128i>(from));
    }
    return;
  }
#endif
  static_cast<Unaligned<Vector>*>(to)->vector = vector;
}

template <int Bytes, typename T>
T dot(VectorBytes<Bytes>, const T* left, const T* right, int64_t width) {
  typedef T Vector __attribute__((vector_size(Bytes)));
  constexpr int kLanes = Bytes / sizeof(T);
  const auto add_to = [&](Vector& sum, int64_t at) {
    sum += load<Vector>(left + at) * load<Vector>(right + at);
  };
  Vector sums[4] = {};  // several, so that no addition waits for the one before
  int64_t i = 0;
  for (; i + 4 * kLanes <= width; i += 4 * kLanes) {
    for (int k = 0; k < 4; ++k) add_to(sums[k], i + k * kLanes);
  }
  for (; i + kLanes <= width; i += kLanes) add_to(sums[0], i);
  const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  T total = 0;
  for (int lane = 0; lane < kLanes / 2; ++lane) total += sum[lane] + sum[lane + kLanes / 2];
  for (; i < width; ++i) total += left[i] * right[i];
  return total;
}

// out = Σ weight(j) × row(j) over j < count. The sums stay in registers.
template <int Bytes, typename T>
void combine(VectorBytes<Bytes>, T* out, int64_t width, Write write, int64_t count,
             const auto& weight, const auto& row) {
  int64_t i = 0;
  const auto runs_of = [&]<typename Vector, int Vectors>() {
    constexpr int kLanes = sizeof(Vector) / sizeof(T);
    for (; i + Vectors * kLanes <= width; i += Vectors * kLanes) {
      Vector sums[Vectors] = {};
      if (write == Write::Add) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[v] = load<Vector>(out + i + v * kLanes);
      }
      for (int64_t j = 0; j < count; ++j) {
        const T factor = weight(j), *from = row(j) + i;
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[v] += factor * load<Vector>(from + v * kLanes);
      }
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) store(out + i + v * kLanes, sums[v], write);
    }
  };
  typedef T Wide __attribute__((vector_size(Bytes)));
  typedef T Narrow __attribute__((vector_size(16)));
  runs_of.template operator()<Wide, 4>();
  runs_of.template operator()<Narrow, 1>();
  runs_of.template operator()<T, 1>();
}

}  // namespace clstance::cpu
