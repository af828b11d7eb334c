#include "optim/optimizer.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

namespace keel::optim {
namespace {

std::map<std::string, Algorithm>& registry() {
  static std::map<std::string, Algorithm> algorithms;
  return algorithms;
}

}  // namespace

bool register_algorithm(const Algorithm& algorithm) { return registry().emplace(algorithm.name, algorithm).second; }

const std::map<std::string, Algorithm>& algorithms() { return registry(); }

Optimizer::Optimizer(std::vector<Parameter> parameters, const OptimizerSettings& settings, Ranks ranks,
                     c10::ScalarType iteration)
    : parameters_(std::move(parameters)),
      rule_{.weight_decay = settings.weight_decay,
            .clip_norm = settings.clip_norm,
            .betas = settings.betas,
            .eps = settings.eps,
            .momentum = settings.momentum},
      steps_(at::zeros({}, parameters_.front().value.options().dtype(at::kFloat))) {
  const Algorithm& algorithm = algorithms().at(settings.name);
  const auto* fused = std::get_if<ops::FusedOptimizer>(&algorithm.step);
  if (fused != nullptr) {
    rule_.optimizer = *fused;
  } else {
    rule_.optimizer = std::bind_front(std::get<StepFunction>(algorithm.step), settings);
  }
  const bool is_muon = fused != nullptr && *fused == ops::FusedOptimizer::kMuon;
  // LAMB clips the norm to 1 itself, after any other clipping.
  if (fused != nullptr && *fused == ops::FusedOptimizer::kLamb) {
    rule_.clip_norm = std::min(settings.clip_norm.value_or(1), 1.0);
  }
  state_["step"] = steps_;
  Tensors matrices;
  for (const Parameter& parameter : parameters_) {
    const bool is_orthogonalized = is_muon && muon_takes(parameter.value);
    if (is_orthogonalized) matrices.push_back(parameter.value);
    const auto state_names =
        is_orthogonalized ? std::vector<std::string>{kMuonMomentum} : algorithm.state_names(settings);
    const auto new_state = [&](std::size_t i) {
      if (i >= state_names.size()) return at::Tensor();
      return state_[state_names[i] + "." + parameter.name] = at::zeros_like(parameter.value);
    };
    tensors_.push_back(
        {.value = parameter.value,
         .first = new_state(0),
         .second = new_state(1),
         .is_decayed = parameter.is_weight_matrix || (settings.decay_embeddings && parameter.value.dim() > 1),
         .rate_scale = parameter.rate_scale,
         .is_orthogonalized = is_orthogonalized});
  }
  rule_.nesterov = is_muon && settings.nesterov;
  rule_.orthogonalize = SharedOrthogonalization(matrices, std::move(ranks), iteration);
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
