#include "optim/ema.h"

#include <ATen/ops/zeros.h>

namespace keel::optim {

Ema::Ema(const NamedTensors& parameters, double decay) : decay_(decay), parameters_(parameters) {
  for (const auto& [name, parameter] : parameters) averages_[name] = parameter.detach().clone();
  updates_ = at::zeros({}, parameters.begin()->second.options().dtype(at::kFloat));
}

void Ema::reset() {
  for (const auto& [name, parameter] : parameters_) averages_.at(name).copy_(parameter.detach());
  updates_.zero_();
}

void Ema::exchange() {
  for (const auto& [name, parameter] : parameters_) {
    const at::Tensor own = parameter.detach();
    parameter.set_data(averages_.at(name));
    averages_.at(name).set_data(own);
  }
}

}  // namespace keel::optim
