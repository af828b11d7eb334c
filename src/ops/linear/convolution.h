// A convolution of channels-last maps, as one matrix product over their windows.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::ops {

/// A square window that moves over a map with zeros around it.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;

  /// How many places it has along a side.
  [[nodiscard]] constexpr std::int64_t places(std::int64_t side) const {
    return side < least_side(1) ? 0 : ((side + (2 * padding) - size) / stride) + 1;
  }
  /// The shortest side along which it has that many places.
  [[nodiscard]] constexpr std::int64_t least_side(std::int64_t places) const {
    const std::int64_t side = ((places - 1) * stride) + size - (2 * padding);
    return side < 1 ? 1 : side;
  }
};

/// x [B, rows, columns, in] to [B, rows', columns', out] in autocast's type, with `weight` [out, in, size, size].
/// Backward keeps x and not its windows.
at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, Window window);

}  // namespace keel::ops
