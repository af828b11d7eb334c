#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace keel::ops {

/// Random operands for checks and benchmarks, in the ranges that a model gives them.
struct WkvExample {
  /// In fp32 on the CPU, and the same for the same arguments. `shape` is [B, T, H, N].
  static WkvExample random(int version, at::IntArrayRef shape);

  /// The batch, `copies` times over. `u` stays in fp32 or wider.
  [[nodiscard]] WkvExample to(c10::Device device, c10::ScalarType type, std::int64_t copies = 1) const;

  /// In the operator's order.
  std::vector<at::Tensor> inputs;
  at::Tensor grad_y;
};

}  // namespace keel::ops
