// The element types, named without torch so that .cu files can be told which one they are given.
#pragma once

#include <cstdint>
#include <type_traits>

namespace clstance {

enum class Scalar { Float64, Float32, BFloat16, Float16 };

// The type in which sums of T are kept.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

}  // namespace clstance
