// The small layers that models share, and the scopes at which layers register their parameters.
#pragma once

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "ops/fused/layer_ops.h"
#include "ops/linear/products.h"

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

/// x W^T + bias, with `weight` [out, in].
class Linear {
 public:
  Linear(const Scope& scope, const at::Tensor& weight, const at::Tensor& bias = {});
  at::Tensor operator()(const at::Tensor& x) const { return ops::linear(x, weight_, bias_); }
  [[nodiscard]] const at::Tensor& weight() const { return weight_; }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

/// With a bias, and LibTorch's initial values.
Linear default_linear(const Scope& scope, std::int64_t inputs, std::int64_t outputs);

/// The pair of bare matrices `<name>_w1` [C, rank] and `<name>_w2` [rank, C]. An activation may go between them.
class LowRank {
 public:
  LowRank(const Scope& scope, const std::string& name, const at::Tensor& w1, const at::Tensor& w2);
  [[nodiscard]] at::Tensor down(const at::Tensor& x) const { return ops::linear(x, weight()); }
  [[nodiscard]] at::Tensor up(const at::Tensor& x, const at::Tensor& bias = {}) const {
    return ops::linear(x, w2_.t(), bias);
  }

  /// That of `down`, as [rank, C].
  [[nodiscard]] at::Tensor weight() const { return w1_.t(); }
  [[nodiscard]] const at::Tensor& up_matrix() const { return w2_; }

 private:
  at::Tensor w1_;
  at::Tensor w2_;
};

/// x through each Linear, which has no bias, and down each LowRank, as one product.
template <class... Layers>
std::array<at::Tensor, sizeof...(Layers)> project(const at::Tensor& x, const Layers&... layers) {
  std::array<at::Tensor, sizeof...(Layers)> results;
  std::ranges::move(ops::joined_linear(x, {layers.weight()...}), results.begin());
  return results;
}

/// The weight and the bias of a layer norm or a head norm.
ops::Norm make_norm(const Scope& scope, std::int64_t width, double eps = 1e-5);

/// A layer norm of the residual stream whose result has the type of its weights, even under autocast.
at::Tensor norm_stream(const at::Tensor& x, const ops::Norm& norm);

/// Drop path, or stochastic depth, for one forward pass. Each image skips each of a layer's two branches by draws that
/// follow from its seed alone; the branches that it keeps are scaled up to match.
class DropPath {
 public:
  enum class Branch : std::uint8_t { kTokenMix, kChannelMix };

  /// The chance in the last layer. Unless it is even, it falls linearly to 0 in the first.
  struct Rate {
    double last = 0;
    bool is_even = false;
  };

  /// With undefined `seeds` nothing is dropped.
  DropPath(const at::Tensor& seeds, Rate rate, std::int64_t depth, at::Device device);

  /// [B]: the factor on each image's branch. Undefined where all are 1.
  [[nodiscard]] at::Tensor scales(std::int64_t layer, Branch which) const;

  /// `branch(x)`, for a branch that treats each image on its own. On the CPU it is not computed for the images that
  /// skip it, whose results are then another image's, to be multiplied by their factors of 0.
  [[nodiscard]] at::Tensor unless_dropped(std::int64_t layer, Branch which, const at::Tensor& x,
                                          c10::function_ref<at::Tensor(const at::Tensor&)> branch) const;

 private:
  at::Tensor scales_;  // [L, 2, B]
  bool is_even_;
};

/// [B, T, C] as [B, T, H, N].
inline at::Tensor split_heads(const at::Tensor& x, std::int64_t head_size) { return x.unflatten(-1, {-1, head_size}); }

}  // namespace keel::nn
