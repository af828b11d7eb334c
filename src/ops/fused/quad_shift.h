// The Q-shift of Vision-RWKV, composed of LibTorch's operators.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "keel/grid.h"

namespace keel::ops {

/// Q-shift of x: [B, T, C]. The four quarters of each `group` of channels come from the token's four neighbours, and
/// are zero outside the grid: before it, after it, in the line before and in the line after, as `order` sees them.
/// For kRows that is left, right, above and below.
at::Tensor quad_shift(const at::Tensor& x, Grid grid, std::int64_t group, ScanOrder order = ScanOrder::kRows);

}  // namespace keel::ops
