#pragma once

#include <ATen/core/Tensor.h>

namespace keel::ops {

/// The tensor in the type of the matrix products: autocast's where that is on, else its own. Element-wise work
/// between two products stays in that type only if its parameters are cast too, and on a GPU the results of
/// sums, norms and exp, which autocast computes in fp32 there.
at::Tensor autocast(const at::Tensor& x);

/// In fp32 if it is in fp16, whose range holds the squares only of values from 2e-4 to 256.
inline at::Tensor fit_for_squaring(const at::Tensor& x) { return x.scalar_type() == at::kHalf ? x.to(at::kFloat) : x; }

}  // namespace keel::ops
