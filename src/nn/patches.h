// From an image to tokens on a grid, and position embeddings from one grid to another.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>

#include "keel/grid.h"
#include "keel/settings.h"
#include "nn/layers.h"

namespace keel::nn {

/// A side that is no multiple of the patch is padded up to one.
constexpr Grid grid_of(ImageSize size, std::int64_t patch) {
  return {.rows = (size.height + patch - 1) / patch, .columns = (size.width + patch - 1) / patch};
}

/// The same, but under model.partial_patches=drop a side loses what is beyond its last whole patch, if it has one.
inline Grid grid_of(ImageSize size, std::int64_t patch, const ModelSettings& model) {
  if (model.partial_patches != "drop") return grid_of(size, patch);
  return grid_of({.height = std::max<std::int64_t>(size.height - patch + 1, 1),
                  .width = std::max<std::int64_t>(size.width - patch + 1, 1)},
                 patch);
}

/// A convolution whose stride is its size, over the image padded with zeros on the right and below.
class PatchEmbedding {
 public:
  PatchEmbedding(const Scope& scope, std::int64_t patch, std::int64_t width, bool has_bias = true);

  [[nodiscard]] Grid grid(ImageSize size) const { return grid_of(size, patch_); }
  [[nodiscard]] Grid grid(const at::Tensor& images) const {
    return grid(ImageSize{.height = images.size(2), .width = images.size(3)});
  }

  /// [B, 3, height, width] to [B, T, C].
  at::Tensor operator()(const at::Tensor& images) const;

 private:
  std::int64_t patch_;
  at::Tensor weight_;
  at::Tensor bias_;
};

/// patches: [B, T, C], with `token` [1, C] wherever `masks` [B, T] is true. Undefined masks hide nothing.
at::Tensor mask_patches(const at::Tensor& patches, const at::Tensor& masks, const at::Tensor& token);

enum class Resize : std::uint8_t {
  kPlain,
  kAntialias,
  /// DINOv2's: plain, but sampled as if each new side were a tenth of a patch longer.
  kOffset,
};

/// A table [1, T, C] on the grid `from`, resized bicubically to `to`.
at::Tensor resize_positions(const at::Tensor& table, Grid from, Grid to, Resize how);

}  // namespace keel::nn
