// Small helpers on tensors that the operators share.
#pragma once

#include "keel/operator.h"

namespace keel::ops {

using keel::Tensors;

inline Tensors concatenate(Tensors first, at::TensorList rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// The result of `change` for each tensor. One that is undefined stays so.
Tensors map_tensors(at::TensorList tensors, const auto& change) {
  Tensors results;
  results.reserve(tensors.size());
  for (const at::Tensor& x : tensors) results.push_back(x.defined() ? change(x) : x);
  return results;
}

/// The type in which matrix products take the tensor: autocast's where that is on, unless it is in fp64; else its own.
c10::ScalarType product_type(const at::Tensor& x);

}  // namespace keel::ops
