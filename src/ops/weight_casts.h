// The weights of matrix products, in the type and the arrangement in which they are multiplied.
#pragma once

#include <cstdint>

#include "ops/tensors.h"

namespace keel::ops {

/// While one lives, in any thread, a weight is cast or joined again only if it has changed.
class WeightCasts {
 public:
  WeightCasts();
  ~WeightCasts();
  WeightCasts(const WeightCasts&) = delete;
  WeightCasts& operator=(const WeightCasts&) = delete;
};

/// The weights one after the other along their first dimension, in that type, without a gradient.
at::Tensor cast_weights(const Tensors& weights, c10::ScalarType type);

}  // namespace keel::ops
