#include "models/vrwkv.h"

#include "models/inference.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/init.h"

namespace keel::models {

Vrwkv::Vrwkv(const ModelSettings& model)
    : depth_(model.depth),
      drop_path_(model.drop_path),
      patches_(nn::Scope(*this) / "patch_embed" / "projection", model.patch_size, model.width),
      grid_(patches_.grid(model.image_size)),
      positions_(nn::Scope(*this).parameter("pos_embed", nn::init::constant({1, grid_.tokens(), model.width}, 0))),
      norm_(nn::make_norm(nn::Scope(*this) / "ln1", model.width)),
      classifier_(nn::default_linear(nn::Scope(*this) / "classifier" / 1, model.width,
                                     model.classes.value_or(kDefaultClasses))) {}

std::vector<Backbone::Tokens> Vrwkv::tokens(const Input& input, std::int64_t layers) {
  const Grid grid = patches_.grid(input.images);
  const at::Tensor stem = nn::mask_patches(patches_(input.images), input.masks, input.mask_token) +
                          nn::resize_positions(positions_, grid_, grid, nn::Resize::kPlain);
  const nn::DropPath drop(input.seeds, drop_path_, depth_, stem.device());
  std::vector<Tokens> outputs;
  ops::Tensors state = first_inputs(stem);
  for (std::int64_t l = 0; l < depth_; ++l) {
    state = ops::run_layer(kept_by(*this, l, depth_, ops::Keep::kCostlyResults), state, layer(l, stem, grid, drop));
    if (depth_ - l > layers) continue;
    const at::Tensor patches = nn::norm_stream(state.front(), norm_);
    outputs.push_back({.summary = patches.mean(1), .patches = patches});
  }
  return outputs;
}

at::Tensor Vrwkv::adapt(const std::string& name, const at::Tensor& stored, ImageSize trained_size) const {
  const Grid trained = patches_.grid(trained_size);
  if (name != "pos_embed" || stored.dim() != 3 || stored.size(1) != trained.tokens()) return stored;
  return nn::resize_positions(stored, trained, grid_, nn::Resize::kPlain);
}

std::optional<Architecture::Inferred> Vrwkv::infer(NamedTensors& tensors, const std::string& mixer,
                                                   const std::string& channel_mix) {
  const auto bonus = tensors.find("layers.0." + mixer + ".time_faaaa");
  if (bonus == tensors.end() || bonus->second.dim() < 2) return std::nullopt;
  for (const std::string part : {"weight", "bias"}) {  // OpenGVLab's name for the head
    if (auto node = tensors.extract("head.fc." + part)) tensors["classifier.1." + part] = node.mapped();
  }
  auto inferred = infer_sizes(tensors, "patch_embed.projection.weight", "layers.", "classifier.1.weight");
  if (inferred) {
    inferred->model.head_size = bonus->second.size(-1);
    inferred->model.key_norm = tensors.contains("layers.0." + channel_mix + ".key_norm.weight");
  }
  return inferred;
}

}  // namespace keel::models
