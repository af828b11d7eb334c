#include "optim/optimizer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <limits>

namespace keel::optim {

Optimizer::Optimizer(std::vector<Parameter> parameters, OptimizerSettings settings)
    : parameters_(std::move(parameters)),
      settings_(std::move(settings)),
      steps_(at::zeros({}, parameters_.front().value.options().dtype(at::kFloat))) {
  groups_[1].weight_decay = settings_.weight_decay;
  state_["step"] = steps_;
  for (const auto& [name, value, is_weight_matrix] : parameters_) {
    Group& group = groups_.at(is_weight_matrix || (settings_.decay_embeddings && value.dim() > 1) ? 1 : 0);
    group.values.push_back(value);
    if (settings_.name == "adamw") {
      group.first.push_back(state_["exp_avg." + name] = at::zeros_like(value));
      group.second.push_back(state_["exp_avg_sq." + name] = at::zeros_like(value));
    } else if (settings_.momentum > 0) {
      group.first.push_back(state_["momentum." + name] = at::zeros_like(value));
    }
  }
}

Update Optimizer::update(double rate, const at::Tensor& loss_scale) {
  const c10::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients;
  for (const Parameter& parameter : parameters_) {
    at::Tensor& gradient = parameter.value.mutable_grad();
    if (!gradient.defined()) gradient = at::zeros_like(parameter.value);
    gradients.push_back(gradient);
  }
  const at::Tensor norms = at::stack(at::_foreach_norm(gradients, 2));
  const at::Tensor norm = loss_scale.defined() ? norms.norm() / loss_scale : norms.norm();
  const at::Tensor skipped = norm.isfinite().logical_not().to(at::kFloat);

  std::optional<at::Tensor> divisor;  // the fused kernels divide the gradients as they read them
  if (settings_.clip_norm) divisor = ((norm + 1e-6) / *settings_.clip_norm).clamp_min(1);
  if (loss_scale.defined()) divisor = divisor ? *divisor * loss_scale : loss_scale;
  steps_.add_(1 - skipped);
  for (const Group& group : groups_) step(group, rate, divisor, skipped);
  clear_gradients();

  const at::Tensor worst = norms.nan_to_num(std::numeric_limits<float>::max()).argmax();
  return {.grad_norm = norm, .skipped = skipped, .worst = worst.to(at::kFloat)};
}

void Optimizer::step(const Group& group, double rate, const std::optional<at::Tensor>& divisor,
                     const at::Tensor& skipped) const {
  if (group.values.empty()) return;
  std::vector<at::Tensor> gradients;
  gradients.reserve(group.values.size());
  for (const at::Tensor& value : group.values) gradients.push_back(value.grad());
  if (settings_.name == "adamw") {
    const std::vector<at::Tensor> steps(group.values.size(), steps_);
    at::_fused_adamw_(group.values, gradients, group.first, group.second, {}, steps, rate, settings_.betas[0],
                      settings_.betas[1], group.weight_decay, settings_.eps, /*amsgrad=*/false, /*maximize=*/false,
                      divisor, skipped);
  } else {
    // Momentum that starts at zero gives the usual first step, with no need to know which step is the first.
    at::_fused_sgd_(group.values, gradients, group.first, group.weight_decay, settings_.momentum, rate, /*dampening=*/0,
                    /*nesterov=*/settings_.momentum > 0, /*maximize=*/false, /*is_first_step=*/false, divisor, skipped);
  }
}

void Optimizer::clear_gradients() {
  for (const Parameter& parameter : parameters_) parameter.value.mutable_grad().reset();
}

}  // namespace keel::optim
