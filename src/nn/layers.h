// The small layers that models share. Each registers its parameters at the scope it is given.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "nn/scope.h"
#include "ops/products.h"

namespace keel::nn {

/// x W^T + bias, with `weight` [out, in].
class Linear {
 public:
  Linear(const Scope& scope, const at::Tensor& weight, const at::Tensor& bias = {});
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

/// The pair of bare matrices `<name>_w1` [C, rank] and `<name>_w2` [rank, C]. An activation may go between them.
class LowRank {
 public:
  LowRank(const Scope& scope, const std::string& name, const at::Tensor& w1, const at::Tensor& w2);
  [[nodiscard]] at::Tensor down(const at::Tensor& x) const { return ops::matmul(x, w1_); }
  [[nodiscard]] at::Tensor up(const at::Tensor& x) const { return ops::matmul(x, w2_); }
  at::Tensor operator()(const at::Tensor& x) const { return up(down(x)); }

 private:
  at::Tensor w1_;
  at::Tensor w2_;
};

/// A per-channel parameter that meets activations in their own type, so that autocast does not widen them.
class Channels {
 public:
  Channels(const Scope& scope, const std::string& name, const at::Tensor& initial);
  at::Tensor operator()() const;

 private:
  at::Tensor values_;
};

class LayerNorm {
 public:
  LayerNorm(const Scope& scope, std::int64_t width, double eps = 1e-5);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  double eps_;
};

/// GroupNorm with a group per head: normalises each head of each token of [B, T, C], then scales each channel.
class HeadNorm {
 public:
  HeadNorm(const Scope& scope, std::int64_t width, std::int64_t head_size, double eps);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  Channels weight_;
  Channels bias_;
  std::int64_t head_size_;
  double eps_;
};

/// [B, T, C] as [B, T, H, N].
inline at::Tensor split_heads(const at::Tensor& x, std::int64_t head_size) { return x.unflatten(-1, {-1, head_size}); }

}  // namespace keel::nn
