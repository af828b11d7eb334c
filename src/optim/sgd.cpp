// SGD with Nesterov momentum. The fused kernel has its maths, in kernels/update/maths-inl.h.
#include "optim/algorithm.h"

namespace keel::optim {

const bool kSgdIsRegistered = register_algorithm({
    .name = "sgd",
    .keys = {"optimizer.momentum"},
    .state_names =
        [](const OptimizerSettings& settings) {
          return settings.momentum > 0 ? std::vector<std::string>{"momentum"} : std::vector<std::string>();
        },
    .step = ops::FusedOptimizer::kSgd,
});

}  // namespace keel::optim
