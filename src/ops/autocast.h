#pragma once

#include <ATen/core/Tensor.h>

namespace keel::ops {

/// The type in which matrix products take the tensor: autocast's where that is on, unless it is in fp64; else its own.
c10::ScalarType product_type(const at::Tensor& x);

}  // namespace keel::ops
