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

#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "ops/update/update.h"

namespace keel::ops {
namespace {

bool rule_is(const UpdateRule& rule, FusedOptimizer optimizer) {
  const auto* fused = std::get_if<FusedOptimizer>(&rule.optimizer);
  return fused != nullptr && *fused == optimizer;
}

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
  if (rule_is(rule, FusedOptimizer::kAdamW)) {
    at::_fused_adamw_(values, gradients, first, second, {}, std::vector(group.size(), steps), rate, rule.betas[0],
                      rule.betas[1], decay, rule.eps, /*amsgrad=*/false, /*maximize=*/false, divisor, skipped);
  } else {
    // Momentum that starts at zero gives the usual first step, with no need to know which step is the first.
    at::_fused_sgd_(values, gradients, first, decay, rule.momentum, rate, /*dampening=*/0,
                    /*nesterov=*/rule.momentum > 0, /*maximize=*/false, /*is_first_step=*/false, divisor, skipped);
  }
}

/// Moves Adam's moments, and returns its direction.
at::Tensor adam_direction(const ParameterStep& step, const UpdateRule& rule) {
  const auto correction = [&](double beta) { return -(step.step * std::log(beta)).expm1(); };
  const auto [beta1, beta2] = rule.betas;
  step.first.lerp_(step.gradient, 1 - beta1);
  step.second.lerp_(step.gradient.square(), 1 - beta2);
  const at::Tensor first = rule.nesterov ? step.first.lerp(step.gradient, 1 - beta1) : step.first;
  return first / correction(beta1) / ((step.second / correction(beta2)).sqrt() + rule.eps);
}

void step_with_lamb(const ParameterStep& step, const UpdateRule& rule) {
  const at::Tensor direction = adam_direction(step, rule).add(step.value, step.weight_decay);
  if (step.weight_decay > 0) {
    const at::Tensor weights = step.value.norm(), own = direction.norm();
    direction.mul_((weights / own).where(weights.minimum(own) > 0, 1));
  }
  step.value.sub_(direction, step.rate);
}

void step_with_muon(const std::vector<UpdatedTensor>& tensors, const std::vector<ParameterStep>& steps,
                    const UpdateRule& rule) {
  std::vector<at::Tensor> directions, matrices;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const ParameterStep& step = steps[i];
    if (tensors[i].is_orthogonalized) {
      step.first.lerp_(step.gradient, 1 - rule.momentum);
      matrices.push_back(rule.nesterov ? step.gradient.lerp(step.first, rule.momentum) : step.first.clone());
    }
    directions.push_back(tensors[i].is_orthogonalized ? matrices.back() : adam_direction(step, rule));
  }
  if (!matrices.empty()) rule.orthogonalize(matrices);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const ParameterStep& step = steps[i];
    const double scale = tensors[i].is_orthogonalized ? muon_scale(step.value) : 1;
    step.value.mul_(1 - (step.rate * step.weight_decay)).sub_(directions[i], step.rate * scale);
  }
}

/// The host does not know whether the update is skipped. So each step is taken on copies, which the device then keeps
/// or drops. Muon needs all of them at once.
void step_on_copies(const std::vector<UpdatedTensor>& tensors, const at::Tensor& count, const UpdateRule& rule,
                    const std::optional<at::Tensor>& divisor, const at::Tensor& is_skipped) {
  const auto copy = [](const at::Tensor& x) { return x.defined() ? x.clone() : x; };
  const auto keep = [&](const at::Tensor& old, const at::Tensor& changed) {
    if (old.defined()) old.copy_(old.where(is_skipped, changed));
  };
  std::vector<ParameterStep> steps;
  steps.reserve(tensors.size());
  for (const UpdatedTensor& tensor : tensors) {
    steps.push_back({.value = copy(tensor.value),
                     .first = copy(tensor.first),
                     .second = copy(tensor.second),
                     .gradient = divisor ? tensor.gradient / *divisor : tensor.gradient,
                     .step = count,
                     .rate = rule.rate * tensor.rate_scale,
                     .weight_decay = tensor.is_decayed ? rule.weight_decay : 0});
  }
  if (rule_is(rule, FusedOptimizer::kMuon)) {
    step_with_muon(tensors, steps, rule);
  } else {
    for (const ParameterStep& step : steps) {
      rule_is(rule, FusedOptimizer::kLamb) ? step_with_lamb(step, rule) : std::get<1>(rule.optimizer)(step);
    }
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    keep(tensors[i].value, steps[i].value);
    keep(tensors[i].first, steps[i].first);
    keep(tensors[i].second, steps[i].second);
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
  if (rule_is(rule, FusedOptimizer::kAdamW) || rule_is(rule, FusedOptimizer::kSgd)) {
    for (const auto& [shared, group] : groups_of(operands.tensors)) {
      step_with_libtorch(group, operands.steps, rule, divisor, skipped);
    }
  } else if (const at::Tensor is_skipped = skipped.to(at::kBool); rule_is(rule, FusedOptimizer::kMuon)) {
    step_on_copies(operands.tensors, operands.steps, rule, divisor, is_skipped);
  } else {
    for (const UpdatedTensor& one : operands.tensors) step_on_copies({one}, operands.steps, rule, divisor, is_skipped);
  }
  if (operands.average_steps.defined()) average_composed(operands, rule.average_decay, applied);

  const at::Tensor worst = norms.nan_to_num(std::numeric_limits<float>::max()).argmax();
  return {.grad_norm = norm, .skipped = skipped, .worst = worst.to(at::kFloat)};
}

}  // namespace keel::ops
