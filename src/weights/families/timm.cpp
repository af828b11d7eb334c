// Reads timm's config.json, and the flags that its train.py puts into a checkpoint.
#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "models/transformer.h"
#include "weights/families/notes.h"
#include "weights/families/vit_variants.h"

namespace keel::weights {
namespace {

struct TimmVits {
  int heads;
  std::string_view names;
  /// Whether timm gives them the tanh form of GELU, which it does not for each SigLIP.
  bool has_gelu_tanh = false;
};

/// The architectures of timm that have the equations of Keel's ViT. Others have the same keys and shapes, so a name
/// that is not here is refused. scripts/compare-architectures.sh holds the list to timm.
constexpr auto kTimmVits = std::to_array<TimmVits>({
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
    {4, "vit_xsmall_patch16_clip_224"},
    {8, "vit_medium_patch16_clip_224 vit_medium_patch32_clip_224"},
    {10, "vit_betwixt_patch32_clip_224"},
    {12,
     "vit_base_patch16_clip_224 vit_base_patch16_clip_384 vit_base_patch32_clip_224 vit_base_patch32_clip_256 "
     "vit_base_patch32_clip_384 vit_base_patch32_clip_448 vit_base_patch16_siglip_224 vit_base_patch16_siglip_256 "
     "vit_base_patch16_siglip_384 vit_base_patch16_siglip_512 vit_base_patch16_dinov3"},
    {12, "vit_base_patch32_siglip_256", true},
    {14, "vit_base_patch16_plus_clip_240"},
    {16,
     "vit_large_patch14_clip_224 vit_large_patch14_clip_336 vit_huge_patch14_clip_224 vit_huge_patch14_clip_336 "
     "vit_huge_patch14_clip_378 vit_giant_patch14_clip_224 vit_gigantic_patch14_clip_224 vit_gigantic_patch14_clip_378 "
     "vit_large_patch16_siglip_256 vit_large_patch16_siglip_384 vit_so400m_patch14_siglip_224 "
     "vit_so400m_patch14_siglip_378 vit_so400m_patch14_siglip_384 vit_so400m_patch14_siglip_448 "
     "vit_so400m_patch14_siglip_896 vit_large_patch16_dinov3"},
    {16,
     "vit_large_patch16_siglip_512 vit_so400m_patch16_siglip_256 vit_so400m_patch16_siglip_384 "
     "vit_so400m_patch16_siglip_512 vit_giantopt_patch16_siglip_256 vit_giantopt_patch16_siglip_384",
     true},
    {6, "vit_small_patch16_dinov3 vit_small_plus_patch16_dinov3"},
    {20, "vit_huge_plus_patch16_dinov3"},
    {32, "vit_7b_patch16_dinov3"},
});

bool has_part(const std::string& name, std::string_view part) { return name.find(part) != std::string::npos; }

/// Without the hub's owner, the tag of the weights, or the endings that stood for tags before timm 0.8.
std::string plain_architecture(std::string name) {
  name.erase(0, name.rfind('/') + 1);
  name.resize(std::min(name.find('.'), name.size()));
  for (const std::string_view ending : {"_in21k", "_in21ft1k", "_dino", "_sam"}) {
    if (name.ends_with(ending)) name.resize(name.size() - ending.size());
  }
  return name;
}

/// Without the parts that stand for another activation, pooling or bias.
std::string base_architecture(std::string name) {
  for (const auto& [family, part] :
       {std::pair<std::string, std::string>{"_clip", "_quickgelu"}, {"_siglip", "_gap"}, {"_dinov3", "_qkvb"}}) {
    if (has_part(name, family + part)) name.erase(name.find(family + part) + family.size(), part.size());
  }
  return name;
}

/// Returns its number of heads, or null if the entry is absent.
Note read_architecture(Entries& entries, const std::string& key, Recognised& found) {
  const Note name = entries.read(key);
  const ModelSettings model = found.settings.model;
  if (name.is_null() || model.arch != "vit") return {};
  const std::string plain = name.is_string() ? plain_architecture(name.get<std::string>()) : "";
  const auto* const row = std::ranges::find_if(kTimmVits, [&](const TimmVits& vits) {
    return std::ranges::count(split(vits.names, ' '), base_architecture(plain)) > 0;
  });
  if (row == kTimmVits.end()) entries.refuse(key, "which is not among the plain ViTs that Keel has");
  const bool is_dinov3 = has_part(plain, "_dinov3"), is_clip = has_part(plain, "_clip");
  if (is_dinov3 != models::is_rotary(model)) entries.refuse(key, "whose positions are not those of these tensors");
  found.is_known_model = true;
  if (!variant_of(model) && !is_clip && !has_part(plain, "_siglip")) return row->heads;
  const std::string source = entries.quote(key);
  found.state("model.positions", model.positions, source);
  found.state("model.norm_eps", is_clip || is_dinov3 ? 1e-5 : 1e-6, source);
  const char* gelu = row->has_gelu_tanh ? "gelu_tanh" : "gelu";
  if (model.mlp != "swiglu") found.state("model.mlp", has_part(plain, "_quickgelu") ? "quick_gelu" : gelu, source);
  return row->heads;
}

/// False for an absent entry.
bool is_empty_text(const Note& value) { return value.is_string() && value.get<std::string>().empty(); }

/// The tensors of timm's DINOv3 fit both its class token and its mean patch, which is the default.
bool is_pooling_open(const Recognised& found) {
  return models::is_rotary(found.settings.model) && found.settings.model.pool == "class" &&
         !found.is_stated("model.pool");
}

void read_pooling(Entries& entries, const std::string& key, Recognised& found) {
  const ModelSettings& model = found.settings.model;
  const Note value = entries.read(key);
  if (!model.classes && is_empty_text(value)) return;  // which gives all tokens
  if (is_pooling_open(found) && (value == "avg" || value == "token")) {
    found.state("model.pool", value == "avg" ? "normed_mean" : "class", entries.quote(key));
  }
  const bool is_mean = (model.pool.ends_with("mean") && model.pool != "class_mean") || !model.arch.starts_with("vit");
  const char* otherwise = model.pool == "attention" ? "map" : "token";
  entries.require(key, is_mean ? "avg" : otherwise);
}

void assume_default_pooling(Recognised& found) {
  if (is_pooling_open(found) && found.is_known_model) found.state("model.pool", "normed_mean", "");
}

/// timm runs OpenAI's CLIP and some others with the exact GELU unless it is asked for their own. Whoever fine-tunes one
/// keeps the tag and the note, so neither shows which the tensors now need.
void ask_about_quick_gelu(Entries config, Recognised& found) {
  Entries data = config.within("pretrained_cfg");
  const std::string name = config.read("architecture").dump(), tag = data.read("tag").dump();
  const bool was_quick = has_part(data.read("notes").dump(), "QuickGELU") ||
                         has_part(R"("openai" "metaclip_400m" "metaclip_2pt5b" "dfn2b" "dfn5b")", tag);
  if (!was_quick || !found.settings.model.pre_norm || has_part(name, "_quickgelu") ||
      config.within("model_args").has("act_layer")) {
    return;
  }
  found.missing.push_back(
      {.keys = {"model.mlp"},
       .cause = "it was first trained with QuickGELU, and its config.json has timm run it with the exact GELU",
       .fix = "model.mlp=quick_gelu for the original results, or model.mlp=gelu for timm's"});
}

/// Reads the name of the model under `key`, and the arguments of its constructor.
void read_timm_model(Entries& entries, const std::string& key, Entries arguments, Recognised& found) {
  const ModelSettings model = found.settings.model;
  // The arguments come first, since they override what the name stands for.
  if (model.mlp == "swiglu") {
    arguments.require("act_layer", "silu");
  } else {
    found.state_activation(arguments.read("act_layer"), arguments, "act_layer");
  }
  arguments.require("norm_layer", "layernorm");
  if (arguments.has("norm_layer")) found.state("model.norm_eps", 1e-6, arguments.quote("norm_layer"));
  if (variant_of(model) && arguments.read("dynamic_img_pad") == true) {
    found.state("model.partial_patches", "pad", arguments.quote("dynamic_img_pad"));
  }
  const Note heads = read_architecture(entries, key, found);
  if (arguments.has("num_heads")) {
    found.state_heads(arguments.read("num_heads"), arguments.quote("num_heads"));
  } else {
    found.state_heads(heads, entries.quote(key));
  }
  found.read_table_size(arguments, "img_size");
  const bool takes_any_size = arguments.read("dynamic_img_size") == true || arguments.read("strict_img_size") == false;
  if (!found.table_size.is_null() && !takes_any_size) found.state("model.image_size", arguments, "img_size");
  // Without fc_norm, the tensors of a model that reads its mean patch look like those of one with a class token.
  if (model.pool == "class" && arguments.read("global_pool") == "avg") {
    const std::string source = arguments.quote("global_pool final_norm fc_norm");
    if (arguments.read("final_norm") == false) found.state("model.pool", "raw_mean", source);
    if (arguments.read("fc_norm") == false) found.state("model.pool", "normed_mean", source);
  }
  read_pooling(arguments, "global_pool", found);
  arguments.require("embed_dim", model.width);
  arguments.require("depth", model.depth);
  arguments.require("pool_include_prefix", false);
  // The tensors show these, and must fit Keel's model.
  arguments.ignore(
      "patch_size in_chans num_classes mlp_ratio qkv_bias proj_bias qk_norm scale_attn_norm scale_mlp_norm init_values "
      "class_token no_embed_class reg_tokens pos_embed pre_norm final_norm fc_norm "
      "num_reg_tokens swiglu_mlp swiglu_align_to use_fc_norm");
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
  ask_about_quick_gelu(config, found);
  read_timm_model(config, "architecture", config.within("model_args"), found);
  read_pooling(config, "global_pool", found);
  assume_default_pooling(found);
  read_common_entries(config, found);
  config.ignore("num_classes num_features label_names label_descriptions do_pooling");
  // Early releases wrote the entries of pretrained_cfg at the top level.
  const bool is_nested = config.has("pretrained_cfg");
  read_pretrained_cfg(is_nested ? config.within("pretrained_cfg") : config, found);
  if (is_nested) config.refuse_unread();
}

void read_timm_flags(Entries flags, Recognised& found) {
  if (found.settings.model.arch == "vit") {
    read_timm_model(flags, "model", flags.within("model_kwargs"), found);
    read_pooling(flags, "gp", found);
    assume_default_pooling(found);
  }
  if (!flags.has("input_size")) found.state("model.image_size", flags, "img_size");
  read_timm_preprocessing(flags, found);
}

}  // namespace keel::weights
