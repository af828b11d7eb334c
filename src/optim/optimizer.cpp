#include "optim/optimizer.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace keel::optim {
namespace {

std::map<std::string, Algorithm>& registry() {
  static std::map<std::string, Algorithm> algorithms;
  return algorithms;
}

}  // namespace

bool register_algorithm(const Algorithm& algorithm) { return registry().emplace(algorithm.name, algorithm).second; }

const std::map<std::string, Algorithm>& algorithms() { return registry(); }

Optimizer::Optimizer(std::vector<Parameter> parameters, const OptimizerSettings& settings)
    : parameters_(std::move(parameters)),
      rule_{.weight_decay = settings.weight_decay,
            .clip_norm = settings.clip_norm,
            .betas = settings.betas,
            .eps = settings.eps,
            .momentum = settings.momentum},
      steps_(at::zeros({}, parameters_.front().value.options().dtype(at::kFloat))) {
  const Algorithm& algorithm = algorithms().at(settings.name);
  if (const auto* fused = std::get_if<ops::FusedOptimizer>(&algorithm.step)) {
    rule_.optimizer = *fused;
  } else {
    rule_.optimizer = std::bind_front(std::get<StepFunction>(algorithm.step), settings);
  }
  state_["step"] = steps_;
  const std::vector<std::string> state_names = algorithm.state_names(settings);
  for (const Parameter& parameter : parameters_) {
    const auto new_state = [&](std::size_t i) {
      if (i >= state_names.size()) return at::Tensor();
      return state_[state_names[i] + "." + parameter.name] = at::zeros_like(parameter.value);
    };
    tensors_.push_back(
        {.value = parameter.value,
         .first = new_state(0),
         .second = new_state(1),
         .is_decayed = parameter.is_weight_matrix || (settings.decay_embeddings && parameter.value.dim() > 1),
         .rate_scale = parameter.rate_scale});
  }
}

Update Optimizer::update(double rate, const at::Tensor& loss_scale, const Ema* ema) {
  ops::UpdateOperands operands{.tensors = tensors_, .steps = steps_, .loss_scale = loss_scale};
  if (ema != nullptr) operands.average_steps = ema->updates();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    ops::UpdatedTensor& tensor = operands.tensors[i];
    tensor.gradient = tensor.value.grad().defined() ? tensor.value.grad() : at::zeros_like(tensor.value);
    if (ema != nullptr) tensor.average = ema->averages().at(parameters_[i].name);
  }
  clear_gradients();
  ops::UpdateRule rule = rule_;
  rule.rate = rate;
  rule.average_decay = ema != nullptr ? ema->decay() : 0;
  return ops::run_update(operands, rule);
}

void Optimizer::clear_gradients() {
  for (const Parameter& parameter : parameters_) parameter.value.mutable_grad().reset();
}

}  // namespace keel::optim
