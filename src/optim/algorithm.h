// What an optimiser is. To add one, write a file beside adamw.cpp that registers it, and add its name to the choices of
// optimizer.name in keel/settings.h. Clipping, loss scaling, skipped updates, the EMA, checkpoints and the memory plan
// then work for it. tests/optim/lion_test.cpp has a whole example.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "keel/settings.h"
#include "ops/update/update.h"

namespace keel::optim {

/// Updates one parameter with LibTorch's operators. It must not wait for the device, as `item()` would.
using StepFunction = void (*)(const OptimizerSettings&, const ops::ParameterStep&);

struct Algorithm {
  std::string name;
  /// The keys that it reads and that some other optimiser does not. Typing one of those for the other is an error.
  std::vector<std::string> keys;
  /// The names, in checkpoints, of the tensors that it keeps for each parameter: at most two, which start at zero.
  std::vector<std::string> (*state_names)(const OptimizerSettings&);
  std::variant<ops::FusedOptimizer, StepFunction> step;
};

/// Returns whether the name was free, so that a call can initialise a global.
bool register_algorithm(const Algorithm& algorithm);

/// By name.
const std::map<std::string, Algorithm>& algorithms();

}  // namespace keel::optim
