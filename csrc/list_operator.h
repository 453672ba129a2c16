// Argument checks and dispatch for an operator whose arguments are all tensors.
//
// The public operator calls two inner ones through the dispatcher, so that torch.compile sees them:
//   forward(inputs) -> the outputs, then whatever else backward needs
//   backward(inputs and that state, the outputs' gradients, a bit for each wanted gradient)
//       -> the wanted gradients, in order
#pragma once

#include <array>
#include <string_view>

#include "autograd.h"

namespace clstance {

// `shape` is such as "[C, Q]": sizes that share a letter must be equal.
struct Argument {
  const char *name, *shape;
  bool is_index = false;
};

inline void check_arguments(at::ArrayRef<Argument> arguments, at::TensorList tensors) {
  std::array<std::pair<int, int>, 26> first_use;  // of each letter: an argument and a dimension
  first_use.fill({-1, 0});
  for (int i = 0; i < std::ssize(tensors); ++i) {
    const auto& [name, shape, is_index] = arguments[i];
    const Tensor& tensor = tensors[i];
    const int dims = std::string_view(shape).size() / 3;
    check_dims(tensor, name, dims, shape);
    check_same_device(tensor, name, tensors[0], arguments[0].name);
    if (!is_index) check_floating(tensor, name);
    const auto type = is_index ? at::kLong : tensors[0].scalar_type();
    TORCH_CHECK_TYPE(tensor.scalar_type() == type, name, " is ", tensor.scalar_type(),
                     ", but must be ", type, is_index ? " (int64)" : " like ",
                     is_index ? "" : arguments[0].name);
    for (int dim = 0; dim < dims; ++dim) {
      auto& use = first_use[shape[1 + 3 * dim] - 'A'];
      if (use.first < 0) use = {i, dim};
      const auto& [other, other_dim] = use;
      TORCH_CHECK_VALUE(tensor.sym_size(dim) == tensors[other].sym_size(other_dim), name, " ",
                        shape, " has shape ", tensor.sym_sizes(), ", which does not fit ",
                        arguments[other].name, " ", arguments[other].shape, " of shape ",
                        tensors[other].sym_sizes());
    }
  }
}

inline void define_inner_operators(torch::Library& library, const std::string& name,
                                   Tensors (*forward)(at::TensorList),
                                   Tensors (*backward)(at::TensorList, at::TensorList, int64_t)) {
  const auto define = [&](const char* suffix, const char* arguments, auto kernel) {
    library.def((name + suffix + arguments + " -> Tensor[]").c_str());
    library.impl((name + suffix).c_str(), c10::DispatchKey::CPU, kernel);
#ifdef CLSTANCE_WITH_CUDA
    library.impl((name + suffix).c_str(), c10::DispatchKey::CUDA, kernel);
#endif
  };
  define("_forward", "(Tensor[] inputs)", forward);
  define("_backward", "(Tensor[] saved, Tensor[] incoming, int wanted)", backward);
}

struct ListOperator {
  const char* name;
  size_t inputs, outputs;
  c10::TypedOperatorHandle<Tensors(at::TensorList)> forward;
  c10::TypedOperatorHandle<Tensors(at::TensorList, at::TensorList, int64_t)> backward;

  ListOperator(const char* name, size_t inputs, size_t outputs)
      : name(name),
        inputs(inputs),
        outputs(outputs),
        forward(find_operator<Tensors(at::TensorList)>(inner("_forward").c_str())),
        backward(find_operator<Tensors(at::TensorList, at::TensorList, int64_t)>(
            inner("_backward").c_str())) {}

  std::string inner(const char* suffix) const { return std::string("clstance::") + name + suffix; }
};

}  // namespace clstance
