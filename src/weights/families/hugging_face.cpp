// Reads the config.json and the preprocessor_config.json of transformers.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "models/transformer.h"
#include "nn/rotary.h"
#include "weights/families/notes.h"
#include "weights/families/vit_variants.h"

namespace keel::weights {
namespace {

struct ModelType {
  const char* name;
  /// The class of its image processor, as `class_of_processor` names it.
  const char* processor;
  std::optional<VitVariant> variant;
};

constexpr std::array<ModelType, 11> kModelTypes{{{"vit", "ViT"},
                                                 {"vit_mae", "ViT"},
                                                 {"vit_msn", "ViT"},
                                                 {"deit", "DeiT"},
                                                 {"dinov2", "Bit"},
                                                 {"dinov2_with_registers", "Bit"},
                                                 {"dinov3_vit", "DINOv3ViT", VitVariant::kDinov3},
                                                 {"clip", "CLIP", VitVariant::kClip},
                                                 {"clip_vision_model", "CLIP", VitVariant::kClip},
                                                 {"siglip", "Siglip", VitVariant::kSiglip},
                                                 {"siglip_vision_model", "Siglip", VitVariant::kSiglip}}};
/// The classes of transformers whose head reads the same features as Keel's.
constexpr std::array kClassifiers{"ViTForImageClassification",    "ViTMSNForImageClassification",
                                  "DeiTForImageClassification",   "DeiTForImageClassificationWithTeacher",
                                  "Dinov2ForImageClassification", "Dinov2WithRegistersForImageClassification",
                                  "CLIPForImageClassification",   "SiglipForImageClassification"};

bool is_among(const Note& value, const auto& names) {
  return std::ranges::any_of(names, [&](const char* name) { return value == name; });
}

/// Null if Keel does not have it.
const ModelType* find_model_type(const Note& name) {
  const auto* const found = std::ranges::find_if(kModelTypes, [&](const ModelType& type) { return name == type.name; });
  return found == kModelTypes.end() ? nullptr : found;
}

void read_class_of_vit(Entries& config, Recognised& found) {
  const Note name = config.read("model_type"), classes = config.read("architectures");
  const ModelType* type = find_model_type(name);
  if (!name.is_null() && type == nullptr) config.refuse("model_type", "which Keel does not have");
  if (type != nullptr && type->variant != variant_of(found.settings.model)) {
    config.refuse("model_type", "which has other tensors");
  }
  const bool is_classifier = classes.is_array() && classes.size() == 1 && is_among(classes[0], kClassifiers);
  if (found.settings.model.classes && !classes.is_null() && !is_classifier) {
    config.refuse("architectures", "whose head Keel does not know");
  }
  if (type != nullptr) found.is_known_model = true;
}

/// What a config of that type means where it has no entry.
Note defaults_of_model(const ModelType& type, const ModelSettings& model) {
  Note defaults = Note::object();
  const int heads = type.variant == VitVariant::kDinov3 ? 6 : 12;
  if (model.width % heads == 0) defaults["num_attention_heads"] = heads;
  if (std::string_view(type.name) == "vit_msn") defaults["layer_norm_eps"] = 1e-6;
  if (type.variant == VitVariant::kDinov3) defaults["hidden_act"] = "gelu";
  if (type.variant == VitVariant::kClip) defaults["hidden_act"] = "quick_gelu";
  return defaults;
}

/// The entries of the image tower of a whole CLIP or SigLIP.
Entries read_two_towers(Entries config, Recognised& found) {
  // Early releases wrote vision_config_dict, which replaces the other whole.
  Entries tower = config.within(config.has("vision_config_dict") ? "vision_config_dict" : "vision_config");
  read_common_entries(config, found);
  config.ignore("vision_config text_config text_config_dict projection_dim logit_scale_init_value initializer_factor");
  config.refuse_unread();
  return tower;
}

void read_activation(Entries& config, Recognised& found) {
  const ModelSettings& model = found.settings.model;
  if (model.mlp == "swiglu") {  // DINOv2's does not read the entry
    if (variant_of(model) && config.read("hidden_act") != "swish") config.require("hidden_act", "silu");
    return;
  }
  Note name = config.read("hidden_act");
  if (name == "gelu_python") name = "gelu";
  if (is_among(name, std::array{"gelu_pytorch_tanh", "gelu_python_tanh", "gelu_new"})) name = "gelu_tanh";
  found.state_activation(name, config, "hidden_act");
}

void read_dinov3_config(Entries& config, Recognised& found) {
  const ModelSettings model = found.settings.model;
  for (const auto& [key, layer] : {std::pair{"query_bias", "q"},
                                   {"key_bias", "k"},
                                   {"value_bias", "v"},
                                   {"proj_bias", "proj"},
                                   {"mlp_bias", "mlp"}}) {
    config.require(key, models::has_bias(model, layer));
  }
  if (const Note base = config.read("rope_theta"); !base.is_null() && base != 100) {
    if (!base.is_number() || base <= 0) config.refuse("rope_theta", "which is no number above 0");
    found.state("model.rope_periods", nn::rotary_periods(model.head_size, base.get<double>()),
                config.quote("rope_theta"));
  }
  found.state("model.image_size", config, "image_size");
  config.ignore("use_gated_mlp pos_embed_shift pos_embed_jitter pos_embed_rescale return_class_token");
}

void read_table_and_input_size(Entries& config, Recognised& found) {
  found.read_table_size(config, "image_size");
  const Note size = found.table_size;
  // The tensors show neither the shape of a grid that is not square, nor the pixels that an image tower drops.
  if (size.is_array() && (size[0] != size[1] || variant_of(found.settings.model))) {
    found.state("model.image_size", size, config.quote("image_size"));
  }
}

/// Such as "ViT" of ViTImageProcessorFast or ViTFeatureExtractor. Empty if nothing names a class.
std::string class_of_processor(Entries& processor, const Note& model_type) {
  const std::string key = processor.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const Note name = processor.read(key);
  if (name.is_null()) {
    const ModelType* type = find_model_type(model_type);
    return type == nullptr ? "" : type->processor;
  }
  for (const char* stem : {"ViT", "DeiT", "Bit", "CLIP", "Siglip", "DINOv3ViT", "TimmWrapper"}) {
    for (const char* ending : {"ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor"}) {
      if (name == std::string(stem) + ending) return stem;
    }
  }
  processor.refuse(key, "whose steps Keel does not know");
}

/// What a processor of that class does where its file has no entry.
Note defaults_of_processor(const std::string& name) {
  if (name == "ViT") {
    return {{"resample", 2}, {"image_mean", 0.5},         {"image_std", 0.5},
            {"size", 224},   {"default_to_square", true}, {"do_center_crop", false}};
  }
  if (name == "Siglip") {
    return {{"resample", 3},      {"image_mean", 0.5},          {"image_std", 0.5},
            {"size", {224, 224}}, {"default_to_square", false}, {"do_center_crop", false}};
  }
  if (name == "DINOv3ViT") {
    return {{"resample", 2}, {"image_mean", DataSettings().mean}, {"image_std", DataSettings().std},
            {"size", 224},   {"default_to_square", true},         {"do_center_crop", false}};
  }
  if (name == "DeiT") {
    return {{"resample", 3},    {"image_mean", 0.5},         {"image_std", 0.5},      {"size", 256},
            {"crop_size", 224}, {"default_to_square", true}, {"do_center_crop", true}};
  }
  return {{"resample", 3},
          {"image_mean", {0.48145466, 0.4578275, 0.40821073}},
          {"image_std", {0.26862954, 0.26130258, 0.27577711}},
          {"size", 224},
          {"crop_size", 224},
          {"default_to_square", false},
          {"do_center_crop", true}};
}

bool read_switch(Entries& processor, const std::string& key, bool otherwise) {
  const Note value = processor.read(key);
  if (!value.is_null() && !value.is_boolean()) processor.refuse(key, "which is neither true nor false");
  return value.is_null() ? otherwise : value.get<bool>();
}

/// (v f - mean) / std is (v / 255 - mean / s) / (std / s), where s = 255 f.
void read_normalisation(Entries& processor, Recognised& found) {
  processor.set_defaults({{"rescale_factor", 1.0 / 255}});
  const Note factor = processor.read("rescale_factor");
  if (!factor.is_number() || factor <= 0) processor.refuse("rescale_factor", "which is no number above 0");
  double scale = read_switch(processor, "do_rescale", true) ? 255 * factor.get<double>() : 255;
  if (std::abs(scale - 1) < 1e-6) scale = 1;
  const bool normalises = read_switch(processor, "do_normalize", true);
  for (const auto& [name, neutral] : {std::pair<std::string, double>{"mean", 0}, {"std", 1}}) {
    Note values = processor.read("image_" + name);
    if (!normalises) values = neutral;
    if (values.is_number()) values = Note::array({values, values, values});
    for (Note& value : values) {
      if (value.is_number()) value = value.get<double>() / scale;
    }
    found.state("data." + name, values, processor.quote("image_" + name + " do_rescale rescale_factor"));
  }
}

/// A size of transformers as [height, width]. Null unless it gives both.
Note height_and_width(Note size) {
  if (!size.is_object()) return both_sides(size);
  const Note sides = Note::array({size["height"], size["width"]});
  const bool has_others = std::ranges::count_if(size, [](const Note& side) { return !side.is_null(); }) != 2;
  return has_others ? Note() : both_sides(sides);
}

/// [side, side] if the size is that of the shorter side and no more, else null.
Note shorter_side(Note size, bool is_number_square) {
  if (size.is_number()) return is_number_square ? Note() : both_sides(size);
  const auto is_given = [](const Note& side) { return !side.is_null(); };
  return size.is_object() && std::ranges::count_if(size, is_given) == 1 ? both_sides(size["shortest_edge"]) : Note();
}

void read_geometry(Entries& processor, Recognised& found) {
  const std::string source = processor.quote("do_resize size do_center_crop crop_size");
  const bool resizes = read_switch(processor, "do_resize", true);
  const bool crops = read_switch(processor, "do_center_crop", processor.has("crop_size"));
  const bool is_number_square = read_switch(processor, "default_to_square", !found.settings.model.layer_scale);
  const Note size = processor.read("size"), crop = height_and_width(processor.read("crop_size"));
  if (resizes && !crops && size.is_null()) return;

  const Note shorter = shorter_side(size, is_number_square);
  const Note resized = shorter.is_null() ? height_and_width(size) : shorter;
  const Note input = crops ? crop : resized;
  found.state("model.image_size", input, source);
  // Keel resizes to one fixed size, or the shorter side before a crop, and keeps the same share of both sides.
  const auto share = [&](int side) { return input[side].get<double>() / resized[side].get<double>(); };
  if (!resizes || resized.is_null() || input.is_null() || share(0) != share(1) || (!crops && !shorter.is_null())) {
    found.ask("data.fit", source);
    found.ask("data.crop_ratio", source);
    return;
  }
  found.state("data.crop_ratio", share(0), source);
  found.state("data.fit", shorter.is_null() ? "stretch" : "crop", source);
}

}  // namespace

void read_common_entries(Entries& config, Recognised& found) {
  if (found.settings.model.classes && config.read("problem_type") == "multi_label_classification") {
    found.state("model.multi_label", true, config.quote("problem_type"));
  } else if (found.settings.model.classes) {
    config.require("problem_type", "single_label_classification");
  }
  config.ignore(
      "model_type architectures transformers_version _name_or_path _commit_hash dtype torch_dtype id2label label2id "
      "num_labels _num_labels problem_type finetuning_task initializer_range gradient_checkpointing "
      "attn_implementation _attn_implementation _attn_implementation_autoset chunk_size_feed_forward return_dict "
      "output_attentions output_hidden_states torchscript use_bfloat16 tf_legacy_loss use_cache pruned_heads");
  // Releases up to 4 could write those of text models and of generation too.
  for (const char* key : {"is_decoder", "is_encoder_decoder", "add_cross_attention"}) config.require(key, false);
  config.ignore(
      "tie_word_embeddings tie_encoder_decoder max_length min_length do_sample early_stopping num_beams "
      "num_beam_groups diversity_penalty temperature top_k top_p typical_p repetition_penalty length_penalty "
      "no_repeat_ngram_size encoder_no_repeat_ngram_size num_return_sequences output_scores return_dict_in_generate "
      "remove_invalid_values bos_token_id pad_token_id eos_token_id");
}

void read_transformers_config(Entries config, Recognised& found) {
  const ModelSettings model = found.settings.model;
  if (model.arch == "vit") read_class_of_vit(config, found);
  if (const ModelType* type = find_model_type(config.read("model_type")); type != nullptr && model.arch == "vit") {
    if (is_among(type->name, std::array{"clip", "siglip"})) config = read_two_towers(config, found);
    config.set_defaults(defaults_of_model(*type, model));
  }
  read_common_entries(config, found);
  config.require("hidden_size", model.width);
  config.require("num_hidden_layers", model.depth);
  config.require("qkv_bias", true);
  config.require("apply_layernorm", true);
  config.require("interpolate_antialias", model.registers > 0);
  config.require("interpolate_offset", 0);
  read_activation(config, found);
  found.state_heads(config.read("num_attention_heads"), config.quote("num_attention_heads"));
  found.state("model.norm_eps", config, "layer_norm_eps");
  (models::is_rotary(model) ? read_dinov3_config : read_table_and_input_size)(config, found);
  if (!model.classes) config.require("vision_use_head", model.pool == "attention");
  // The tensors show these, and must fit Keel's model.
  config.ignore("patch_size num_channels intermediate_size mlp_ratio use_swiglu_ffn num_register_tokens");
  // These are for training, or for what Keel drops: a pooler, a decoder, the feature maps of a backbone.
  config.ignore(
      "hidden_act hidden_dropout_prob attention_probs_dropout_prob drop_path_rate layerscale_value use_mask_token "
      "mask_ratio norm_pix_loss encoder_stride pooler_act pooler_output_size decoder_hidden_size "
      "decoder_intermediate_size decoder_num_attention_heads decoder_num_hidden_layers out_features out_indices "
      "_out_features _out_indices stage_names reshape_hidden_states attention_dropout dropout initializer_factor "
      "projection_dim vision_use_head");
  config.refuse_unread();
}

void read_processor(Entries processor, const Note& model_type, Recognised& found) {
  const std::string name = class_of_processor(processor, model_type);
  if (name == "TimmWrapper") return;  // which reads config.json
  if (!name.empty()) processor.set_defaults(defaults_of_processor(name));
  read_normalisation(processor, found);
  read_geometry(processor, found);
  Note filter = processor.read("resample");  // Pillow's numbers
  if (filter == 2) filter = "bilinear";
  if (filter == 3) filter = "bicubic";
  found.state("data.interpolation", filter, processor.quote("resample"));
  for (const char* key : {"do_pad", "use_square_size"}) processor.require(key, false);
  processor.ignore(
      "feature_extractor_type processor_class _processor_class _valid_processor_keys do_convert_rgb pad_size "
      "data_format input_data_format device return_tensors disable_grouping");
  processor.refuse_unread();
}

}  // namespace keel::weights
