// The selective scan of VMamba, differentiable in every tensor. kernels/selective_scan/selective_scan.h has the
// formulas.
#pragma once

#include <ATen/core/Tensor.h>

#include "keel/grid.h"

namespace keel {

/// Scans `u`, [B, T, E], in G directions over the grid, and returns the sum of the results, [B, T, E], in the order of
/// the grid. The directions are by row, by column, and each of those reversed; a fifth starts again by row.
///
/// `x` is [B, T, G, R + 2 N]: for each token and direction, R values from which `dt_weight`, [G, E, R], makes the step
/// of each channel, and then N of B and N of C. `a` is [G, E, N] and negative. `dt_bias` and `d` are [G, E].
///
/// `u` and `x` have one type: float32, bfloat16 or on a GPU float16, all of which give a float32 result; or float64 on
/// the CPU, which takes the plain reference. Throws keel::Error for tensors that do not fit.
at::Tensor selective_scan(const at::Tensor& u, const at::Tensor& x, const at::Tensor& dt_weight,
                          const at::Tensor& dt_bias, const at::Tensor& a, const at::Tensor& d, Grid grid);

}  // namespace keel
