#include "optim/ema.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

namespace keel::optim {

Ema::Ema(const NamedTensors& parameters, double decay) : decay_(decay) {
  for (const auto& [name, parameter] : parameters) {
    parameters_.push_back(parameter);
    averages_.push_back(named_[name] = parameter.detach().clone());
  }
  updates_ = at::zeros({}, parameters_.front().options().dtype(at::kFloat));
}

void Ema::update(const at::Tensor& skipped) {
  const c10::NoGradGuard no_grad;
  const at::Tensor applied = 1 - skipped;
  const at::Tensor weight = ((updates_ + 10).reciprocal() * 9).clamp_min(1 - decay_) * applied;
  const std::vector<at::Tensor> moves = at::_foreach_sub(parameters_, averages_);
  at::_foreach_mul_(moves, weight);
  at::_foreach_add_(averages_, moves);
  updates_.add_(applied);
}

void Ema::reset() {
  const c10::NoGradGuard no_grad;
  at::_foreach_copy_(averages_, parameters_);
  updates_.zero_();
}

void Ema::exchange() {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const at::Tensor own = parameters_[i].detach();
    parameters_[i].set_data(averages_[i]);
    averages_[i].set_data(own);
  }
}

}  // namespace keel::optim
