#include "nn/patches.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <array>
#include <cmath>
#include <optional>

#include "core/device.h"
#include "keel/error.h"
#include "nn/init.h"

namespace keel::nn {
namespace {

std::optional<double> sampling_scale(std::int64_t from, std::int64_t to, Resize how) {
  if (how != Resize::kOffset) return std::nullopt;
  return (static_cast<double>(to) + 0.1) / static_cast<double>(from);
}

at::Tensor resize_planes(const at::Tensor& planes, Grid to, Resize how, std::optional<double> down,
                         std::optional<double> across) {
  const std::array size{to.rows, to.columns};
  return how == Resize::kAntialias
             ? at::_upsample_bicubic2d_aa(planes, at::IntArrayRef(size), /*align_corners=*/false)
             : at::upsample_bicubic2d(planes, at::IntArrayRef(size), /*align_corners=*/false, down, across);
}

/// The same as a product along each axis. The gradient of LibTorch's resizing is not deterministic on a GPU.
at::Tensor resize_by_products(const at::Tensor& table, Grid from, Grid to, Resize how) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto weights = [&](std::int64_t before, std::int64_t after) {
    const at::Tensor identity = at::eye(before, table.scalar_type()).view({1, 1, before, before});
    const at::Tensor resized = resize_planes(identity, {after, before}, how, sampling_scale(before, after, how), {});
    return send(resized.view({after, before}), table.device());
  };
  const at::Tensor rows = weights(from.rows, to.rows).mm(table.reshape({from.rows, -1}));
  const at::Tensor across = weights(from.columns, to.columns).expand({to.rows, -1, -1});
  return across.bmm(rows.view({to.rows, from.columns, -1})).view({1, to.tokens(), -1});
}

}  // namespace

PatchEmbedding::PatchEmbedding(const Scope& scope, std::int64_t patch, std::int64_t width, bool has_bias)
    : patch_(patch), weight_(scope.parameter("weight", init::by_fan_in({width, 3, patch, patch}))) {
  if (has_bias) bias_ = scope.parameter("bias", init::uniform({width}, 1 / std::sqrt(3 * patch * patch)));
}

// Patches do not overlap, so the convolution is one matrix product, and its result is already [B, T, C].
at::Tensor PatchEmbedding::operator()(const at::Tensor& images) const {
  const auto [rows, columns] = grid(images);
  const std::int64_t right = (columns * patch_) - images.size(3);
  const std::int64_t below = (rows * patch_) - images.size(2);
  const at::Tensor padded = right + below > 0 ? at::constant_pad_nd(images, {0, right, 0, below}) : images;
  const at::Tensor patches = padded.reshape({-1, 3, rows, patch_, columns, patch_}).permute({0, 2, 4, 1, 3, 5});
  return ops::linear(patches.reshape({images.size(0), rows * columns, -1}), weight_.flatten(1), bias_);
}

at::Tensor mask_patches(const at::Tensor& patches, const at::Tensor& masks, const at::Tensor& token) {
  if (!masks.defined()) return patches;
  if (!token.defined()) throw Error("patches are masked, but there is no mask token.", "Set Input::mask_token too.");
  return at::where(masks.unsqueeze(-1), token, patches);
}

at::Tensor resize_positions(const at::Tensor& table, Grid from, Grid to, Resize how) {
  if (from == to) return table;
  if (c10::GradMode::is_enabled() && table.requires_grad()) return resize_by_products(table, from, to, how);
  const at::Tensor planes = table.unflatten(1, {from.rows, from.columns}).permute({0, 3, 1, 2}).contiguous();
  return resize_planes(planes, to, how, sampling_scale(from.rows, to.rows, how),
                       sampling_scale(from.columns, to.columns, how))
      .flatten(2)
      .transpose(1, 2)
      .contiguous();
}

}  // namespace keel::nn
