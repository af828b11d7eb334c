// The weights of matrix products, in the type and the arrangement in which they are multiplied.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ops/tensors.h"

namespace keel::ops {

/// A matrix with the last dimension of x.
inline at::Tensor as_rows(const at::Tensor& x) { return x.dim() == 1 ? x.unsqueeze(0) : x.flatten(0, -2); }

/// Takes a matrix, or a stack of them, as `blocks` equal runs of rows, and puts that many rows of zeros after each.
struct RowPadding {
  /// Views of one run in a matrix with the padding and in one without, and of the zeros after it.
  struct Block {
    at::Tensor padded, plain, zeros;
  };

  std::int64_t blocks = 1;
  std::int64_t zeros = 0;

  /// Differentiable. The result is a matrix, unless there is nothing to add.
  [[nodiscard]] at::Tensor add_to(const at::Tensor& x) const;
  /// Without zeros, the whole matrices are one run.
  [[nodiscard]] std::vector<Block> blocks_of(const at::Tensor& padded, const at::Tensor& plain) const;
};

/// The arguments of `cast_weights`.
struct CastRequest {
  Tensors weights;
  c10::ScalarType type = at::kFloat;
  RowPadding padding;
};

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

  /// The casts that `cast_weights` has been asked for.
  [[nodiscard]] std::vector<CastRequest> requests() const;
  /// Makes casts before they are asked for, all together, which takes far fewer launches.
  void prepare(const std::vector<CastRequest>& expected);

 private:
  std::shared_ptr<Cache> cache_;
  /// What this thread had before it was lent one.
  std::optional<std::weak_ptr<Cache>> outer_;
};

/// The weights one after the other along their first dimension, in that type and padded, without a gradient. Only a
/// single weight may be padded.
at::Tensor cast_weights(const Tensors& weights, c10::ScalarType type, RowPadding padding = {});

}  // namespace keel::ops
