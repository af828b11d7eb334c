#include "optim/ema.h"

#include <ATen/ops/_foreach_copy.h>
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
