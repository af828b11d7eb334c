// A ViT as one of transformers' own classes, under the key names that those are published with. Its parts say which.
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

#include "data/transforms/transform.h"
#include "keel/error.h"
#include "models/key_renaming.h"
#include "models/transformer.h"
#include "weights/export/model_export.h"

namespace keel::weights {
namespace transformers_form {
namespace {

using models::rename_beginnings, models::rename_within;

struct Form {
  std::string class_name;
  Json config;
  /// Further arguments of from_pretrained.
  std::string arguments;
};

void require(bool holds, std::string_view family) {
  if (holds) return;
  throw InputError(fmt::format("these weights have parts or a pooling that transformers' {} does not have.", family),
                   "Leave out --for to write timm's form, or export a .safetensors file for keel-torch.");
}

Json common_entries(const ModelSettings& model) {
  const ImageSize size = model.image_size;
  std::string activation = model.mlp == "gelu_tanh" ? "gelu_pytorch_tanh" : model.mlp;
  if (model.mlp == "swiglu") activation = "silu";
  return {{"hidden_size", model.width},
          {"num_hidden_layers", model.depth},
          {"num_attention_heads", model.width / model.head_size},
          {"intermediate_size", models::mlp_width(model)},
          {"hidden_act", activation},
          {"layer_norm_eps", model.norm_eps},
          {"patch_size", model.patch_size},
          {"image_size", size.height == size.width ? Json(size.height) : Json::array({size.height, size.width})}};
}

void drop_head(NamedTensors& tensors) {
  std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("head"); });
}

/// Inserts rows of zeros into the position table, for tokens that have no position.
void insert_positions(NamedTensors& tensors, std::int64_t place, std::int64_t rows) {
  at::Tensor& table = tensors.at("pos_embed");
  table = at::cat({table.slice(1, 0, place), at::zeros({1, rows, table.size(2)}), table.slice(1, place)}, 1);
}

/// Puts all but the classifiers under the prefix.
void nest(NamedTensors& tensors, const std::string& prefix) {
  models::rename_each(tensors, [&](const std::string& key) {
    return key.find("classifier.") == std::string::npos ? prefix + "." + key : key;
  });
}

/// The names that ViT, DeiT and DINOv2 share.
void rename_encoder(NamedTensors& tensors, const ModelSettings& model) {
  if (!model.class_position) insert_positions(tensors, 0, models::class_tokens(model));
  split_parts(tensors, "attn.qkv",
              {"attention.attention.query", "attention.attention.key", "attention.attention.value"});
  rename_within(tensors, "blocks.", {{".attn.proj.", ".attention.output.dense."}});
  rename_beginnings(tensors, {{"pos_embed", "embeddings.position_embeddings"},
                              {"patch_embed.proj.", "embeddings.patch_embeddings.projection."},
                              {"cls_token", "embeddings.cls_token"},
                              {"dist_token", "embeddings.distillation_token"},
                              {"register_tokens", "embeddings.register_tokens"},
                              {"mask_token", "embeddings.mask_token"},
                              {"blocks.", "encoder.layer."},
                              {"norm.", "layernorm."},
                              {"head.", model.pool == "distilled" ? "cls_classifier." : "classifier."},
                              {"head_dist.", "distillation_classifier."}});
}

void rename_layer_scales(NamedTensors& tensors) {
  rename_within(tensors, "blocks.", {{"ls1.gamma", "layer_scale1.lambda1"}, {"ls2.gamma", "layer_scale2.lambda1"}});
}

Form as_vit(NamedTensors& tensors, const ModelSettings& model) {
  // Keel holds DeiT's second token as a register if no head reads it.
  const bool has_two_heads = model.pool == "distilled", is_deit = has_two_heads || model.registers > 0;
  require(!models::pools_patches(model) && model.mlp != "swiglu" && model.registers <= (has_two_heads ? 0 : 1), "ViT");
  if (model.registers > 0) {
    rename_beginnings(tensors, {{"register_tokens", "dist_token"}});
    insert_positions(tensors, model.class_position ? 1 : 0, 1);
  }
  tensors.erase("mask_token");
  rename_within(tensors, "blocks.",
                {{".norm1.", ".layernorm_before."},
                 {".norm2.", ".layernorm_after."},
                 {".mlp.fc1.", ".intermediate.dense."},
                 {".mlp.fc2.", ".output.dense."}});
  rename_encoder(tensors, model);
  const std::string type = is_deit ? "deit" : "vit", stem = is_deit ? "DeiT" : "ViT";
  Json config = common_entries(model);
  config["model_type"] = type;
  if (!model.classes) return {stem + "Model", config, ", add_pooling_layer=False"};
  nest(tensors, type);
  return {stem + "ForImageClassification" + (has_two_heads ? "WithTeacher" : ""), config};
}

Form as_dinov2(NamedTensors& tensors, const ModelSettings& model) {
  ModelSettings usual = model;
  usual.mlp_width.reset();
  const std::int64_t hidden = models::mlp_width(model);
  const bool is_gated = model.mlp == "swiglu";
  require((is_gated ? hidden == models::mlp_width(usual) : hidden % model.width == 0) &&
              model.image_size.height == model.image_size.width &&
              (model.pool == "class" || (model.classes && (model.pool == "class_mean" || model.pool == "normed_mean"))),
          "DINOv2");
  // Its classifier reads the class token and then the mean patch.
  if (model.classes && model.pool != "class_mean") {
    const at::Tensor head = tensors.at("head.weight"), zeros = at::zeros_like(head);
    tensors["head.weight"] = model.pool == "class" ? at::cat({head, zeros}, 1) : at::cat({zeros, head}, 1);
  }
  tensors.emplace("mask_token", at::zeros({1, model.width}));
  rename_layer_scales(tensors);
  rename_within(tensors, "blocks.", {{".w12.", ".weights_in."}, {".w3.", ".weights_out."}});
  rename_encoder(tensors, model);
  const bool has_registers = model.registers > 0;
  const std::string type = has_registers ? "dinov2_with_registers" : "dinov2";
  const std::string stem = has_registers ? "Dinov2WithRegisters" : "Dinov2";
  Json config = common_entries(model);
  config.erase("intermediate_size");
  config.update(
      {{"model_type", type}, {"mlp_ratio", is_gated ? 4 : hidden / model.width}, {"use_swiglu_ffn", is_gated}});
  if (has_registers) config["num_register_tokens"] = model.registers;
  if (model.classes) nest(tensors, type);
  return {stem + (model.classes ? "ForImageClassification" : "Model"), config};
}

Form as_dinov3(NamedTensors& tensors, const ModelSettings& model) {
  const std::int64_t periods = std::ssize(model.rope_periods);
  double base = 100;
  if (!has_rotary_base(model, base) && periods > 1) base = std::pow(model.rope_periods[1], periods);
  if (!has_rotary_base(model, base)) {
    throw InputError("these weights have their own rotary periods, which transformers' DINOv3 cannot hold.",
                     "Add model.rope_periods=[] to take the usual ones, which changes the results slightly.");
  }
  require(model.class_token && !model.pre_norm && (model.pool == "class" || model.pool == "normed_mean"), "DINOv3");
  drop_head(tensors);
  add_missing_layer_scales(tensors, model);
  tensors.emplace("register_tokens", at::zeros({1, 0, model.width}));
  at::Tensor& mask_token = tensors.emplace("mask_token", at::zeros({model.width})).first->second;
  mask_token = mask_token.view({1, 1, model.width});
  split_parts(tensors, "attn.qkv", {"attention.q_proj", "attention.k_proj", "attention.v_proj"});
  split_parts(tensors, ".w12.", {".gate_proj.", ".up_proj."});
  rename_layer_scales(tensors);
  rename_within(tensors, "blocks.",
                {{".attn.proj.", ".attention.o_proj."},
                 {".fc1.", ".up_proj."},
                 {".fc2.", ".down_proj."},
                 {".w3.", ".down_proj."}});
  rename_beginnings(tensors, {{"patch_embed.proj.", "embeddings.patch_embeddings."},
                              {"cls_token", "embeddings.cls_token"},
                              {"register_tokens", "embeddings.register_tokens"},
                              {"mask_token", "embeddings.mask_token"},
                              {"blocks.", "layer."}});
  Json config = common_entries(model);
  config.update({{"model_type", "dinov3_vit"},
                 {"num_register_tokens", model.registers},
                 {"use_gated_mlp", model.mlp == "swiglu"},
                 {"rope_theta", base}});
  for (const auto& [key, layer] : {std::pair<std::string, std::string>{"query", "q"}, {"key", "k"}, {"value", "v"}}) {
    config[key + "_bias"] = models::has_bias(model, layer);
    if (models::has_bias(model, layer)) continue;
    const std::string ending = layer + "_proj.bias";
    std::erase_if(tensors, [&](const auto& item) { return item.first.ends_with(ending); });
  }
  return {"DINOv3ViTModel", config};
}

/// CLIP's or SigLIP's. Their classifiers read the mean patch: CLIP's before the final norm, and SigLIP's after it.
Form as_image_tower(NamedTensors& tensors, const ModelSettings& model) {
  const bool is_clip = model.class_token;
  const std::string type = is_clip ? "clip" : "siglip", stem = is_clip ? "CLIP" : "Siglip";
  const std::string mean = is_clip ? "raw_mean" : "normed_mean";
  const bool classifies = model.classes && model.pool == mean;
  require(model.pre_norm == is_clip && !model.layer_scale && model.registers == 0 && model.mlp != "swiglu" &&
              model.image_size.height == model.image_size.width && !(is_clip && models::has_bias(model, "patch")) &&
              (classifies || model.pool == (is_clip ? "class" : "attention") || (!is_clip && model.pool == mean)),
          stem);
  if (!classifies) drop_head(tensors);
  tensors.erase("mask_token");
  if (is_clip) {
    if (!model.class_position) insert_positions(tensors, 0, 1);
    tensors.erase("patch_embed.proj.bias");
    tensors["cls_token"] = tensors["cls_token"].flatten();
    tensors.emplace("norm.weight", at::zeros({model.width}).add(1));
    tensors.emplace("norm.bias", at::zeros({model.width}));
  }
  tensors["pos_embed"] = tensors["pos_embed"].squeeze(0);
  for (const std::string part : {"weight", "bias"}) {
    const auto q = tensors.extract("attn_pool.q." + part), kv = tensors.extract("attn_pool.kv." + part);
    if (q) tensors["attn_pool.attention.in_proj_" + part] = at::cat({q.mapped(), kv.mapped()});
  }
  split_parts(tensors, "attn.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"});
  rename_within(tensors, "blocks.",
                {{".norm1.", ".layer_norm1."}, {".norm2.", ".layer_norm2."}, {".attn.proj.", ".self_attn.out_proj."}});
  rename_beginnings(tensors, {{"cls_token", "embeddings.class_embedding"},
                              {"pos_embed", "embeddings.position_embedding.weight"},
                              {"patch_embed.proj.", "embeddings.patch_embedding."},
                              {"norm_pre.", "pre_layrnorm."},
                              {"blocks.", "encoder.layers."},
                              {"norm.", "post_layernorm."},
                              {"head.", "classifier."},
                              {"attn_pool.latent", "head.probe"},
                              {"attn_pool.proj.", "head.attention.out_proj."},
                              {"attn_pool.norm.", "head.layernorm."},
                              {"attn_pool.", "head."}});
  nest(tensors, "vision_model");
  Json tower = common_entries(model);
  tower["model_type"] = type + "_vision_model";
  if (!is_clip) tower["vision_use_head"] = model.pool == "attention";
  if (!classifies) return {stem + "VisionModel", tower};
  return {stem + "ForImageClassification", {{"model_type", type}, {"vision_config", tower}}};
}

