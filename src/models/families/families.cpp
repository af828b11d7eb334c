#include "models/families/families.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>

#include "config/keys.h"
#include "config/stored.h"
#include "core/json.h"
#include "core/text.h"
#include "keel/error.h"
#include "models/families/imagenet.h"
#include "models/families/notes.h"
#include "models/families/renaming.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/transformer.h"
#include "nn/patches.h"

namespace keel::models {
namespace {

bool is_built_in(const std::string& arch) {
  return arch == "vit" || arch == "vit_rwkv7" || arch == "vrwkv6" || arch == "vrwkv7";
}

struct Family {
  std::string name;
  /// How its own code resizes the position table of a ViT.
  std::string position_resize = "antialias";
};

Family hugging_face_family(const ModelSettings& model, bool is_deit) {
  if (model.layer_scale) return {"Hugging Face's DINOv2", model.registers > 0 ? "antialias" : "plain"};
  return {is_deit ? "Hugging Face's DeiT" : "Hugging Face's ViT", "plain"};
}

Family vit_family(const Traces& traces, const ModelSettings& model, const Notes& notes) {
  if (traces.is_hugging_face) return hugging_face_family(model, traces.has_distillation_token);
  if (traces.is_proteus || notes.are_of_proteus()) return {"Proteus's ViT student", "offset"};
  if (model.mask_token) return {"DINOv2", model.registers > 0 ? "antialias" : "offset"};
  if (traces.has_decoder) return {"MAE, without its decoder", "plain"};
  if (model.pool == "mean" && !notes.are_of_timm()) return {"MAE, fine-tuned", "plain"};
  if (model.pool == "distilled") return {"distilled DeiT"};
  if (model.layer_scale && !model.class_position && model.registers == 0) return {"DeiT-III"};
  return {"timm's ViT or DeiT"};
}

Family family_of(const Traces& traces, const ModelSettings& model, const Notes& notes) {
  if (model.arch == "vit") return vit_family(traces, model, notes);
  if (model.arch == "vit_rwkv7") return {"Proteus's RWKV7 student, from new-vrwkv"};
  if (model.arch == "vrwkv7") return {"new-vrwkv's VRWKV7"};
  if (model.arch == "vrwkv6") return {model.key_norm ? "new-vrwkv's VRWKV6" : "OpenGVLab's VRWKV6"};
  return {"a backbone that this program has registered"};
}

InputError unknown_family(const Weights& weights, const Notes& notes) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kMarks{
      {{".att.spatial_decay", "the first VRWKV, on RWKV-4"},
       {"relative_position_bias_table", "Swin or BEiT"},
       {"layer1.0.conv1.weight", "a ResNet"},
       {"embedder.embedder.convolution.weight", "a ResNet"},
       {"conv_dw.weight", "a ConvNeXt or a MobileNet"},
       {"dwconv.weight", "a ConvNeXt"},
       {"encoder_layer_0.self_attention.in_proj_weight", "torchvision's ViT"},
       {"vision_model.embeddings.patch_embedding.weight", "CLIP or SigLIP"}}};
  std::string looks = notes.model_name();
  std::vector<std::string> keys;
  for (const auto& [key, tensor] : weights.tensors) {
    keys.push_back(excerpt(key));
    for (const auto& [ending, name] : kMarks) {
      if (key.ends_with(ending)) looks = name;
    }
  }
  const std::string hint = looks.empty() ? "their keys are " + list_some(keys) : "they look like " + looks;
  return {fmt::format("the {} in {} are not those of any known backbone{}.", count_of(std::ssize(keys), "tensor"),
                      weights.file.string(), keys.empty() ? "" : ": " + hint),
          "Give weights of new-vrwkv, Proteus, OpenGVLab's VRWKV6, DINOv2, MAE, or a ViT or DeiT of timm or Hugging "
          "Face, under their original key names."};
}

/// What a ViT's family usually has, where that differs from Keel's defaults.
void assume_for_vit(const Family& family, const Traces& traces, Recognised& found) {
  ModelSettings& model = found.settings.model;
  DataSettings& data = found.settings.data;
  model.position_resize = family.position_resize;
  if (model.mask_token && model.patch_size == 14 && model.image_size == ImageSize{518, 518}) {
    model.image_size = {224, 224};
    found.assumptions.emplace_back("model.image_size=224");
  }
  if (!traces.is_hugging_face || model.layer_scale) return;
  model.norm_eps = 1e-12;
  found.assumptions.emplace_back("model.norm_eps=1e-12");
  data.mean = data.std = {0.5, 0.5, 0.5};
  data.fit = "stretch";
  if (traces.has_distillation_token) return;
  data.crop_ratio = 1;
  data.interpolation = "bilinear";
}

/// Takes what the notes state, in place of what was assumed.
void take_notes(const Notes& notes, Recognised& found) {
  found.stated = notes.apply_to(found.settings);
  for (const std::string& key : found.stated) {
    std::erase_if(found.assumptions, [&](const std::string& text) { return text.find(key) != std::string::npos; });
  }
  if (std::ranges::count(found.stated, "data.mean") > 0) return;
  found.assumptions.emplace_back(found.settings.data.mean == DataSettings().mean
                                     ? "ImageNet's preprocessing (data.*)"
                                     : "Hugging Face's preprocessing, with a mean and std of 0.5 (data.*)");
}

/// A stated size whose patches fill the position table leaves no row for the class token.
void settle_class_position(const NamedTensors& tensors, Recognised& found) {
  ModelSettings& model = found.settings.model;
  if (model.arch != "vit" || std::ranges::count(found.stated, "model.image_size") == 0) return;
  if (nn::grid_of(model.image_size, model.patch_size).tokens() == size_of(tensors, "pos_embed", 1)) {
    model.class_position = false;
    std::erase_if(found.assumptions, [](const std::string& text) { return text.starts_with("model.class_position"); });
  }
}

}  // namespace

