// How layers name their parameters.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

namespace torch::nn {
class Module;
}

namespace keel::nn {

/// A place in a LibTorch module tree. Layers register their parameters at the scope they are given, which is how a
/// model gets its key names: `scope / "layers" / 3 / "attn"`.
class Scope {
 public:
  explicit Scope(torch::nn::Module& module) : module_(&module) {}

  /// The sub-module of that name, which is made if need be.
  Scope operator/(const std::string& name) const;
  Scope operator/(std::int64_t index) const { return *this / std::to_string(index); }

  /// Registers `initial`, as fp32, and returns the parameter.
  [[nodiscard]] at::Tensor parameter(const std::string& name, const at::Tensor& initial) const;

 private:
  torch::nn::Module* module_;
};

}  // namespace keel::nn
