#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace keel::ops {

using Tensors = std::vector<at::Tensor>;

inline Tensors concatenate(Tensors first, at::TensorList rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace keel::ops
