// The Vision Transformer, whose options make it DeiT, MAE's encoder, DINOv2, DINOv3, or the image tower of CLIP or
// SigLIP.
#include <ATen/ops/cat.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "core/text.h"
#include "models/footprints.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/transformer.h"
#include "nn/init.h"
#include "nn/rotary.h"

namespace keel::models::vit {
namespace {

using at::Tensor;

constexpr std::array<std::string_view, 6> kBiasedLayers{"patch", "q", "k", "v", "proj", "mlp"};

/// If q, k and v all have a bias, it is qkv.bias. Otherwise those that exist are q_bias, k_bias and v_bias, as in timm.
class Attention {
 public:
  Attention(const nn::Scope& scope, const ModelSettings& model)
      : head_size_(model.head_size),
        qkv_(vit_linear(scope / "qkv", model.width, 3 * model.width, has_all_biases(model))),
        proj_(vit_linear(scope / "proj", model.width, model.width, has_bias(model, "proj"))) {
    if (has_all_biases(model)) return;
    for (const std::string part : {"q", "k", "v"}) {
      biases_.push_back(has_bias(model, part) ? scope.parameter(part + "_bias", nn::init::constant({model.width}, 0))
                                              : Tensor());
    }
  }

  Tensor operator()(const Tensor& x, const Tensor& rotations, std::int64_t kept) const {
    const Tensor joined = project(x).unflatten(-1, {3, -1, head_size_});
    const auto output = [&](const Tensor& y) { return proj_(y.transpose(1, 2).flatten(2)); };
    if (!rotations.defined() && kept == x.size(1)) return output(ops::attention(joined));
    const auto qkv = joined.unbind(2);  // each [B, T, H, N]
    const auto placed = [&](const Tensor& z) { return rotations.defined() ? nn::rotate(z, rotations) : z; };
    const Tensor q = placed(first_tokens(qkv[0], kept)), k = placed(qkv[1]), &v = qkv[2];
    return output(ops::attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)));
  }

 private:
  static bool has_all_biases(const ModelSettings& model) {
    return has_bias(model, "q") && has_bias(model, "k") && has_bias(model, "v");
  }

  [[nodiscard]] Tensor project(const Tensor& x) const {
    if (std::ranges::none_of(biases_, &Tensor::defined)) return qkv_(x);
    ops::Tensors parts = biases_;
    std::ranges::replace_if(parts, std::not_fn(&Tensor::defined), qkv_.weight().new_zeros({x.size(-1)}));
    // Cast here, since the cache of cast weights would hold on to each pass's new tensor.
    return ops::linear(x, qkv_.weight(), at::cat(parts).to(ops::product_type(x)));
  }

  std::int64_t head_size_;
  nn::Linear qkv_, proj_;
  ops::Tensors biases_;
};

std::shared_ptr<Backbone> create(const ModelSettings& model) {
  const auto attention = [&](const nn::Scope& scope, std::int64_t /*index*/) { return Attention(scope, model); };
  return std::make_shared<Transformer>(model, attention, ops::Keep::kEverything);
}

std::optional<SettingProblem> check_positions(const ModelSettings& model) {
  const std::int64_t periods = std::ssize(model.rope_periods);
  if (!is_rotary(model)) {
    if (periods == 0) return std::nullopt;
    return SettingProblem{"model.rope_periods", "is set, but the positions are learned.",
                          "Remove it, or use model.positions=rope."};
  }
  if (model.head_size % 4 != 0) {
    return SettingProblem{"model.head_size",
                          fmt::format("is {}, and rotary positions need a multiple of 4.", model.head_size),
                          "Use model.head_size=64, for example."};
  }
  if (periods == 0 || 4 * periods == model.head_size) return std::nullopt;
  return SettingProblem{"model.rope_periods",
                        fmt::format("has {}, but heads of {} (model.head_size) need {}.", count_of(periods, "period"),
                                    model.head_size, model.head_size / 4),
                        fmt::format("Use model.head_size={}, or give other periods.", 4 * periods)};
}

