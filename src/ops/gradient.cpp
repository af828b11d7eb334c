#include "ops/gradient.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "keel/error.h"

namespace keel::ops {
namespace {

struct Backward : torch::CustomClassHolder {
  /// The gradient of each input. `saved` ends with the inputs if there is a composed form.
  [[nodiscard]] Tensors operator()(Tensors saved, const Tensors& grads) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Tensors inputs(saved.begin() + own_saved, saved.end());
    saved.resize(own_saved);
    return c10::GradMode::is_enabled() ? with_graph(inputs, grads) : plain(saved, grads);
  }

  [[nodiscard]] Tensors with_graph(Tensors inputs, Tensors grads) const {
    if (!composed) throw Error("a scan, such as WKV, has no second derivative.", "Call backward without create_graph.");
    const auto is_wanted = [](const at::Tensor& x) { return x.defined() && x.requires_grad(); };
    Tensors wanted, outputs, output_grads;
    for (at::Tensor& x : inputs) {
      if (is_wanted(x)) wanted.push_back(x = x.alias());  // so that none is reached by way of another
    }
    std::size_t next = 0;
    for (const at::Tensor& y : composed(inputs)) {
      const at::Tensor& grad = grads[next++];
      if (!is_wanted(y)) continue;
      outputs.push_back(y);
      output_grads.push_back(grad.type_as(y));
    }
    grads = torch::autograd::grad(outputs, wanted, output_grads, {}, /*create_graph=*/true, /*allow_unused=*/true);
    next = 0;
    for (at::Tensor& x : inputs) x = is_wanted(x) ? grads[next++] : at::Tensor();
    return inputs;
  }

  decltype(Pass::backward) plain;
  decltype(Pass::composed) composed;
  std::ptrdiff_t own_saved = 0;
  /// The indices of the inputs that are defined. Autograd takes no others.
  std::vector<std::size_t> places;
};

struct Differentiable : torch::autograd::Function<Differentiable> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/, const Pass* pass,
                         const c10::intrusive_ptr<Backward>& backward) {
    context->saved_data["backward"] = c10::IValue::make_capsule(backward);
    context->save_for_backward(pass->saved);
    return pass->outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    const auto backward = c10::static_intrusive_pointer_cast<Backward>(context->saved_data["backward"].toCapsule());
    Tensors all = (*backward)(context->get_saved_variables(), grads), results;
    for (const std::size_t place : backward->places) results.push_back(std::move(all[place]));
    results.resize(results.size() + 2);  // none for the arguments that are not tensors
    return results;
  }
};

/// The gradients go to `edges`, which are the inputs or their aliases.
Tensors join_autograd(const Tensors& inputs, c10::function_ref<Tensors()> edges, c10::function_ref<Pass()> forward) {
  Pass pass = [&] {
    const c10::NoGradGuard no_grad;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return forward();
  }();
  if (!c10::GradMode::is_enabled()) return pass.outputs;
  const auto backward = c10::make_intrusive<Backward>();
  backward->plain = std::move(pass.backward);
  backward->composed = std::move(pass.composed);
  backward->own_saved = std::ssize(pass.saved);
  if (backward->composed) pass.saved = concatenate(pass.saved, inputs);
  const Tensors all = edges();
  Tensors defined;
  for (std::size_t place = 0; place < inputs.size(); ++place) {
    if (!inputs[place].defined()) continue;
    defined.push_back(all[place]);
    backward->places.push_back(place);
  }
  return Differentiable::apply(at::TensorList(defined), &std::as_const(pass), backward);
}

}  // namespace

Tensors with_gradient(const Tensors& inputs, c10::function_ref<Pass()> forward) {
  return join_autograd(inputs, [&] { return inputs; }, forward);
}

Tensors with_gradient(const Tensors& inputs, const Tensors& parameters, const LateCopies& copies,
                      c10::function_ref<Pass()> forward) {
  const auto edges = [&] { return concatenate(inputs, copies.aliases_of(parameters)); };
  return join_autograd(concatenate(inputs, parameters), edges, forward);
}

}  // namespace keel::ops
