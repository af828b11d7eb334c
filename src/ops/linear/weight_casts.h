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

/// Takes a matrix, or a stack of them, as `blocks` equal runs of rows, and puts that many rows of zeros after each.
struct RowPadding {
  std::int64_t blocks = 1;
  std::int64_t zeros = 0;

  /// Differentiable. The result is a matrix, unless there is nothing to add.
  [[nodiscard]] at::Tensor add_to(const at::Tensor& x) const;
  /// A view [blocks, rows, columns] of the rest. Requires that there are zeros.
  [[nodiscard]] at::Tensor remove_from(const at::Tensor& padded) const;
};

/// The weights one after the other along their first dimension, in that type and padded, without a gradient.
at::Tensor cast_weights(const Tensors& weights, c10::ScalarType type, RowPadding padding = {});

}  // namespace keel::ops