Form convert(NamedTensors& tensors, const ModelSettings& model) {
  const ImageSize size = model.image_size;
  if (model.partial_patches == "pad" && (size.height % model.patch_size != 0 || size.width % model.patch_size != 0)) {
    throw InputError("model.image_size is not a whole number of patches, and transformers does not pad images.",
                     fmt::format("Give a model.image_size that is a multiple of {}.", model.patch_size));
  }
  add_missing_biases(tensors, model);
  if (models::is_rotary(model)) return as_dinov3(tensors, model);
  if (model.pre_norm || !model.class_token) return as_image_tower(tensors, model);
  return model.layer_scale ? as_dinov2(tensors, model) : as_vit(tensors, model);
}

/// This class of processor takes both kinds of resizing.
Json preprocessor_config(const Settings& settings) {
  const auto sides = [](ImageSize size) { return Json{{"height", size.height}, {"width", size.width}}; };
  const ImageSize enlarged = data::size_before_crop(settings);
  const Json shorter{{"shortest_edge", std::max(enlarged.height, enlarged.width)}};
  return {{"image_processor_type", "BitImageProcessor"},
          {"size", settings.data.fit == "stretch" ? sides(enlarged) : shorter},
          {"resample", settings.data.interpolation == "bicubic" ? 3 : 2},  // Pillow's numbers
          {"do_center_crop", true},
          {"crop_size", sides(settings.model.image_size)},
          {"image_mean", settings.data.mean},
          {"image_std", settings.data.std}};
}

}  // namespace
}  // namespace transformers_form

