// NumPy arrays as the Python module's functions take and return them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings.h"

namespace clstance {

namespace py = pybind11;

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Raises ValueError, so that a slip in the Python package cannot corrupt memory.
inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

template <typename T>
Array<T> array_of(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

}  // namespace clstance
