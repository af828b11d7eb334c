// How an operator joins autograd. Private to ops.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>

#include "ops/copies.h"
#include "ops/tensors.h"

namespace keel::ops {

/// A forward pass that has been made.
struct Pass {
  Tensors outputs;
  Tensors saved;
  /// The gradient of each input. It holds no tensor, so that autograd decides how long they live.
  std::function<Tensors(const Tensors& saved, const Tensors& grads)> backward;
  /// The same outputs by LibTorch's own operators, for `create_graph`. Without it, that is refused.
  std::function<Tensors(const Tensors& inputs)> composed;
};

/// The outputs of `forward`, differentiable in `inputs`. Inputs and saved tensors may be undefined. Autocast is off in
/// both passes.
Tensors with_gradient(const Tensors& inputs, c10::function_ref<Pass()> forward);

/// The same for `inputs` followed by `parameters`, whose gradients may hold nothing until `copies` are made.
Tensors with_gradient(const Tensors& inputs, const Tensors& parameters, const LateCopies& copies,
                      c10::function_ref<Pass()> forward);

}  // namespace keel::ops
