#include "distill/feature_loss.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "core/device.h"
#include "distill/grids.h"
#include "distill/teacher.h"
#include "models/stages.h"

namespace keel::distill {
namespace {

constexpr const char* kMaskToken = "mask_token";

at::Tensor rows_at(const at::Tensor& rows, const std::vector<std::int64_t>& places) {
  return rows.index_select(0, send(at::tensor(places, at::kLong), rows.device()));
}

}  // namespace

FeatureLoss::Head::Head(const nn::Scope& scope, const ModelSettings& own, const ModelSettings& teacher)
    : norm(nn::make_norm(scope / 0, models::Stages(own).width())),
      linear(nn::default_linear(scope / 1, models::Stages(own).width(), models::Stages(teacher).width())) {}

at::Tensor FeatureLoss::Head::error(const at::Tensor& tokens, const at::Tensor& targets) const {
  return at::mse_loss(linear(nn::norm_stream(tokens, norm)).to(at::kFloat), targets.to(at::kFloat), at::Reduction::Sum);
}

FeatureLoss::FeatureLoss(Backbone& student, const ModelSettings& own, const ModelSettings& teacher, Masking masking,
                         c10::Device device)
    : own_(own),
      teacher_(teacher),
      token_head_(nn::Scope(*module_) / "token_head", own, teacher),
      feature_head_(nn::Scope(*module_) / "fea_head", own, teacher),
      patch_head_(nn::Scope(*module_) / "patch_head", own, teacher),
      masking_(masking) {
  const auto students = student.named_parameters();
  const std::int64_t width = models::Stages(own).all.front().width;
  mask_token_ = students.contains(kMaskToken) ? students[kMaskToken]
                                              : nn::Scope(*module_).parameter(kMaskToken, at::zeros({1, width}));
  module_->to(device);
  mask_token_.requires_grad_(masking == Masking::kOn);
  for (const auto& [name, parameter] : parameters()) {
    if (name.starts_with("patch_head.")) parameter.requires_grad_(masking == Masking::kOn);
  }
}

FeatureLoss::Shapes FeatureLoss::shapes_for(const at::Tensor& images) const {
  const ImageSize size{.height = images.size(2), .width = images.size(3)};
  Shapes shapes{.own = own_, .teacher = teacher_beside(size, own_, teacher_)};
  shapes.own.image_size = size;
  shapes.common = common_grid(shapes.own, shapes.teacher);
  return shapes;
}

Grid FeatureLoss::grid_for(const at::Tensor& images) const { return shapes_for(images).common; }

FeatureLoss::Terms FeatureLoss::operator()(Backbone& student, const Batch& batch, const Backbone::Tokens& teacher,
                                           const Masks& masks) const {
  const Shapes shapes = shapes_for(batch.images);
  const auto on_common_grid = [&](const at::Tensor& given, const ModelSettings& model) {
    return resize_tokens(given, token_grid(model, given.size(1)), shapes.common);
  };
  const std::int64_t images = batch.images.size(0), patches = shapes.common.tokens();
  const Backbone::Tokens own = last_tokens(student, with_masked_copies(batch, masks, shapes), "student");
  const at::Tensor tokens = on_common_grid(own.patches, shapes.own);
  const at::Tensor targets = on_common_grid(teacher.patches, shapes.teacher);
  const at::Tensor of_summary = token_head_.error(own.summary.narrow(0, 0, images), teacher.summary);
  const at::Tensor of_patches = feature_head_.error(tokens.narrow(0, 0, images), targets);
  const std::int64_t values = batch.update_size * teacher.summary.size(1);
  return {.token = of_summary / values,
          .feature = (of_summary + of_patches) / (values * (1 + patches)),
          .patch = masking_ == Masking::kOn ? patch_term(tokens, targets, masks) : at::zeros_like(of_summary)};
}

Backbone::Input FeatureLoss::with_masked_copies(const Batch& batch, const Masks& masks, const Shapes& shapes) const {
  Backbone::Input input{.images = batch.images, .seeds = batch.seeds};
  if (masking_ == Masking::kOff) return input;
  const at::Tensor hidden =
      at::zeros({batch.images.size(0) + std::ssize(masks.images), shapes.common.tokens()}, at::kBool);
  auto is_hidden = hidden.accessor<bool, 2>();
  std::vector<std::int64_t> rows;
  rows.reserve(masks.images.size());
  for (const Masks::Image& image : masks.images) {
    for (const std::int64_t patch : image.patches) is_hidden[batch.images.size(0) + std::ssize(rows)][patch] = true;
    rows.push_back(image.row);
  }
  input.masks = send(enlarge_masks(hidden, shapes.common, patch_grid(shapes.own)), batch.images.device());
  input.mask_token = mask_token_;
  if (rows.empty()) return input;
  input.images = at::cat({batch.images, rows_at(batch.images, rows)});
  // A copy drops paths of its own.
  if (batch.seeds.defined()) input.seeds = at::cat({batch.seeds, rows_at(batch.seeds, rows).bitwise_not()});
  return input;
}

at::Tensor FeatureLoss::patch_term(const at::Tensor& patches, const at::Tensor& targets, const Masks& masks) const {
  const std::int64_t per_image = targets.size(1);
  std::vector<std::int64_t> of_copies, of_images;
  std::int64_t copy = targets.size(0);
  for (const Masks::Image& image : masks.images) {
    for (const std::int64_t patch : image.patches) {
      of_copies.push_back((copy * per_image) + patch);
      of_images.push_back((image.row * per_image) + patch);
    }
    ++copy;
  }
  // The head needs a gradient from every micro-batch, so one without masks gives it a patch that weighs nothing.
  const double weight = of_copies.empty() ? 0 : 1 / static_cast<double>(masks.in_update * targets.size(2));
  if (of_copies.empty()) of_copies = of_images = {0};
  return patch_head_.error(rows_at(patches.flatten(0, 1), of_copies), rows_at(targets.flatten(0, 1), of_images)) *
         weight;
}

}  // namespace keel::distill
