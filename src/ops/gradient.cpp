#include "ops/gradient.h"

#include <torch/csrc/autograd/custom_function.h>

#include "keel/error.h"

namespace keel::ops {
namespace {

/// Autograd takes no undefined inputs, so it is given the others alone.
struct Differentiable : torch::autograd::Function<Differentiable> {
  struct Backward : torch::CustomClassHolder {
    decltype(Pass::backward) run;
    std::vector<std::size_t> places;
  };

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/, const Pass* pass,
                         const c10::intrusive_ptr<Backward>& backward) {
    context->saved_data["backward"] = c10::IValue::make_capsule(backward);
    context->save_for_backward(pass->saved);
    return pass->outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    const auto backward = c10::static_intrusive_pointer_cast<Backward>(context->saved_data["backward"].toCapsule());
    if (c10::GradMode::is_enabled()) {
      throw Error("Keel's operators have no second derivatives.", "Call backward without create_graph.");
    }
    const Tensors saved = context->get_saved_variables();
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Tensors all = backward->run(saved, grads), results;
    for (const std::size_t place : backward->places) results.push_back(std::move(all[place]));
    results.resize(results.size() + 2);  // none for the arguments that are not tensors
    return results;
  }
};

}  // namespace

Tensors with_gradient(const Tensors& inputs, c10::function_ref<Pass()> forward) {
  Pass pass = [&] {
    const c10::NoGradGuard no_grad;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return forward();
  }();
  const auto backward = c10::make_intrusive<Differentiable::Backward>();
  backward->run = std::move(pass.backward);
  Tensors defined;
  for (std::size_t place = 0; place < inputs.size(); ++place) {
    if (!inputs[place].defined()) continue;
    defined.push_back(inputs[place]);
    backward->places.push_back(place);
  }
  return Differentiable::apply(at::TensorList(defined), &std::as_const(pass), backward);
}

}  // namespace keel::ops
