// The update composed of LibTorch's operators. It is the fused kernel's reference, and runs the other optimisers.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <limits>
#include <map>
#include <utility>

#include "ops/update/update.h"

namespace keel::ops {
namespace {

/// That member of each tensor, where it is defined.
std::vector<at::Tensor> column_of(const std::vector<UpdatedTensor>& tensors, at::Tensor UpdatedTensor::* member) {
  std::vector<at::Tensor> column;
  for (const UpdatedTensor& tensor : tensors) {
    if ((tensor.*member).defined()) column.push_back(tensor.*member);
  }
  return column;
}

/// The tensors that share a decay and a rate, each with its gradient laid out as it is.
std::map<std::pair<bool, double>, std::vector<UpdatedTensor>> groups_of(const std::vector<UpdatedTensor>& tensors) {
  std::map<std::pair<bool, double>, std::vector<UpdatedTensor>> groups;
  for (UpdatedTensor tensor : tensors) {
    if (tensor.gradient.strides() != tensor.value.strides()) {
      tensor.gradient = at::empty_like(tensor.value).copy_(tensor.gradient);
    }
    groups[{tensor.is_decayed, tensor.rate_scale}].push_back(tensor);
  }
  return groups;
}

/// LibTorch's kernels divide the gradients as they read them, and do nothing where `skipped` is 1.
void step_with_libtorch(const std::vector<UpdatedTensor>& group, const at::Tensor& steps, const UpdateRule& rule,
                        const std::optional<at::Tensor>& divisor, const at::Tensor& skipped) {
  const auto values = column_of(group, &UpdatedTensor::value), gradients = column_of(group, &UpdatedTensor::gradient);
  const auto first = column_of(group, &UpdatedTensor::first), second = column_of(group, &UpdatedTensor::second);
  const double decay = group.front().is_decayed ? rule.weight_decay : 0;
  const double rate = rule.rate * group.front().rate_scale;
  if (std::get<FusedOptimizer>(rule.optimizer) == FusedOptimizer::kAdamW) {
    at::_fused_adamw_(values, gradients, first, second, {}, std::vector(group.size(), steps), rate, rule.betas[0],
                      rule.betas[1], decay, rule.eps, /*amsgrad=*/false, /*maximize=*/false, divisor, skipped);
  } else {
    // Momentum that starts at zero gives the usual first step, with no need to know which step is the first.
    at::_fused_sgd_(values, gradients, first, decay, rule.momentum, rate, /*dampening=*/0,
                    /*nesterov=*/rule.momentum > 0, /*maximize=*/false, /*is_first_step=*/false, divisor, skipped);
  }
}

/// The host does not know whether the update is skipped. So each step is taken on copies, which the device then keeps
/// or drops.
void step_each_parameter(const UpdateOperands& operands, const UpdateRule& rule,
                         const std::optional<at::Tensor>& divisor, const at::Tensor& skipped) {
  const at::Tensor is_skipped = skipped.to(at::kBool);
  const auto copy = [](const at::Tensor& x) { return x.defined() ? x.clone() : x; };
  const auto keep = [&](const at::Tensor& old, const at::Tensor& changed) {
    if (old.defined()) old.copy_(old.where(is_skipped, changed));
  };
  for (const UpdatedTensor& tensor : operands.tensors) {
    const ParameterStep step{.value = copy(tensor.value),
                             .first = copy(tensor.first),
                             .second = copy(tensor.second),
                             .gradient = divisor ? tensor.gradient / *divisor : tensor.gradient,
                             .step = operands.steps,
                             .rate = rule.rate * tensor.rate_scale,
                             .weight_decay = tensor.is_decayed ? rule.weight_decay : 0};
    std::get<1>(rule.optimizer)(step);
    keep(tensor.value, step.value);
    keep(tensor.first, step.first);
    keep(tensor.second, step.second);
  }
}

void average_composed(const UpdateOperands& operands, double decay, const at::Tensor& applied) {
  const std::vector<at::Tensor> averages = column_of(operands.tensors, &UpdatedTensor::average);
  const at::Tensor weight = ((operands.average_steps + 10).reciprocal() * 9).clamp_min(1 - decay) * applied;
  const std::vector<at::Tensor> moves = at::_foreach_sub(column_of(operands.tensors, &UpdatedTensor::value), averages);
  at::_foreach_mul_(moves, weight);
  at::_foreach_add_(averages, moves);
  operands.average_steps.add_(applied);
}

}  // namespace

UpdateFindings run_composed_update(const UpdateOperands& operands, const UpdateRule& rule) {
  const c10::NoGradGuard no_grad;
  const at::Tensor& loss_scale = operands.loss_scale;
  const at::Tensor norms = at::stack(at::_foreach_norm(column_of(operands.tensors, &UpdatedTensor::gradient), 2));
  const at::Tensor norm = loss_scale.defined() ? norms.norm() / loss_scale : norms.norm();
  const at::Tensor skipped = norm.isfinite().logical_not().to(at::kFloat), applied = 1 - skipped;

  std::optional<at::Tensor> divisor;
  if (rule.clip_norm) divisor = ((norm + 1e-6) / *rule.clip_norm).clamp_min(1);
  if (loss_scale.defined()) divisor = divisor ? *divisor * loss_scale : loss_scale;
  operands.steps.add_(applied);
  if (std::holds_alternative<FusedOptimizer>(rule.optimizer)) {
    for (const auto& [shared, group] : groups_of(operands.tensors)) {
      step_with_libtorch(group, operands.steps, rule, divisor, skipped);
    }
  } else {
    step_each_parameter(operands, rule, divisor, skipped);
  }
  if (operands.average_steps.defined()) average_composed(operands, rule.average_decay, applied);

  const at::Tensor worst = norms.nan_to_num(std::numeric_limits<float>::max()).argmax();
  return {.grad_norm = norm, .skipped = skipped, .worst = worst.to(at::kFloat)};
}

}  // namespace keel::ops
