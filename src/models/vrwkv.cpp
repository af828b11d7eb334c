#include "models/vrwkv.h"

#include "models/inference.h"
#include "models/key_renaming.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/rwkv.h"

namespace keel::models {

Vrwkv::Vrwkv(const ModelSettings& model, std::int64_t hidden_width)
    : depth_(model.depth),
      drop_path_{model.drop_path, model.even_drop_path},
      patches_(nn::Scope(*this) / "patch_embed" / "projection", model.patch_size, model.width),
      grid_(patches_.grid(model.image_size)),
      positions_(nn::Scope(*this).parameter("pos_embed", nn::init::constant({1, grid_.tokens(), model.width}, 0))),
      norm_(nn::make_norm(nn::Scope(*this) / "ln1", model.width)),
      hidden_(hidden_width > 0
                  ? std::optional(nn::default_linear(nn::Scope(*this) / "classifier" / 0, model.width, hidden_width))
                  : std::nullopt),
      classifier_(nn::default_linear(nn::Scope(*this) / "classifier" / 1, hidden_ ? hidden_width : model.width,
                                     model.classes.value_or(kDefaultClasses))) {}

at::Tensor Vrwkv::classify(const at::Tensor& embedding) {
  return classifier_(hidden_ ? (*hidden_)(embedding).tanh() : embedding);
}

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

std::optional<Architecture::Inferred> Vrwkv::infer(NamedTensors& tensors, const std::string& bonus,
                                                   const std::string& channel_mix) {
  const auto found = tensors.find("layers.0." + bonus);
  if (found == tensors.end() || found->second.dim() == 0) return std::nullopt;
  NamedTensors renamed = tensors;
  // OpenGVLab's names for the head.
  rename_beginnings(renamed, {{"head.fc.", "classifier.1."},
                              {"head.0.", "classifier.0."},
                              {"head.2.", "classifier.1."},
                              {"head.", "classifier.1."}});
  auto inferred = infer_sizes(renamed, "patch_embed.projection.weight", "layers.", "classifier.1.weight");
  if (!inferred) return std::nullopt;
  if (found->second.dim() > 1) inferred->model.head_size = found->second.size(-1);
  inferred->model.key_norm = renamed.contains("layers.0." + channel_mix + ".key_norm.weight");
  tensors = std::move(renamed);
  return inferred;
}

class BidirectionalVrwkv::Layer {
 public:
  Layer(const nn::Scope& scope, const ModelSettings& model, std::int64_t index, MakeSpatialMix make_mix)
      : index_(index),
        post_norm_(model.post_norm),
        first_(scope, model, "1"),
        second_(scope, model, "2"),
        spatial_mix_(make_mix(scope / "att", model, {model.width, index, model.depth})),
        channel_mix_(scope / "ffn", model, {model.width, index, model.depth}) {}

  at::Tensor operator()(const at::Tensor& input, Grid grid, const nn::DropPath& drop) const {
    using Branch = nn::DropPath::Branch;
    const at::Tensor drop1 = drop.scales(index_, Branch::kTokenMix), drop2 = drop.scales(index_, Branch::kChannelMix);
    if (post_norm_) {
      const at::Tensor y = ops::residual(input, {spatial_mix_(input, grid)}, drop1, first_.norm, first_.gamma);
      return ops::residual(y, channel_mix_(y, grid), drop2, second_.norm, second_.gamma);
    }
    const auto [x, x_normed] = ops::norm(input, first_.norm);
    const at::Tensor mixed = spatial_mix_(x_normed, grid);
    const auto [y, y_normed] = first_.gamma.defined()
                                   ? ops::norm(ops::residual(x, {mixed}, drop1, {}, first_.gamma), second_.norm)
                                   : ops::add_norm(x, mixed, drop1, second_.norm);
    return ops::residual(y, channel_mix_(y_normed, grid), drop2, {}, second_.gamma);
  }

 private:
  /// The norm and the optional scale around one residual branch.
  struct BranchNorm {
    BranchNorm(const nn::Scope& scope, const ModelSettings& model, const std::string& number)
        : norm(nn::make_norm(scope / ("ln" + number), model.width)) {
      if (model.layer_scale) {
        gamma = scope.parameter("gamma" + number, nn::init::constant({model.width}, *model.layer_scale));
      }
    }

    ops::Norm norm;
    at::Tensor gamma;
  };

  std::int64_t index_;
  bool post_norm_;
  BranchNorm first_, second_;
  SpatialMix spatial_mix_;
  nn::ChannelMix channel_mix_;
};

BidirectionalVrwkv::BidirectionalVrwkv(const ModelSettings& model, MakeSpatialMix make_mix, std::int64_t hidden_width)
    : Vrwkv(model, hidden_width), ln0_(nn::make_norm(nn::Scope(*this) / "layers" / 0 / "ln0", model.width)) {
  for (std::int64_t l = 0; l < model.depth; ++l) {
    layers_.push_back(std::make_shared<Layer>(nn::Scope(*this) / "layers" / l, model, l, make_mix));
  }
}

ops::Layer BidirectionalVrwkv::layer(std::int64_t index, const at::Tensor& /*stem*/, Grid grid,
                                     const nn::DropPath& drop) const {
  return [run = layers_[index], grid, drop](const ops::Tensors& in) { return ops::Tensors{(*run)(in[0], grid, drop)}; };
}

std::optional<Architecture::Inferred> BidirectionalVrwkv::infer(NamedTensors& tensors, const std::string& bonus) {
  auto inferred = Vrwkv::infer(tensors, bonus, "ffn");
  if (!inferred) return std::nullopt;
  // Post-norm leaves no trace in the keys, but every published model has it together with layer scale.
  const bool scaled = tensors.contains("layers.0.gamma1");
  if (scaled) inferred->model.layer_scale = 1;
  inferred->model.post_norm = scaled;
  inferred->assumptions.emplace_back(scaled ? "model.post_norm=true" : "model.post_norm=false");
  return inferred;
}

}  // namespace keel::models
