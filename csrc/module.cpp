// The Python module. Operators register themselves with torch when this library is loaded.
#include <string>
#include <vector>

#include "bindings.h"
#include "cpu/dispatch.h"

// ATen/Version.h declares this too, but brings in most of ATen's headers.
namespace at {
std::string get_cpu_capability();
}

namespace clstance {
namespace {

auto& bindings() {
  static std::vector<void (*)(pybind11::module_&)> all;
  return all;
}

}  // namespace

Binding::Binding(void (*define)(pybind11::module_&)) { bindings().push_back(define); }

// torch has already asked the processor, and lets ATEN_CPU_CAPABILITY choose a narrower set.
cpu::InstructionSet cpu::instruction_set() {
  static const std::string name = at::get_cpu_capability();
  static const InstructionSet chosen = name == "AVX512" ? InstructionSet::Avx512
                                       : name == "AVX2" ? InstructionSet::Avx2
                                                        : InstructionSet::Portable;
  return chosen;
}

}  // namespace clstance

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("instruction_set", [] {
    constexpr const char* names[] = {"portable", "AVX2", "AVX-512"};
    return names[static_cast<int>(clstance::cpu::instruction_set())];
  });
  for (auto define : clstance::bindings()) define(module);
}
