// Drop path, also called stochastic depth.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::nn {

/// Stochastic depth for one forward pass. Each image skips each of layer l's two branches with probability
/// rate * l / (L - 1), by draws that follow from its seed alone; the branches that it keeps are scaled up to match.
class DropPath {
 public:
  enum class Branch : std::uint8_t { kTokenMix, kChannelMix };

  /// With undefined `seeds` nothing is dropped.
  DropPath(const at::Tensor& seeds, double rate, std::int64_t depth, at::Device device);

  /// [B]: the factor on each image's branch. Undefined where all are 1.
  [[nodiscard]] at::Tensor scales(std::int64_t layer, Branch which) const;

 private:
  at::Tensor scales_;  // [L, 2, B]
};

}  // namespace keel::nn
