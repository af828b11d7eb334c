// Sums over all the tokens of a micro-batch, as the gradients of weights and biases are. Private to ops.
#pragma once

#include <ATen/core/Tensor.h>

namespace keel::ops {

/// a^T b, for a [rows, M] and b [rows, N] or for two stacks of them, of one type. On a GPU, 16-bit operands give an
/// fp32 result, and no partial sum is rounded to their type. Not for use under autograd or autocast.
at::Tensor product_over_rows(const at::Tensor& a, const at::Tensor& b);

/// The sum of the rows of x [rows, C], likewise.
at::Tensor sum_over_rows(const at::Tensor& x);

}  // namespace keel::ops
