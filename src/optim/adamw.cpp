// AdamW, as torch.optim.AdamW computes it. The fused kernel has its maths, in kernels/update/maths-inl.h.
#include "optim/algorithm.h"

namespace keel::optim {

const bool kAdamWIsRegistered = register_algorithm({
    .name = "adamw",
    .keys = {"optimizer.betas", "optimizer.eps"},
    .state_names = [](const OptimizerSettings&) { return std::vector<std::string>{"exp_avg", "exp_avg_sq"}; },
    .step = ops::FusedOptimizer::kAdamW,
});

}  // namespace keel::optim
