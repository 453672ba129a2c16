// Argument checks and autograd for an operator whose arguments are all tensors.
//
// The public operator calls two inner ones through the dispatcher, so that torch.compile sees them:
//   forward(inputs) -> the outputs, then whatever else backward needs
//   backward(inputs and that state, the outputs' gradients, a bit for each wanted gradient)
//       -> the wanted gradients, in order
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <string_view>

#include "operator.h"

namespace clstance {

using Tensors = std::vector<Tensor>;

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

template <const ListOperator& (*find)()>
struct ListFunction : torch::autograd::Function<ListFunction<find>> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs) {
    const ListOperator& op = find();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Tensors results = op.forward.call(inputs), saved = inputs.vec();
    saved.insert(saved.end(), results.begin() + op.outputs, results.end());
    context->save_for_backward(std::move(saved));
    results.resize(op.outputs);
    return results;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& incoming) {
    const ListOperator& op = find();
    refuse_second_derivative(op.name);
    int64_t wanted = 0;
    for (size_t i = 0; i < op.inputs; ++i) wanted |= int64_t{context->needs_input_grad(i)} << i;
    const Tensors saved = context->get_saved_variables();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Tensors found = op.backward.call(saved, incoming, wanted), gradients(op.inputs);
    for (size_t i = 0, next = 0; i < op.inputs; ++i) {
      if (wanted >> i & 1) gradients[i] = std::move(found[next++]);
    }
    return gradients;
  }
};

// The CPU kernels have no half types: widening first is faster there than half-precision products.
template <const ListOperator& (*find)()>
Tensors apply_operator(at::TensorList inputs) {
  const auto type = inputs[0].scalar_type();
  if (!inputs[0].is_cpu() || type == wide_type(inputs[0])) return ListFunction<find>::apply(inputs);
  Tensors wide = inputs.vec();
  for (Tensor& input : wide) {
    if (input.is_floating_point()) input = input.to(at::kFloat);
  }
  Tensors outputs = ListFunction<find>::apply(at::TensorList(wide));
  for (Tensor& output : outputs) output = output.to(type);
  return outputs;
}

}  // namespace clstance
