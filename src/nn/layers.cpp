#include "nn/layers.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>

#include "nn/init.h"
#include "ops/autocast.h"

namespace keel::nn {

Linear::Linear(const Scope& scope, const at::Tensor& weight, const at::Tensor& bias)
    : weight_(scope.parameter("weight", weight)), bias_(bias.defined() ? scope.parameter("bias", bias) : bias) {}

at::Tensor Linear::operator()(const at::Tensor& x) const { return ops::linear(x, weight_, bias_); }

LowRank::LowRank(const Scope& scope, const std::string& name, const at::Tensor& w1, const at::Tensor& w2)
    : w1_(scope.parameter(name + "_w1", w1)), w2_(scope.parameter(name + "_w2", w2)) {}

Channels::Channels(const Scope& scope, const std::string& name, const at::Tensor& initial)
    : values_(scope.parameter(name, initial)) {}

at::Tensor Channels::operator()() const { return ops::autocast(values_); }

LayerNorm::LayerNorm(const Scope& scope, std::int64_t width, double eps)
    : weight_(scope.parameter("weight", init::constant({width}, 1))),
      bias_(scope.parameter("bias", init::constant({width}, 0))),
      eps_(eps) {}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  return at::layer_norm(x, weight_.sizes(), weight_, bias_, eps_);
}

HeadNorm::HeadNorm(const Scope& scope, std::int64_t width, std::int64_t head_size, double eps)
    : weight_(scope, "weight", init::constant({width}, 1)),
      bias_(scope, "bias", init::constant({width}, 0)),
      head_size_(head_size),
      eps_(eps) {}

at::Tensor HeadNorm::operator()(const at::Tensor& x) const {
  const at::Tensor normal = at::layer_norm(split_heads(x, head_size_), {head_size_}, {}, {}, eps_);
  return (ops::autocast(normal).flatten(2) * weight_()) + bias_();
}

}  // namespace keel::nn
