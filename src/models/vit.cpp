// The Vision Transformer, whose options make it DeiT, MAE's encoder or DINOv2.
#include <optional>

#include "models/footprints.h"
#include "models/registry.h"
#include "models/transformer.h"

namespace keel::models::vit {
namespace {

using at::Tensor;

class Attention {
 public:
  Attention(const nn::Scope& scope, const ModelSettings& model)
      : head_size_(model.head_size),
        qkv_(vit_linear(scope / "qkv", model.width, 3 * model.width)),
        proj_(vit_linear(scope / "proj", model.width, model.width)) {}

  Tensor operator()(const Tensor& x, Tensor& /*carried*/, std::int64_t kept) const {
    const auto qkv = qkv_(x).unflatten(-1, {3, -1, head_size_}).unbind(2);  // each [B, T, H, N]
    const Tensor q = first_tokens(qkv[0], kept), &k = qkv[1], &v = qkv[2];
    return proj_(ops::attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2).flatten(2));
  }

 private:
  std::int64_t head_size_;
  nn::Linear qkv_, proj_;
};

std::shared_ptr<Backbone> create(const ModelSettings& model) {
  const auto attention = [&](const nn::Scope& scope, std::int64_t /*index*/) { return Attention(scope, model); };
  return std::make_shared<Transformer>(model, attention, ops::Keep::kEverything);
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  auto inferred = tensors.contains("blocks.0.attn.qkv.weight") ? Transformer::infer(tensors) : std::nullopt;
  if (!inferred) return std::nullopt;
  // No shape shows the number of heads. The usual sizes have heads of 64, but for ViT-H's 80.
  ModelSettings& model = inferred->model;
  model.head_size = model.width % 64 == 0 ? 64 : model.width;
  if (model.width == 1280) model.head_size = 80;
  inferred->assumptions.push_back("model.head_size=" + std::to_string(model.head_size));
  return inferred;
}

const bool kRegistered = register_backbone({
    .name = "vit",
    .create = create,
    .check = check_built_in,
    .infer = infer,
    .operators = {"attention"},
    .footprint = vit_footprint,
});

}  // namespace
}  // namespace keel::models::vit
