// The layers that the RWKVs share.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "keel/grid.h"
#include "keel/settings.h"
#include "nn/init.h"
#include "nn/layers.h"

namespace keel::nn {

/// Blends each token with its Q-shifted neighbours, in several ways whose weights depend on the token:
///   delta = shift(x) - x,   h = tanh((x + delta * time_maa_x) @ time_maa_w1), cut into one block per blend,
///   x_i = x + delta * (time_maa_<i> + h_i @ time_maa_w2[i])
class TokenBlends {
 public:
  /// The ending of a blend's key, and its initial weights.
  using Blend = std::pair<std::string, at::Tensor>;

  TokenBlends(const Scope& scope, std::int64_t head_size, const at::Tensor& mix_x, const std::vector<Blend>& blends,
              const at::Tensor& w1, const at::Tensor& w2);

  /// x: [B, T, C]. One tensor of that shape per blend, in the type of the matrix products. With an empty grid the
  /// tokens are a plain sequence, and shift(x) is the whole token that the scan has visited before, or zero.
  std::vector<at::Tensor> operator()(const at::Tensor& x, Grid grid, ScanOrder order) const;

 private:
  std::int64_t head_size_;
  at::Tensor mix_x_;
  LowRank offsets_;
  std::vector<at::Tensor> mixes_;
};

/// RWKV's feed-forward layer.
class ChannelMix {
 public:
  ChannelMix(const Scope& scope, const ModelSettings& model, const init::Ramps& ramps);
  ops::Gated operator()(const at::Tensor& x, Grid grid) const;

 private:
  std::int64_t head_size_;
  at::Tensor mix_k_;
  at::Tensor mix_r_;
  Linear key_;
  Linear value_;
  Linear receptance_;
  ops::Norm key_norm_;
};

/// The token mix of new-vrwkv's RWKV7, an early draft of RWKV-7. Tokens never leave their order in memory: only the
/// shift and WKV depend on the scan, and both take it as an argument.
class TimeMix7 {
 public:
  /// The initial values of the four square matrices.
  enum class Start : bool { kAsRwkv, kAsVit };

  TimeMix7(const Scope& scope, const ModelSettings& model, std::int64_t layer, Start start);

  /// x: [B, T, C], on a grid, or with an empty one a plain sequence. The first layer sets `v0`, towards which later
  /// layers move their values.
  at::Tensor operator()(const at::Tensor& x, at::Tensor& v0, Grid grid, ScanOrder order) const;

 private:
  /// sigmoid(bias + x @ w1 @ w2)
  struct Gate {
    Gate(const Scope& scope, const std::string& bias_name, double initial, const std::string& name, std::int64_t width);

    at::Tensor bias;
    LowRank matrices;
  };

  std::int64_t head_size_;
  TokenBlends blends_;
  Linear receptance_, key_, value_, output_;
  at::Tensor base_decay_;
  LowRank decay_, gate_, removal_;
  Gate alpha_, mu_, nu_;
  std::optional<Gate> pull_;
  at::Tensor u_;
  ops::Norm head_norm_;
};

}  // namespace keel::nn
