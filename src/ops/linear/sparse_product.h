// The matrix product for an operand that is half zeros or more, as what follows a ReLU is.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace keel::ops {

/// Whether `sparse_product` takes `a`, for a result with that many columns, and is faster than `matrix_product` on this
/// processor. It never follows from the values or from a timing, so that a rerun gives the same bits.
bool suits_sparse_product(const at::Tensor& a, std::int64_t columns);

/// a b, without the work for the zeros of `a`. Both are fp32 matrices on the CPU, with any strides, and the columns of
/// `b` are a multiple of 64 or 96. Not for use under autograd or autocast.
at::Tensor sparse_product(const at::Tensor& a, const at::Tensor& b);

}  // namespace keel::ops