std::optional<SettingProblem> check(const ModelSettings& model) {
  if (auto problem = check_built_in(model)) return problem;
  if (!model.class_token && (!pools_patches(model) || model.pool == "class_mean")) {
    return SettingProblem{"model.pool", fmt::format("is {}, but model.class_token is false.", model.pool),
                          "Use model.pool=attention, normed_mean or mean."};
  }
  for (const std::string& layer : model.without_bias ? split(*model.without_bias, ',') : std::vector<std::string>()) {
    if (std::ranges::count(kBiasedLayers, layer) > 0) continue;
    return SettingProblem{"model.without_bias", fmt::format("names {}, which is no layer with a bias.", excerpt(layer)),
                          fmt::format("Give some of {}.", fmt::join(kBiasedLayers, ", "))};
  }
  return check_positions(model);
}

/// Other ViTs that lack a bias, such as EVA-02, also have parts that no tensor shows. So only these two may lack one.
void infer_biases(const NamedTensors& tensors, ModelSettings& model) {
  std::vector<std::string> absent;
  const auto note_unless = [&](const std::string& layer, const std::string& key, const std::string& other_key = "") {
    if (!tensors.contains(key) && !tensors.contains(other_key)) absent.push_back(layer);
  };
  if (model.pre_norm) note_unless("patch", "patch_embed.proj.bias");
  if (is_rotary(model)) {
    for (const std::string part : {"q", "k", "v"}) {
      note_unless(part, "blocks.0.attn.qkv.bias", "blocks.0.attn." + part + "_bias");
    }
    note_unless("proj", "blocks.0.attn.proj.bias");
    note_unless("mlp", "blocks.0.mlp.fc2.bias", "blocks.0.mlp.w3.bias");
  }
  if (!absent.empty()) model.without_bias = fmt::to_string(fmt::join(absent, ","));
}

/// No shape shows the number of heads. The published sizes have heads of 64, but for the largest of each family.
std::int64_t usual_head_size(const ModelSettings& model) {
  if (model.width % 64 != 0) return model.width;
  if (is_rotary(model)) return model.width == 4096 ? 128 : 64;
  const bool has_16_heads = model.pre_norm || !model.class_token ? model.width > 1024 : model.width == 1280;
  return has_16_heads ? model.width / 16 : 64;
}

// The parts of DINOv3, CLIP and SigLIP count only in the combinations that those have. BEiT too has no position table,
// and the Perception Encoder has both CLIP's norm and SigLIP's pooling, with rotary positions of another kind.
std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  auto inferred = tensors.contains("blocks.0.attn.qkv.weight") ? Transformer::infer(tensors) : std::nullopt;
  if (!inferred) return std::nullopt;
  ModelSettings& model = inferred->model;
  const bool is_like_dinov3 = model.class_token && model.layer_scale && (model.registers > 0 || model.mask_token);
  if ((is_rotary(model) && !is_like_dinov3) || (!model.class_token && model.registers > 0)) return std::nullopt;
  model.pre_norm = tensors.contains("norm_pre.weight") && model.class_token && !model.layer_scale;
  if (!model.class_token && tensors.contains("attn_pool.latent")) model.pool = "attention";
  infer_biases(tensors, model);
  const std::int64_t hidden =
      size_of(tensors, model.mlp == "swiglu" ? "blocks.0.mlp.w3.weight" : "blocks.0.mlp.fc2.weight", 1);
  if (hidden > 0 && hidden != mlp_width(model)) model.mlp_width = hidden;
  model.head_size = usual_head_size(model);
  inferred->assumptions.push_back("model.head_size=" + std::to_string(model.head_size));
  return inferred;
}

const bool kRegistered = register_backbone({
    .name = "vit",
    .create = create,
    .check = check,
    .infer = infer,
    .operators = {"attention"},
    .footprint = vit_footprint,
});

}  // namespace
}  // namespace keel::models::vit
