#include "nn/scope.h"

#include <torch/nn/module.h>

namespace keel::nn {

Scope Scope::operator/(const std::string& name) const {
  const auto children = module_->named_children();
  if (const auto* child = children.find(name)) return Scope(**child);
  return Scope(*module_->register_module(name, std::make_shared<torch::nn::Module>(name)));
}

at::Tensor Scope::parameter(const std::string& name, const at::Tensor& initial) const {
  return module_->register_parameter(name, initial.to(at::kFloat).clone(at::MemoryFormat::Contiguous));
}

}  // namespace keel::nn
