#include "weights/families/vit_variants.h"

#include <spdlog/fmt/ranges.h>

#include "core/text.h"
#include "models/transformer.h"

namespace keel::weights {
namespace {

/// Meta and the hub name each DINOv3 after its data, in the name of the file or of a folder.
bool is_named(const std::filesystem::path& file, std::string_view data) {
  return lowercase(file.string()).find(data) != std::string::npos;
}

bool is_satellite(const Weights& weights) {
  return is_named(weights.file, "sat493m") && !is_named(weights.file.filename(), "lvd1689m");
}

void assume_for_dinov3(const Weights& weights, const KeyHints& hints, Recognised& found) {
  ModelSettings& model = found.settings.model;
  DataSettings& data = found.settings.data;
  found.family = hints.rope_periods.empty() ? "DINOv3" : "Meta's DINOv3";
  model.norm_eps = 1e-5;
  if (!hints.is_hugging_face) model.image_size = {256, 256};
  found.assumptions.push_back(fmt::format("model.image_size={}", model.image_size.height));
  data.fit = "stretch";
  data.interpolation = "bilinear";
  if (is_satellite(weights)) {
    data.mean = {0.430, 0.411, 0.296};
    data.std = {0.213, 0.156, 0.143};
  }
  if (hints.rope_periods.empty()) return;
  const std::string source = "its rope_embed.periods have values";
  found.state("model.head_size", 4 * hints.rope_periods.size(), source);
  found.state("model.rope_periods", hints.rope_periods, source);
}

void assume_for_clip(const KeyHints& hints, Recognised& found) {
  ModelSettings& model = found.settings.model;
  found.family = "CLIP";
  model.norm_eps = 1e-5;
  if (hints.is_hugging_face && model.classes) model.pool = "raw_mean";
  found.settings.data.mean = {0.48145466, 0.4578275, 0.40821073};
  found.settings.data.std = {0.26862954, 0.26130258, 0.27577711};
}

void assume_for_siglip(Recognised& found) {
  found.family = "SigLIP";
  if (found.settings.model.mlp == "gelu") found.settings.model.mlp = "gelu_tanh";
  found.settings.data.fit = "stretch";
  found.settings.data.mean.fill(0.5);
  found.settings.data.std.fill(0.5);
}

void ask_unless_covered(MissingSetting setting, Recognised& found) {
  std::erase_if(setting.keys, [&](const std::string& key) { return found.covers(key); });
  if (!setting.keys.empty()) found.missing.push_back(std::move(setting));
}

void ask_about_dinov3(const Weights& weights, const KeyHints& hints, Recognised& found) {
  if (!hints.is_hugging_face && hints.rope_periods.empty()) {
    ask_unless_covered({.keys = {"model.positions"},
                        .cause = "ViTs with other rotary positions, or with none, have the same keys",
                        .fix = "model.positions=rope if you know that they are DINOv3's"},
                       found);
  }
  if (hints.has_local_norm && !is_satellite(weights) && !is_named(weights.file, "lvd1689m")) {
    ask_unless_covered({.keys = {"data.mean", "data.std"},
                        .cause = "nothing says whether it was trained on satellite images",
                        .fix = "data.mean=0.430,0.411,0.296 data.std=0.213,0.156,0.143 for sat493m, or "
                               "data.mean=0.485,0.456,0.406 data.std=0.229,0.224,0.225 for lvd1689m"},
                       found);
  }
}

void ask_about_image_tower(const KeyHints& hints, Recognised& found) {
  const ModelSettings& model = found.settings.model;
  if (model.mlp != "swiglu" && (model.pre_norm || !hints.is_hugging_face)) {
    ask_unless_covered({.keys = {"model.mlp"},
                        .cause = "nothing says which activation it has",
                        .fix = "model.mlp=quick_gelu for OpenAI's CLIP, model.mlp=gelu_tanh for SigLIP, or "
                               "model.mlp=gelu for LAION's CLIP and most others"},
                       found);
  }
  if (!hints.is_hugging_face) {
    ask_unless_covered(
        {.keys = {"data.mean", "data.std"},
         .cause = "nothing says with which mean and std it was trained",
         .fix =
             fmt::format("data.mean={} data.std={}, if it keeps those of {}", fmt::join(found.settings.data.mean, ","),
                         fmt::join(found.settings.data.std, ","), model.pre_norm ? "CLIP" : "SigLIP")},
        found);
  } else if (model.classes && !found.is_known_model) {
    ask_unless_covered(
        {.keys = {"model.pool"},
         .cause = "nothing says which features its classifier reads",
         .fix = fmt::format("model.pool={} if it is transformers' class for image classification", model.pool)},
        found);
  }
}

}  // namespace

std::optional<VitVariant> variant_of(const ModelSettings& model) {
  if (model.arch != "vit") return std::nullopt;
  if (models::is_rotary(model)) return VitVariant::kDinov3;
  if (model.pre_norm) return VitVariant::kClip;
  return model.class_token ? std::nullopt : std::optional(VitVariant::kSiglip);
}

void assume_for_variant(const Weights& weights, const KeyHints& hints, Recognised& found) {
  const std::optional<VitVariant> variant = variant_of(found.settings.model);
  found.settings.model.partial_patches = "drop";
  found.settings.data.crop_ratio = 1;
  if (variant == VitVariant::kDinov3) assume_for_dinov3(weights, hints, found);
  if (variant == VitVariant::kClip) assume_for_clip(hints, found);
  if (variant == VitVariant::kSiglip) assume_for_siglip(found);
  const bool is_for_satellites = variant == VitVariant::kDinov3 && is_satellite(weights);
  found.assumptions.push_back(fmt::format("the preprocessing of {}{} (data.mean and the rest of data.*)", found.family,
                                          is_for_satellites ? " for satellite images" : ""));
  if (!hints.is_hugging_face) return;
  found.family = "Hugging Face's " + found.family;
  found.settings.model.position_resize = "plain";
  found.settings.data.crop_rounding = "down";
}

void ask_about_variant(const Weights& weights, const KeyHints& hints, Recognised& found) {
  if (models::is_rotary(found.settings.model)) return ask_about_dinov3(weights, hints, found);
  ask_about_image_tower(hints, found);
}

}  // namespace keel::weights
