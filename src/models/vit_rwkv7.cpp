// new-vrwkv's student of DINOv2: that model with RWKV7's time mix for attention. Each image is its own sequence, which
// even layers scan forwards and odd ones backwards.
#include <optional>

#include "models/footprints.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/transformer.h"
#include "nn/rwkv.h"

namespace keel::models::vit_rwkv7 {
namespace {

ModelSettings as_dinov2(ModelSettings model) {
  model.mask_token = true;
  model.layer_scale = model.layer_scale.value_or(1);
  model.position_resize = "offset";
  return model;
}

std::shared_ptr<Backbone> create(const ModelSettings& model) {
  const auto time_mix = [&](const nn::Scope& scope, std::int64_t index) {
    return [mix = nn::TimeMix7(scope, model, index, nn::TimeMix7::Start::kAsVit),
            order = index % 2 == 0 ? ScanOrder::kRows : ScanOrder::kRowsReversed](const at::Tensor& x, at::Tensor& v0,
                                                                                  std::int64_t kept) {
      return first_tokens(mix(x, v0, Grid(), order), kept);
    };
  };
  return std::make_shared<Transformer>(as_dinov2(model), time_mix, ops::Keep::kCostlyResults);
}

std::optional<SettingProblem> check(ModelSettings model) {
  if (model.position_resize == "offset") model.position_resize = ModelSettings().position_resize;  // it always is
  if (model.pool == "attention") {
    return SettingProblem{"model.pool", "is attention, which vit_rwkv7 does not have.",
                          "Choose another, or use model.arch=vit."};
  }
  return check_built_in(model);
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  const std::int64_t head_size = size_of(tensors, "blocks.0.attn.time_faaaa", 3);
  auto inferred = head_size > 0 ? Transformer::infer(tensors) : std::nullopt;
  if (!inferred || is_rotary(inferred->model) || !inferred->model.class_token) return std::nullopt;
  inferred->model = as_dinov2(inferred->model);
  inferred->model.head_size = head_size;
  return inferred;
}

Footprint footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision) {
  return vit_rwkv7_footprint(as_dinov2(model), device, precision);
}

const bool kRegistered = register_backbone({
    .name = "vit_rwkv7",
    .create = create,
    .check = check,
    .infer = infer,
    .operators = {"wkv7"},
    .footprint = footprint,
});

}  // namespace
}  // namespace keel::models::vit_rwkv7
