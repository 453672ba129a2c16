// Lets any file add what is not an operator to the Python module:
//
//   const Binding binding([](pybind11::module_& module) { module.def("name", &function); });
#pragma once

#include <pybind11/pybind11.h>

namespace clstance {

struct Binding {
  explicit Binding(void (*define)(pybind11::module_&));
};

}  // namespace clstance
