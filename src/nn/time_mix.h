// The token mix of new-vrwkv's RWKV7, an early draft of RWKV-7.
#pragma once

#include <optional>
#include <string>

#include "nn/rwkv.h"

namespace keel::nn {

/// Tokens never leave their order in memory: only the shift and WKV depend on the scan, and both take it as an
/// argument.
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
