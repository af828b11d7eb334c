// DINOv3's rotary positions.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "keel/grid.h"

namespace keel::nn {

/// base^(4j / N) for j = 0 ... N/4 - 1, with N the head size.
std::vector<double> rotary_periods(std::int64_t head_size, double base = 100);

/// What `rotate` needs for `unmoved` tokens without a position and then the grid's patches: [2, T, 1, N], in fp64.
/// Each axis of the grid spans (-1, 1). A patch's N/2 angles are 2 pi y / p and then 2 pi x / p, for each period p.
at::Tensor rotary_table(Grid grid, std::int64_t unmoved, const std::vector<double>& periods);

/// Turns each pair (z[i], z[i + N/2]) of z [B, T, H, N] by its angle. z may end before the table does.
at::Tensor rotate(const at::Tensor& z, const at::Tensor& table);

}  // namespace keel::nn
