// Reads timm's config.json, and the flags that its train.py puts into a checkpoint.
#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "weights/families/notes.h"

namespace keel::weights {
namespace {

/// The architectures of timm that have the equations of Keel's ViT, by their number of heads. Others have the same keys
/// and shapes, so a name that is not here is refused. scripts/compare-architectures.sh holds the list to timm.
constexpr std::array<std::pair<int, std::string_view>, 7> kTimmVits{{
    {3, "vit_tiny_patch16_224 vit_tiny_patch16_384 deit_tiny_patch16_224 deit_tiny_distilled_patch16_224"},
    {6,
     "vit_small_patch8_224 vit_small_patch16_224 vit_small_patch16_384 vit_small_patch32_224 vit_small_patch32_384 "
     "vit_small_patch16_36x1_224 vit_small_patch14_dinov2 vit_small_patch14_reg4_dinov2 flexivit_small "
     "deit_small_patch16_224 deit_small_distilled_patch16_224 deit3_small_patch16_224 deit3_small_patch16_384"},
    {8, "deit3_medium_patch16_224"},
    {12,
     "vit_base_patch8_224 vit_base_patch16_224 vit_base_patch16_384 vit_base_patch32_224 vit_base_patch32_384 "
     "vit_base_patch14_dinov2 vit_base_patch14_reg4_dinov2 vit_base_patch14_reg1_tipsv2 flexivit_base "
     "deit_base_patch16_224 deit_base_patch16_384 deit_base_distilled_patch16_224 deit_base_distilled_patch16_384 "
     "deit3_base_patch16_224 deit3_base_patch16_384"},
    {14, "vit_base_patch16_plus_240 vit_base_patch32_plus_256"},
    {16,
     "vit_large_patch14_224 vit_large_patch16_224 vit_large_patch16_384 vit_large_patch32_224 vit_large_patch32_384 "
     "vit_large_patch14_dinov2 vit_large_patch14_reg4_dinov2 vit_large_patch14_reg1_tipsv2 vit_huge_patch14_224 "
     "flexivit_large eva_large_patch14_196 eva_large_patch14_336 deit3_large_patch16_224 deit3_large_patch16_384 "
     "deit3_huge_patch14_224"},
    {24, "vit_giant_patch14_dinov2 vit_giant_patch14_reg4_dinov2 vit_giant_patch14_reg1_tipsv2"},
}};

/// Without the hub's owner, the tag of the weights, or the endings that stood for tags before timm 0.8.
std::string plain_architecture(std::string name) {
  name.erase(0, name.rfind('/') + 1);
  name.resize(std::min(name.find('.'), name.size()));
  for (const std::string_view ending : {"_in21k", "_in21ft1k", "_dino", "_sam"}) {
    if (name.ends_with(ending)) name.resize(name.size() - ending.size());
  }
  return name;
}

/// Returns its number of heads, or null if the entry is absent.
Note read_architecture(Entries& entries, const std::string& key, Recognised& found) {
  const Note name = entries.read(key);
  if (name.is_null() || found.settings.model.arch != "vit") return {};
  const std::string plain = name.is_string() ? plain_architecture(name.get<std::string>()) : "";
  for (const auto& [heads, names] : kTimmVits) {
    if (std::ranges::count(split(names, ' '), plain) == 0) continue;
    found.is_known_model = true;
    return heads;
  }
  entries.refuse(key, "which is not among the plain ViTs that Keel has");
}

/// False for an absent entry.
bool is_empty_text(const Note& value) { return value.is_string() && value.get<std::string>().empty(); }

void read_pooling(Entries& entries, const std::string& key, const ModelSettings& model) {
  const bool gives_all_tokens = !model.classes && is_empty_text(entries.read(key));
  if (!gives_all_tokens) entries.require(key, model.pool == "mean" || !model.arch.starts_with("vit") ? "avg" : "token");
}

/// Reads the name of the model under `key`, and the arguments of its constructor.
void read_timm_model(Entries& entries, const std::string& key, Entries arguments, Recognised& found) {
  const ModelSettings model = found.settings.model;
  const Note heads = read_architecture(entries, key, found);
  if (arguments.has("num_heads")) {
    found.state_heads(arguments.read("num_heads"), arguments.quote("num_heads"));
  } else {
    found.state_heads(heads, entries.quote(key));
  }
  found.read_table_size(arguments, "img_size");
  const bool takes_any_size = arguments.read("dynamic_img_size") == true || arguments.read("strict_img_size") == false;
  if (!found.table_size.is_null() && !takes_any_size) found.state("model.image_size", arguments, "img_size");
  read_pooling(arguments, "global_pool", model);
  arguments.require("embed_dim", model.width);
  arguments.require("depth", model.depth);
  arguments.require("pool_include_prefix", false);
  arguments.require("norm_layer", "layernorm");
  arguments.require("act_layer", model.mlp == "gelu" ? "gelu" : "silu");
  // The tensors show these, and must fit Keel's model.
  arguments.ignore(
      "patch_size in_chans num_classes mlp_ratio qkv_bias proj_bias qk_norm scale_attn_norm scale_mlp_norm init_values "
      "class_token no_embed_class reg_tokens pos_embed pre_norm final_norm fc_norm");
  // These are for training, or for sizes that are not whole patches.
  arguments.ignore(
      "drop_rate pos_drop_rate patch_drop_rate proj_drop_rate attn_drop_rate drop_path_rate weight_init fix_init "
      "strict_img_size dynamic_img_pad");
  arguments.refuse_unread();
}

void read_timm_preprocessing(Entries& data, Recognised& found) {
  Note size = data.read("input_size");
  if (size.is_array() && size.size() == 3) size.erase(0);
  found.state("model.image_size", size, data.quote("input_size"));
  found.state("data.mean", data, "mean");
  found.state("data.std", data, "std");
  found.state("data.crop_ratio", data, "crop_pct");
  if (!is_empty_text(data.read("interpolation"))) found.state("data.interpolation", data, "interpolation");
  const Note mode = data.read("crop_mode");
  if (mode == "center" || mode == "squash") {
    found.state("data.fit", mode == "center" ? "crop" : "stretch", data.quote("crop_mode"));
  } else if (!mode.is_null()) {
    found.ask("data.fit", data.quote("crop_mode"));
  }
}

void read_pretrained_cfg(Entries data, Recognised& found) {
  read_timm_preprocessing(data, found);
  data.require("label_offset", 0);
  // timm uses the test_ entries only when it is asked to.
  data.ignore(
      "architecture tag url file hf_hub_id hf_hub_filename source custom_load fixed_input_size min_input_size "
      "test_input_size test_crop_pct test_pool_size pool_size first_conv classifier num_classes labels label_names "
      "label_descriptions license description origin_url paper_name paper_ids notes");
  data.refuse_unread();
}

}  // namespace

void read_timm_config(Entries config, Recognised& found) {
  read_timm_model(config, "architecture", config.within("model_args"), found);
  read_pooling(config, "global_pool", found.settings.model);
  read_common_entries(config, found.settings.model);
  config.ignore("num_classes num_features label_names label_descriptions do_pooling");
  // Early releases wrote the entries of pretrained_cfg at the top level.
  const bool is_nested = config.has("pretrained_cfg");
  read_pretrained_cfg(is_nested ? config.within("pretrained_cfg") : config, found);
  if (is_nested) config.refuse_unread();
}

void read_timm_flags(Entries flags, Recognised& found) {
  if (found.settings.model.arch == "vit") {
    read_timm_model(flags, "model", flags.within("model_kwargs"), found);
    read_pooling(flags, "gp", found.settings.model);
  }
  if (!flags.has("input_size")) found.state("model.image_size", flags, "img_size");
  read_timm_preprocessing(flags, found);
}

}  // namespace keel::weights