Recognised recognise(Weights& weights) {
  const Notes notes(weights);
  NamedTensors tensors = weights.tensors;
  Traces traces;
  auto inferred = infer(tensors);
  if (!inferred || is_built_in(inferred->model.arch)) {  // any other backbone knows its keys as they are
    tensors = weights.tensors;
    traces = rename_to_originals(tensors);
    inferred = infer(tensors);
  }
  if (!inferred) throw unknown_family(weights, notes);
  weights.tensors = std::move(tensors);

  // Through text, so that inferred sizes are held to the same bounds as typed ones.
  const Settings settings = config::from_stored(config::to_stored({.model = inferred->model}), weights.file.string());
  const Family family = family_of(traces, settings.model, notes);
  Recognised found{.family = family.name, .settings = settings, .assumptions = inferred->assumptions};
  if (settings.model.arch == "vit") {
    notes.refuse_other_vits(settings.model);
    assume_for_vit(family, traces, found);
  }
  take_notes(notes, found);
  settle_class_position(weights.tensors, found);
  const std::int64_t classes = settings.model.classes.value_or(0);
  if (weights.class_names.empty()) weights.class_names = notes.class_names(classes);
  if (weights.class_names.empty() && could_be_imagenet({}, classes)) {
    found.assumptions.emplace_back("ImageNet's classes where the data has WordNet ids");
  }
  return found;
}

std::vector<std::string> overrides_for_bare(const NamedTensors& tensors, Settings settings) {
  if (!is_built_in(settings.model.arch)) return {};
  Weights bare{.tensors = tensors};
  const Settings assumed = recognise(bare).settings;
  // The tensors show these, or they make no difference to them.
  std::vector<std::string> keys = config::keys_of_weights();
  for (const char* key : {"model.classes", "model.layer_scale", "model.mask_token"}) std::erase(keys, key);
  if (settings.model.arch != "vit") std::erase(keys, "model.position_resize");
  if (settings.model.arch.starts_with("vit")) std::erase(keys, "model.key_norm");
  // Nor is a ratio lost that auto comes to.
  const auto [height, width] = settings.model.image_size;
  if (settings.data.crop_ratio == (std::max(height, width) > 32 ? 0.875 : 1)) settings.data.crop_ratio.reset();

  std::vector<std::string> overrides;
  for (const std::string& name : keys) {
    const config::Key& key = *config::find_key(name);
    if (key.get(settings) == key.get(assumed)) continue;
    std::string value = to_line(key.get(settings));
    std::erase_if(value, [](char c) { return c == '"' || c == '[' || c == ']'; });
    overrides.push_back(fmt::format("{}={}", name, value));
  }
  return overrides;
}

ImageSize size_of_positions(const NamedTensors& tensors, const ModelSettings& model) {
  // Other programs' backbones may lay their tables out in any way.
  if (!is_built_in(model.arch)) return model.image_size;
  const std::int64_t class_rows = tensors.contains("cls_token") && model.class_position ? class_tokens(model) : 0;
  const std::int64_t patches = size_of(tensors, "pos_embed", 1) - class_rows;
  const bool fits = patches < 1 || patches == nn::grid_of(model.image_size, model.patch_size).tokens();
  return fits ? model.image_size : squarest_size(patches, model.patch_size);
}

}  // namespace keel::models
