// Compiles a loop once for each instruction set and chooses among them at run time.
#pragma once

#include <type_traits>

namespace clstance::cpu {

enum class InstructionSet { Portable, Avx2, Avx512 };

InstructionSet instruction_set();

// The width of a vector register, as a compile-time constant.
template <int Bytes>
using VectorBytes = std::integral_constant<int, Bytes>;

// A register of floats that may lie anywhere. GCC loses the size of such a typedef in a function.
template <int Bytes>
struct FloatVector {
  typedef float Type __attribute__((vector_size(Bytes), aligned(4), may_alias));
};

namespace detail {

// `flatten` inlines the body and all that it calls, so all of it gets the target's instructions,
// while no function that the rest of the library might share is compiled with them.
#if defined(__x86_64__)
template <typename Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2,popcnt"), gnu::flatten]]
void run_avx512(const Body& body) {
  body(VectorBytes<64>{});
}

template <typename Body>
[[gnu::target("avx2,fma,f16c,bmi2,popcnt"), gnu::flatten]] void run_avx2(const Body& body) {
  body(VectorBytes<32>{});
}
#endif

template <typename Body>
[[gnu::flatten]] void run_portable(const Body& body) {
  body(VectorBytes<16>{});
}

}  // namespace detail

// Calls body(VectorBytes<N>{}), compiled for the widest vectors that this processor has. Use it
// inside at::parallel_for, not around it, and keep torch calls and allocation out of the body.
template <typename Body>
void vectorized(const Body& body) {
#if defined(__x86_64__)
  if (instruction_set() == InstructionSet::Avx512) return detail::run_avx512(body);
  if (instruction_set() == InstructionSet::Avx2) return detail::run_avx2(body);
#endif
  detail::run_portable(body);
}

}  // namespace clstance::cpu
