#include "optim/optimizer.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace keel::optim {

Optimizer::Optimizer(std::vector<Parameter> parameters, OptimizerSettings settings)
    : parameters_(std::move(parameters)),
      settings_(std::move(settings)),
      steps_(at::zeros({}, parameters_.front().value.options().dtype(at::kFloat))) {
  state_["step"] = steps_;
  for (const auto& [name, value, is_weight_matrix, rate_scale] : parameters_) {
    ops::UpdatedTensor tensor{.value = value,
                              .is_decayed = is_weight_matrix || (settings_.decay_embeddings && value.dim() > 1),
                              .rate_scale = rate_scale};
    if (settings_.name == "adamw") {
      tensor.first = state_["exp_avg." + name] = at::zeros_like(value);
      tensor.second = state_["exp_avg_sq." + name] = at::zeros_like(value);
    } else if (settings_.momentum > 0) {
      tensor.first = state_["momentum." + name] = at::zeros_like(value);
    }
    tensors_.push_back(std::move(tensor));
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
  return ops::run_update(operands, {.rate = rate,
                                    .weight_decay = settings_.weight_decay,
                                    .clip_norm = settings_.clip_norm,
                                    .betas = settings_.betas,
                                    .eps = settings_.eps,
                                    .momentum = settings_.momentum,
                                    .average_decay = ema != nullptr ? ema->decay() : 0});
}

void Optimizer::clear_gradients() {
  for (const Parameter& parameter : parameters_) parameter.value.mutable_grad().reset();
}

}  // namespace keel::optim
