#include "autograd.h"

#include <torch/csrc/autograd/custom_function.h>

#include "list_operator.h"

namespace clstance {
namespace {

using torch::autograd::AutogradContext;

// Call first in backward, where grad mode is on only under create_graph. The kernels' gradients
// have no graph, so a second derivative through them would silently be wrong.
void refuse_second_derivative(const char* name) {
  TORCH_CHECK_NOT_IMPLEMENTED(!at::GradMode::is_enabled(), name,
                              " has no second derivative: leave out create_graph=True, or use "
                              "clstance_ext.reference.",
                              name);
}

struct KnownGradients : torch::autograd::Function<KnownGradients> {
  struct Results {
    const char* name;
    Tensor loss;
    Tensors gradients;
  };

  static Tensor forward(AutogradContext* context, at::TensorList inputs, const Results* results) {
    context->save_for_backward(results->gradients);
    context->saved_data["name"] = results->name;
    context->saved_data["type"] = inputs[0].scalar_type();
    return results->loss;
  }

  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    static const auto scale = find_operator<Tensors(at::TensorList, const Tensor&, at::ScalarType)>(
        "clstance::_scale_gradients");
    refuse_second_derivative(context->saved_data["name"].toStringRef().c_str());
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto type = context->saved_data["type"].toScalarType();
    Tensors gradients = scale.call(context->get_saved_variables(), incoming[0], type);
    for (size_t index = 0; index < gradients.size(); ++index) {
      if (!context->needs_input_grad(index)) gradients[index].reset();
    }
    gradients.emplace_back();
    return gradients;
  }
};

struct ListFunction : torch::autograd::Function<ListFunction> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs,
                         const ListOperator* found) {
    const ListOperator& op = *found;
    context->saved_data["operator"] = reinterpret_cast<int64_t>(found);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Tensors results = op.forward.call(inputs), saved = inputs.vec();
    saved.insert(saved.end(), results.begin() + op.outputs, results.end());
    context->save_for_backward(std::move(saved));
    results.resize(op.outputs);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& incoming) {
    const auto& op =
        *reinterpret_cast<const ListOperator*>(context->saved_data["operator"].toInt());
    refuse_second_derivative(op.name);
    int64_t wanted = 0;
    for (size_t i = 0; i < op.inputs; ++i) wanted |= int64_t{context->needs_input_grad(i)} << i;
    const Tensors saved = context->get_saved_variables();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Tensors found = op.backward.call(saved, incoming, wanted), gradients(op.inputs + 1);
    for (size_t i = 0, next = 0; i < op.inputs; ++i) {
      if (wanted >> i & 1) gradients[i] = std::move(found[next++]);
    }
    return gradients;
  }
};

}  // namespace

Tensor with_gradients(const char* name, Tensor loss, at::TensorList inputs, Tensors gradients) {
  const KnownGradients::Results results{name, std::move(loss), std::move(gradients)};
  return KnownGradients::apply(inputs, &results);
}

Tensors with_backward(const ListOperator& op, at::TensorList inputs) {
  return ListFunction::apply(inputs, &op);
}

}  // namespace clstance
