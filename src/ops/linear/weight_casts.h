// The weights of matrix products, in the type and the arrangement in which they are multiplied.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ops/tensors.h"

namespace keel::ops {

/// Owns a cache of cast weights. While it lives, this thread casts or joins a weight again only if that has changed.
class WeightCasts {
 public:
  struct Cache;

  /// Within another's life, it shares that one's cache, and empties it at its end.
  WeightCasts();
  /// Lends another thread's cache, or null for none, to this thread.
  explicit WeightCasts(std::shared_ptr<Cache> lent);
  ~WeightCasts();
  WeightCasts(const WeightCasts&) = delete;
  WeightCasts& operator=(const WeightCasts&) = delete;

  /// This thread's cache, or null.
  static std::shared_ptr<Cache> current();

 private:
  std::shared_ptr<Cache> cache_;
  /// What this thread had before it was lent one.
  std::optional<std::weak_ptr<Cache>> outer_;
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