ExportedModel to_transformers(const VitToExport& vit) {
  NamedTensors tensors = vit.tensors;
  auto [class_name, config, arguments] = transformers_form::convert(tensors, vit.settings.model);
  config["architectures"] = Json::array({class_name});
  std::vector<std::string> differences = preprocessing_differences(vit.settings, "transformers", "down");
  if (class_name.find("Classification") != std::string::npos) {
    std::map<std::string, std::string> labels;
    for (const std::string& name : label_names(vit)) labels.emplace(std::to_string(labels.size()), name);
    config["id2label"] = Json::object_t(labels.begin(), labels.end());
    if (vit.settings.model.multi_label) config["problem_type"] = "multi_label_classification";
  } else if (vit.settings.model.classes) {
    differences.push_back(
        fmt::format("The classifier is left out, since {} has none. timm's form of the model keeps it.", class_name));
  }
  if (models::is_rotary(vit.settings.model) && vit.settings.model.pool == "normed_mean") {
    differences.emplace_back(
        "Its pooler_output is the class token, where keel embed gives the mean patch. timm's form of the model keeps "
        "that.");
  }
  return {.library = "transformers",
          .tensors = std::move(tensors),
          .configs = {{"config.json", config},
                      {"preprocessor_config.json", transformers_form::preprocessor_config(vit.settings)}},
          .loading_lines = fmt::format("import transformers\n"
                                       "model = transformers.{}.from_pretrained(folder{})\n"
                                       "processor = transformers.AutoImageProcessor.from_pretrained(folder)\n",
                                       class_name, arguments),
          .differences = std::move(differences)};
}

}  // namespace keel::weights
