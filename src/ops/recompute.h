// Trading time for memory: a layer keeps few tensors for backward, and runs again when backward needs the others.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <functional>

#include "ops/tensors.h"

namespace keel::ops {

/// What a layer keeps, besides its inputs.
enum class Keep : std::uint8_t {
  /// Whatever autograd would, so it never runs again.
  kEverything,
  /// The results of large matrix products and of scans. Only the cheap work between them is done again.
  kCostlyResults,
  kNothing,
};

using Layer = std::function<Tensors(const Tensors& inputs)>;

/// Runs the layer. It must do the same when it is called again, until backward is over, change no tensor in
/// place, and leave no weight for autocast to cast. Autograd's graph is that of a plain call, so `keep` changes no bit
/// of any gradient. In a process with an autograd engine of its own, such as Python, the layer keeps everything.
Tensors run_layer(Keep keep, const Tensors& inputs, const Layer& layer);

/// For an operator's forward pass: the results of `compute`, which under kCostlyResults is not called the second time.
Tensors costly(c10::function_ref<Tensors()> compute);

}  // namespace keel::ops
