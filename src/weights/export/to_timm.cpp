// A ViT as timm's VisionTransformer, or as its Eva if the positions are rotary.
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

#include "data/transforms/transform.h"
#include "keel/error.h"
#include "models/key_renaming.h"
#include "models/transformer.h"
#include "weights/export/model_export.h"

namespace keel::weights {
namespace timm_form {
namespace {

void require(bool holds, std::string_view what, std::string_view fix = "") {
  if (holds) return;
  throw InputError(fmt::format("no class of timm can be told to have {}, as these weights do.", what),
                   fmt::format("{}Add --for transformers, or export a .safetensors file for keel-torch.", fix));
}

/// A config cannot hold a class, so the norm's eps and the kind of MLP come with the name of an architecture.
std::string architecture_for(const ModelSettings& model) {
  require(model.pool != "class_mean", "a head that reads both the class token and the mean patch");
  const auto with_eps = [&](double eps, const char* name) {
    require(model.norm_eps == eps, fmt::format("model.norm_eps={}", model.norm_eps),
            fmt::format("model.norm_eps={} changes the results slightly, and needs no other library. ", eps));
    return name;
  };
  if (models::is_rotary(model)) {
    require(has_rotary_base(model, 100), "their own rotary periods",
            "model.rope_periods=[] takes the usual ones, which changes the results. ");
    require(!models::has_bias(model, "k"), "rotary positions and a bias on the keys");
    require(model.class_token && !model.pre_norm && (model.mlp == "gelu" || model.mlp == "swiglu") &&
                (model.pool == "class" || model.pool == "mean" || model.pool == "normed_mean"),
            "rotary positions without DINOv3's other parts");
    return with_eps(1e-5, "vit_base_patch16_dinov3");
  }
  if (model.pool == "distilled") {
    require(model.registers == 0 && model.mlp != "swiglu", "DeiT's two tokens together with registers or SwiGLU");
    return with_eps(1e-6, "deit_base_distilled_patch16_224");
  }
  if (model.mlp == "swiglu") {
    require(model.pool != "attention", "attention pooling together with SwiGLU");
    return with_eps(1e-6, "vit_giant_patch14_dinov2");
  }
  return model.norm_eps == 1e-5 ? "vit_base_patch16_clip_224" : with_eps(1e-6, "vit_base_patch16_224");
}

/// timm rounds the product of this and the width down.
double mlp_ratio(std::int64_t hidden, std::int64_t width) {
  return (static_cast<double>(hidden) + (hidden % width == 0 ? 0 : 0.5)) / static_cast<double>(width);
}

Json common_arguments(const ModelSettings& model) {
  const std::int64_t patch = model.patch_size;
  const Grid grid = nn::grid_of(model.image_size, patch, model);
  const ImageSize whole{.height = grid.rows * patch, .width = grid.columns * patch};
  // timm drops a partial patch only in a model that takes one size.
  const bool drops = whole.height < model.image_size.height || whole.width < model.image_size.width;
  const ImageSize size = drops ? model.image_size : whole;
  const bool is_mean = model.pool.ends_with("mean");
  const char* otherwise = model.pool == "attention" ? "map" : "token";
  return {{"img_size", {size.height, size.width}},
          {"patch_size", patch},
          {"embed_dim", model.width},
          {"depth", model.depth},
          {"num_heads", model.width / model.head_size},
          {"global_pool", is_mean ? "avg" : otherwise},
          {"dynamic_img_size", !drops},
          {"dynamic_img_pad", model.partial_patches == "pad"}};
}

Json to_eva(NamedTensors& tensors, const ModelSettings& model) {
  add_missing_layer_scales(tensors, model);
  split_parts(tensors, "qkv.bias", {"q_bias", "k_bias", "v_bias"});
  std::erase_if(tensors, [](const auto& item) { return item.first.ends_with("k_bias"); });
  split_parts(tensors, ".w12.", {".fc1_g.", ".fc1_x."});
  models::rename_within(tensors, "blocks.", {{"ls1.gamma", "gamma_1"}, {"ls2.gamma", "gamma_2"}, {".w3.", ".fc2."}});
  return {{"mlp_ratio", mlp_ratio(models::mlp_width(model), model.width)},
          {"swiglu_mlp", model.mlp == "swiglu"},
          {"swiglu_align_to", 1},
          {"qkv_bias", true},
          {"num_reg_tokens", model.registers},
          {"use_fc_norm", model.pool == "mean"}};
}

Json to_vision_transformer(NamedTensors& tensors, const ModelSettings& model) {
  const bool is_gated = model.mlp == "swiglu";
  if (is_gated) add_missing_layer_scales(tensors, model);
  models::rename_within(tensors, "blocks.", {{".w12.", ".fc1."}, {".w3.", ".fc2."}});
  at::Tensor& table = tensors.at("pos_embed");
  std::int64_t class_rows = model.class_position ? models::class_tokens(model) : 0;
  // timm's table has rows for the class token and the registers, or for neither.
  if (model.registers > 0 && class_rows > 0) {
    tensors["cls_token"] = tensors["cls_token"] + table.slice(1, 0, 1);
    table = table.slice(1, 1);
    class_rows = 0;
  }
  // With a norm before the layers it has no bias on the patches, so their positions take that.
  if (model.pre_norm) {
    table = table.clone();
    table.slice(1, class_rows).add_(tensors.extract("patch_embed.proj.bias").mapped());
  }
  Json arguments{{"mlp_ratio", mlp_ratio((is_gated ? 2 : 1) * models::mlp_width(model), model.width)},
                 {"class_token", model.class_token},
                 {"reg_tokens", model.registers},
                 {"no_embed_class", class_rows == 0},
                 {"pre_norm", model.pre_norm},
                 {"fc_norm", model.pool == "mean"},
                 {"final_norm", model.pool != "raw_mean"},
                 {"pool_include_prefix", model.pool == "attention" && (model.class_token || model.registers > 0)}};
  if (!is_gated) arguments["act_layer"] = model.mlp;
  if (model.layer_scale) arguments["init_values"] = *model.layer_scale;
  return arguments;
}

Json pretrained_cfg(const Settings& settings) {
  const DataSettings& data = settings.data;
  const ImageSize size = settings.model.image_size, enlarged = data::size_before_crop(settings);
  double ratio = data::crop_ratio_of(settings);
  // timm rounds a side over this down, also where that falls just short of a whole number.
  const auto falls_short = [&](std::int64_t side, std::int64_t wanted) {
    return static_cast<double>(side) / ratio < static_cast<double>(wanted);
  };
  if (falls_short(size.height, enlarged.height) || falls_short(size.width, enlarged.width)) ratio *= 1 - 1e-10;
  return {{"input_size", {3, size.height, size.width}},
          {"fixed_input_size", false},
          {"interpolation", data.interpolation == "bicubic" ? "bicubic" : "bilinear"},
          {"crop_pct", ratio},
          {"crop_mode", data.fit == "stretch" ? "squash" : "center"},
          {"mean", data.mean},
          {"std", data.std},
          {"first_conv", "patch_embed.proj"},
          {"classifier", settings.model.pool == "distilled" ? Json::array({"head", "head_dist"}) : Json("head")}};
}

}  // namespace
}  // namespace timm_form

ExportedModel to_timm(const VitToExport& vit) {
  const ModelSettings& model = vit.settings.model;
  Json config{{"architecture", timm_form::architecture_for(model)},
              {"num_classes", model.classes.value_or(0)},
              {"num_features", model.width},
              {"model_args", timm_form::common_arguments(model)},
              {"pretrained_cfg", timm_form::pretrained_cfg(vit.settings)}};
  if (model.classes) config["label_names"] = label_names(vit);
  // timm has no such entry, but transformers reads this one when it wraps the model.
  if (model.classes && model.multi_label) config["problem_type"] = "multi_label_classification";

  NamedTensors tensors = vit.tensors;
  tensors.erase("mask_token");
  add_missing_biases(tensors, model);
  models::rename_beginnings(tensors, {{"register_tokens", "reg_token"}});
  config["model_args"].update(
      (models::is_rotary(model) ? timm_form::to_eva : timm_form::to_vision_transformer)(tensors, model));
  return {.library = "timm",
          .tensors = std::move(tensors),
          .configs = {{"config.json", config}},
          .loading_lines =
              fmt::format("import timm\n"
                          "model = timm.create_model(\"local-dir:\" + folder, pretrained=True).eval()\n"
                          "transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))\n"
                          "# or through transformers\n"
                          "import transformers\n"
                          "wrapped = transformers.{}.from_pretrained(folder)\n"
                          "processor = transformers.AutoImageProcessor.from_pretrained(folder)\n",
                          model.classes ? "AutoModelForImageClassification" : "AutoModel"),
          .differences = preprocessing_differences(vit.settings, "timm", "even")};
}

}  // namespace keel::weights
