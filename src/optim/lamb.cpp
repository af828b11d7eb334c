// LAMB, as timm and Apex compute it. The fused kernel has its maths, in kernels/update/maths-inl.h.
#include "optim/algorithm.h"

namespace keel::optim {

// The moments are of gradients that LAMB has clipped. Their own names keep a resumed run from taking AdamW's for them.
const bool kLambIsRegistered = register_algorithm({
    .name = "lamb",
    .keys = {"optimizer.betas", "optimizer.eps"},
    .state_names = [](const OptimizerSettings&) { return std::vector<std::string>{"lamb_exp_avg", "lamb_exp_avg_sq"}; },
    .step = ops::FusedOptimizer::kLamb,
});

}  // namespace keel::optim
