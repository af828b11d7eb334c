// The matrix products for an operand that is half zeros or more, as what follows a ReLU is. They take fp32 matrices on
// the CPU with any strides, and need a result whose columns are a multiple of 64 or 96. Not for use under autograd or
// autocast.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::ops {

/// Whether they take such operands, for a result with that many columns, and are faster than `matrix_product` on this
/// processor. It never follows from the values or from a timing, so that a rerun gives the same bits.
bool suits_sparse_product(c10::Device device, c10::ScalarType type, std::int64_t columns);

/// a b, without the work for the zeros of `a`.
at::Tensor sparse_product(const at::Tensor& a, const at::Tensor& b);

/// relu(a)^2 b
at::Tensor squared_relu_product(const at::Tensor& a, const at::Tensor& b);

/// The gradient of `a` in that product, from the gradient of its result.
at::Tensor squared_relu_product_backward(const at::Tensor& a, const at::Tensor& b, const at::Tensor& grad);

}  // namespace keel::ops
