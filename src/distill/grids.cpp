#include "distill/grids.h"

#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

#include "core/device.h"
#include "keel/error.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/patches.h"
#include "ops/linear/products.h"

namespace keel::distill {
namespace {

Grid last_grid(const ModelSettings& model) {
  return nn::grid_of(model.image_size, models::Stages(model).stride(), model);
}

/// CLIP and SigLIP saw a single image size in training, where the DINOs saw crops of several.
bool knows_one_size(const ModelSettings& teacher) { return teacher.pre_norm || !teacher.class_token; }

/// [B, from, C] to [B, to, C].
at::Tensor resize_axis(const at::Tensor& x, std::int64_t to) {
  const std::int64_t from = x.size(1);
  if (from == to) return x;
  const at::Tensor weights = at::_upsample_bilinear2d_aa(at::eye(from).view({1, 1, from, from}), {to, from},
                                                         /*align_corners=*/false);
  const at::Tensor values = x.to(ops::product_type(x));
  const at::Tensor sent = send(weights.to(values.scalar_type()), x.device());
  return ops::paired_matmul(sent.squeeze(0).expand({x.size(0), to, from}).contiguous(), values.contiguous());
}

}  // namespace

Grid patch_grid(const ModelSettings& model) {
  return nn::grid_of(model.image_size, models::Stages(model).all.front().stride, model);
}

Grid token_grid(const ModelSettings& model, std::int64_t tokens) {
  const ImageSize size = model.image_size;
  const std::int64_t stride = models::Stages(model).stride();
  const Grid most = nn::grid_of(size, stride), least{size.height / stride, size.width / stride};
  for (const Grid grid : {most, least, Grid{most.rows, least.columns}, Grid{least.rows, most.columns}}) {
    if (grid.tokens() == tokens && (grid.rows - grid.columns) * (size.height - size.width) >= 0) return grid;
  }
  throw InputError(
      fmt::format("the backbone {} gives {} tokens for {} x {} pixels, which does not fit its stride of {}.",
                  model.arch, tokens, size.height, size.width, stride),
      "Use distill.method=logits, or a model.image_size that is a multiple of the stride.");
}

ImageSize size_for_teacher(const ModelSettings& student, const ModelSettings& teacher) {
  if (knows_one_size(teacher)) return teacher.image_size;
  const models::Stages stages(teacher);
  const Grid patches = patch_grid(student);
  // A first stage has far more patches than a teacher is used to, and a last stage far fewer than the student has.
  const bool has_stages = stages.all.size() > 1 || models::Stages(student).all.size() > 1;
  const double share = static_cast<double>(last_grid(teacher).tokens()) / static_cast<double>(patches.tokens());
  const double scale = has_stages ? std::min(1.0, std::sqrt(share)) : 1;
  const auto pixels = [&](std::int64_t side) {
    return std::max<std::int64_t>(std::llround(static_cast<double>(side) * scale), 1) * stages.stride();
  };
  return {.height = pixels(patches.rows), .width = pixels(patches.columns)};
}

ModelSettings teacher_beside(ImageSize images, const ModelSettings& student, const ModelSettings& teacher) {
  if (images == student.image_size || knows_one_size(teacher)) return teacher;
  const Grid full = patch_grid(student), taught = last_grid(teacher);
  const Grid now = nn::grid_of(images, models::Stages(student).all.front().stride, student);
  const std::int64_t stride = models::Stages(teacher).stride();
  const auto pixels = [&](std::int64_t tokens, std::int64_t part, std::int64_t whole) {
    return std::max<std::int64_t>(((tokens * part) + (whole / 2)) / whole, 1) * stride;
  };
  ModelSettings resized = teacher;
  resized.image_size = {.height = pixels(taught.rows, now.rows, full.rows),
                        .width = pixels(taught.columns, now.columns, full.columns)};
  return models::check(resized) ? teacher : resized;
}

Grid common_grid(const ModelSettings& student, const ModelSettings& teacher) {
  const Grid own = patch_grid(student), taught = last_grid(teacher);
  return {.rows = std::min(own.rows, taught.rows), .columns = std::min(own.columns, taught.columns)};
}

at::Tensor resize_tokens(const at::Tensor& tokens, Grid from, Grid to) {
  if (from == to) return tokens;
  const std::int64_t images = tokens.size(0), width = tokens.size(2);
  const at::Tensor rows = resize_axis(tokens.reshape({images, from.rows, -1}), to.rows);
  return resize_axis(rows.reshape({-1, from.columns, width}), to.columns).reshape({images, to.tokens(), width});
}

at::Tensor enlarge_masks(const at::Tensor& masks, Grid from, Grid to) {
  if (from == to) return masks;
  const auto centres = [](std::int64_t cells, std::int64_t patches) {
    return ((at::arange(patches) * 2 + 1) * cells).floor_divide(2 * patches);
  };
  return masks.unflatten(1, {from.rows, from.columns})
      .index_select(1, centres(from.rows, to.rows))
      .index_select(2, centres(from.columns, to.columns))
      .flatten(1);
}

}  // namespace keel::distill
