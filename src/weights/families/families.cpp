#include "weights/families/families.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "config/stored.h"
#include "core/text.h"
#include "keel/error.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/transformer.h"
#include "nn/patches.h"
#include "weights/families/imagenet.h"
#include "weights/families/notes.h"
#include "weights/families/vit_variants.h"
#include "weights/families/vmamba.h"

namespace keel::weights {
namespace {

struct Family {
  std::string name;
  /// How its own code resizes the position table of a ViT.
  std::string position_resize = "antialias";
  /// Whether its own code and all its published weights have ImageNet's mean and std.
  bool normalises_as_imagenet = true;
};

Family vit_family(const KeyHints& hints, const ModelSettings& model, const Notes& notes) {
  if (variant_of(model)) return {};  // which vit_variants.cpp describes
  // TIPS has DINOv2's keys too, with one register and no normalisation.
  const bool is_dinov2 = model.layer_scale && model.registers != 1;
  if (hints.is_hugging_face) {
    if (model.layer_scale) return {"Hugging Face's DINOv2", model.registers > 0 ? "antialias" : "plain", is_dinov2};
    return {hints.has_distillation_token ? "Hugging Face's DeiT" : "Hugging Face's ViT", "plain", false};
  }
  if (hints.is_proteus || notes.are_from_proteus()) return {"Proteus's ViT student", "offset"};
  if (model.mask_token) return {"DINOv2", model.registers > 0 ? "antialias" : "offset", is_dinov2};
  if (hints.has_decoder) return {"MAE, without its decoder", "plain"};
  if (model.pool == "mean" && !notes.are_from_timm()) return {"MAE, fine-tuned", "plain", false};
  if (model.pool == "distilled") return {"distilled DeiT"};
  if (model.layer_scale && !model.class_position && model.registers == 0) return {"DeiT-III"};
  return {"timm's ViT or DeiT", "antialias", false};
}

Family family_of(const KeyHints& hints, const ModelSettings& model, const Notes& notes) {
  if (model.arch == "vit") return vit_family(hints, model, notes);
  if (model.arch == "vit_rwkv7") return {"Proteus's RWKV7 student, from new-vrwkv"};
  if (model.arch == "vrwkv7") return {"new-vrwkv's VRWKV7"};
  if (model.arch == "vmamba") return {"VMamba"};
  if (model.arch == "vrwkv4") return {"OpenGVLab's Vision-RWKV"};
  if (model.arch == "vrwkv6") return {model.key_norm ? "new-vrwkv's VRWKV6" : "OpenGVLab's VRWKV6"};
  return {"a backbone that this program has registered"};
}

/// What a ViT's family usually has, where that differs from Keel's defaults.
void assume_for_vit(const Family& family, const KeyHints& hints, Recognised& found) {
  ModelSettings& model = found.settings.model;
  DataSettings& data = found.settings.data;
  model.position_resize = family.position_resize;
  if (model.mask_token && model.patch_size == 14 && model.image_size == ImageSize{518, 518}) {
    model.image_size = {224, 224};
    found.assumptions.emplace_back("model.image_size=224");
  }
  if (!hints.is_hugging_face || model.layer_scale) return;
  model.norm_eps = 1e-12;
  found.assumptions.emplace_back("model.norm_eps=1e-12");
  data.fit = "stretch";
  if (hints.has_distillation_token) return;
  data.crop_ratio = 1;
  data.interpolation = "bilinear";
}

/// Counts whole patches, since timm and transformers leave out the rest.
Grid stated_grid(const Recognised& found) {
  const std::int64_t patch = found.settings.model.patch_size;
  return {found.table_size[0].get<std::int64_t>() / patch, found.table_size[1].get<std::int64_t>() / patch};
}

/// A stated size whose patches fill the position table leaves no row for the class token.
void infer_class_position(const NamedTensors& tensors, Recognised& found) {
  ModelSettings& model = found.settings.model;
  if (!model.class_token || (found.table_size.is_null() && !found.is_stated("model.image_size"))) return;
  const Grid grid =
      found.table_size.is_null() ? nn::grid_of(model.image_size, model.patch_size, model) : stated_grid(found);
  if (grid.tokens() == models::size_of(tensors, "pos_embed", 1)) {
    model.class_position = false;
    std::erase_if(found.assumptions, [](const std::string& text) { return text.starts_with("model.class_position"); });
  }
}

/// Keel reads the grid off the number of rows, and must arrive at the one that the notes give.
void check_table(const Weights& weights, const Recognised& found) {
  if (found.table_size.is_null()) return;
  const ModelSettings& model = found.settings.model;
  const Grid read = nn::grid_of(size_of_positions(weights.tensors, model), model.patch_size, model);
  if (stated_grid(found) == read) return;
  throw InputError(fmt::format("Keel reads the position table of {} as one of {} x {} patches, but {}.",
                               weights.file.string(), read.rows, read.columns, found.table_source),
                   "Use other weights. If that entry is not true of them, correct it in a copy.");
}

/// The number of positions does not show the shape of a grid that is not square. With a class token, it may also be
/// a square grid without a row for that token, as FlexiViT's is.
void ask_about_grid(const NamedTensors& tensors, Recognised& found) {
  const ModelSettings& model = found.settings.model;
  const ImageSize table = size_of_positions(tensors, model);
  const bool is_stated = found.covers("model.image_size") && table == model.image_size;
  if (table.height == table.width || !found.table_size.is_null() || is_stated) return;
  MissingSetting setting{
      .keys = {"model.image_size"},
      .cause = "nothing says for which grid of patches its positions are",
      .fix = fmt::format("model.image_size=HEIGHT,WIDTH as it was trained, such as {},{}", table.height, table.width)};
  if (tensors.contains("cls_token") && models::is_square(models::size_of(tensors, "pos_embed", 1))) {
    setting.keys.emplace_back("model.class_position");
    setting.fix += ", with model.class_position=true, or false if the table has no row for the class token";
  }
  found.missing.push_back(setting);
}

/// What a ViT's tensors cannot show, where neither its notes nor its family decide it.
void ask_about_vit(const Family& family, const KeyHints& hints, const Notes& notes, Recognised& found) {
  const ModelSettings& model = found.settings.model;
  if (hints.has_bare_gammas && !model.class_position && !found.is_known_model) {
    found.missing.push_back(
        {.keys = {"model.arch"},
         .cause = "RoPE-ViT, whose rotary positions Keel does not have, has the same keys and shapes",
         .fix = "model.arch=vit if you know that they are DeiT-III's"});
  }
  // Of the ViTs whose MLP has an unusual width, Keel knows the heads only of DINOv3 and of transformers' image towers.
  const bool is_unusual = model.mlp_width && !models::is_rotary(model) && !(variant_of(model) && hints.is_hugging_face);
  if ((model.width % 64 != 0 || is_unusual) && !found.covers("model.head_size")) {
    found.missing.push_back({.keys = {"model.head_size"},
                             .cause = "nothing says how many heads it has",
                             .fix = fmt::format("model.head_size=N, for {} over its heads", model.width)});
  }
  if (variant_of(model)) return;
  if (model.image_size.height % model.patch_size != 0 || model.image_size.width % model.patch_size != 0) {
    found.missing.push_back(
        {.keys = {"model.image_size"},
         .cause = fmt::format("its input of {} x {} pixels ends in parts of patches, which its own code leaves out",
                              model.image_size.height, model.image_size.width),
         .fix = fmt::format("model.image_size=N, a multiple of {}", model.patch_size)});
  }
  if (family.normalises_as_imagenet || notes.imply_imagenet_normalisation()) return;
  std::vector<std::string> keys{"data.mean", "data.std"};
  std::erase_if(keys, [&](const std::string& key) { return found.covers(key); });
  if (keys.empty()) return;
  found.missing.push_back({.keys = keys,
                           .cause = "nothing says with which mean and std it was trained",
                           .fix = "data.mean=0.5 data.std=0.5 for Google's ViTs and most of timm's vit_*, or "
                                  "data.mean=0.485,0.456,0.406 data.std=0.229,0.224,0.225 for DeiT, DINO and MAE"});
}

void list_assumptions(Recognised& found) {
  const auto asks_for_mean = [](const MissingSetting& setting) { return setting.keys.front() == "data.mean"; };
  for (const std::string& key : found.stated) {
    std::erase_if(found.assumptions, [&](const std::string& text) { return text.find(key) != std::string::npos; });
  }
  if (variant_of(found.settings.model)) return;  // which has listed its own preprocessing
  if (std::ranges::any_of(found.missing, asks_for_mean)) {
    if (found.is_stated("data.crop_ratio")) return;
    found.assumptions.emplace_back("the family's usual resize (data.fit, data.crop_ratio, data.interpolation)");
  } else if (!found.is_stated("data.mean")) {
    found.assumptions.emplace_back("ImageNet's preprocessing (data.*)");
  }
}

/// transformers' NaFlex embeds its patches by a matrix, where the others have a convolution.
void refuse_naflex(const Weights& weights, const Notes& notes) {
  const auto is_flat_embedding = [](const auto& item) {
    return item.first.ends_with("embeddings.patch_embedding.weight") && item.second.dim() == 2;
  };
  if (std::ranges::none_of(weights.tensors, is_flat_embedding) && !notes.model_name().starts_with("naflex")) return;
  throw InputError(
      weights.file.string() + " is a NaFlex model, which gives each image its own grid of patches, and Keel does not.",
      "Use a SigLIP 2 of fixed resolution, such as hf:google/siglip2-base-patch16-224.");
}

/// Gives the tensors Keel's names. Throws InputError.
std::pair<Architecture::Inferred, KeyHints> identify(Weights& weights, const Notes& notes) {
  constexpr int kMostWrappers = 8;
  NamedTensors unwrapped = weights.tensors;
  for (int wrappers = 0; wrappers <= kMostWrappers; ++wrappers) {
    NamedTensors tensors = unwrapped;
    KeyHints hints;
    auto inferred = models::infer(tensors);
    if (!inferred || is_built_in(inferred->model.arch)) {  // any other backbone knows its keys as they are
      tensors = unwrapped;
      hints = rename_to_originals(tensors);
      inferred = models::infer(tensors);
    }
    if (inferred) {
      weights.tensors = std::move(tensors);
      return {*inferred, hints};
    }
    if (!remove_common_prefix(unwrapped)) break;
  }
  refuse_naflex(weights, notes);
  std::vector<std::string> keys;
  keys.reserve(weights.tensors.size());
  for (const auto& item : weights.tensors) keys.push_back(excerpt(item.first));
  throw InputError(
      fmt::format("the {} in {} are not those of any known backbone{}{}.", count_of(std::ssize(keys), "tensor"),
                  weights.file.string(), keys.empty() ? "" : ": their keys are " + list_some(keys),
                  notes.model_name().empty() ? "" : ", and their config.json names " + excerpt(notes.model_name())),
      "Give weights of new-vrwkv, Proteus, VMamba, Vision-RWKV, DINOv2, DINOv3, MAE, or a ViT, DeiT, CLIP or SigLIP "
      "of timm or Hugging Face, under their original key names.");
}

}  // namespace

bool is_built_in(const std::string& arch) {
  return arch == "vit" || arch == "vit_rwkv7" || arch == "vmamba" || arch == "vrwkv4" || arch == "vrwkv6" ||
         arch == "vrwkv7";
}

Recognised recognise(Weights& weights) {
  const Notes notes(weights);
  const auto [inferred, hints] = identify(weights, notes);
  if (inferred.model.arch == "vmamba") refuse_other_vmambas(weights);

  // Through text, so that inferred sizes are held to the same bounds as typed ones.
  const Settings settings = config::from_stored(config::to_stored({.model = inferred.model}), weights.file.string());
  const Family family = family_of(hints, settings.model, notes);
  Recognised found{.family = family.name, .settings = settings, .assumptions = inferred.assumptions};
  // Early releases of Keel exported a .pth without a description, and did not turn images by their EXIF tags.
  const bool is_plain_export = weights.notes.contains("keel export");
  if (is_plain_export) found.settings.data = config::from_stored(R"({"data": {"exif": false}})", "").data;
  found.settings.data.fit = "crop";
  if (settings.model.arch == "vrwkv4" && weights.tensors.contains("classifier.0.weight") && !is_plain_export) {
    found.settings.data.crop_ratio = 1;  // as the trainer of VRWKV-L evaluates
    found.assumptions.emplace_back("data.crop_ratio=1");
  }
  const bool is_vit = settings.model.arch == "vit";
  if (variant_of(settings.model)) {
    assume_for_variant(weights, hints, found);
  } else if (is_vit) {
    assume_for_vit(family, hints, found);
  }
  notes.read_into(found, is_built_in(settings.model.arch));
  if (is_vit && !models::is_rotary(settings.model)) {
    infer_class_position(weights.tensors, found);
    check_table(weights, found);
  }
  if (is_built_in(settings.model.arch) && !is_plain_export) {
    if (!models::is_rotary(settings.model)) ask_about_grid(weights.tensors, found);
    if (variant_of(settings.model)) ask_about_variant(weights, hints, found);
    if (is_vit) ask_about_vit(family, hints, notes, found);
  }
  list_assumptions(found);
  const std::int64_t classes = settings.model.classes.value_or(0);
  if (weights.class_names.empty()) weights.class_names = notes.class_names(classes);
  if (weights.class_names.empty() && could_be_imagenet({}, classes)) {
    found.assumptions.emplace_back("ImageNet's classes where the data has WordNet ids");
  }
  return found;
}

ImageSize size_of_positions(const NamedTensors& tensors, const ModelSettings& model) {
  // Other programs' backbones may lay their tables out in any way.
  if (!is_built_in(model.arch)) return model.image_size;
  const std::int64_t class_rows =
      tensors.contains("cls_token") && model.class_position ? models::class_tokens(model) : 0;
  const std::int64_t patches = models::size_of(tensors, "pos_embed", 1) - class_rows;
  const bool fits = patches < 1 || patches == nn::grid_of(model.image_size, model.patch_size, model).tokens();
  return fits ? model.image_size : models::squarest_size(patches, model.patch_size);
}

}  // namespace keel::weights
