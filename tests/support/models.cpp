#include "support/models.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/key_renaming.h"
#include "models/registry.h"
#include "support/tensors.h"
#include "train/engine.h"
#include "train/tasks/classification.h"
#include "weights/pretrained.h"

namespace keel::test {

ModelSettings small_settings(const std::string& arch) {
  return {
      .arch = arch, .image_size = {.height = 16, .width = 16}, .patch_size = 4, .width = 64, .depth = 4, .classes = 5};
}

ModelSettings variant_settings(const std::string& name) {
  if (std::ranges::count(models::architecture_names(), name) > 0) return small_settings(name);
  ModelSettings model = small_settings(name.starts_with("vrwkv4_") ? "vrwkv4" : "vit");
  if (name == "vrwkv4_tiny") model.key_norm = false;
  if (name == "vrwkv4_large") {
    model.post_norm = true;
    model.layer_scale = 1;
    model.options["head_hidden"] = "48";
  }
  if (name == "dinov2" || name == "deit3") model.layer_scale = 1;
  if (name == "dinov2") {
    model.registers = 2;
    model.mask_token = true;
    model.mlp = "swiglu";
    model.pool = "class_mean";
  }
  if (name == "deit3") model.class_position = false;
  if (name == "distilled") model.pool = "distilled";
  if (name == "mae") {
    model.pool = "mean";
    model.position_resize = "plain";
  }
  if (name == "dinov3" || name == "clip" || name == "siglip") {
    model.position_resize = "plain";
    model.partial_patches = "drop";
    model.norm_eps = name == "siglip" ? 1e-6 : 1e-5;
  }
  if (name == "dinov3") {
    model.layer_scale = 1;
    model.registers = 4;
    model.mask_token = true;
    model.mlp = "swiglu";
    model.mlp_width = 192;
    model.positions = "rope";
    model.without_bias = "k";
  }
  if (name == "clip") {
    model.mlp = "quick_gelu";
    model.pre_norm = true;
    model.without_bias = "patch";
  }
  if (name == "siglip") {
    model.mlp = "gelu_tanh";
    model.mlp_width = 400;
    model.class_token = false;
    model.pool = "attention";
  }
  return model;
}

at::Tensor chirp(at::IntArrayRef shape, double phase) {
  return at::arange(c10::multiply_integers(shape), at::kDouble)
      .square()
      .mul(0.7)
      .add(phase)
      .sin()
      .view(shape)
      .to(at::kFloat);
}

std::shared_ptr<Backbone> scrambled_model(const ModelSettings& settings) {
  auto model = create_backbone(settings);
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    const double scale = parameter.numel() > 128 ? std::sqrt(settings.width) : 1;
    parameter.detach().copy_(chirp(parameter.sizes(), std::accumulate(name.begin(), name.end(), 0)).div(scale));
  }
  return model;
}

// The weights are bare, so this also tests what is inferred from them.
GoldenModel::GoldenModel(const std::string& name) : expected(read_tensors(folder(name) / "case.safetensors")) {
  const weights::Pretrained weights(read_weights(folder(name) / "weights.safetensors"));
  config::Config config({}, {name == "vit" ? "model.head_size=16" : "model.drop_path=0", "data.mean=0", "data.std=1"});
  weights.fill_settings(config);
  config.resolve_classes(weights.classes().value_or(0));
  model = create_backbone(config.settings().model);
  weights.load_into(*model, weights::Pretrained::Head::kLoad);
}

void expect_the_original(const std::string& folder, c10::Device device) {
  SCOPED_TRACE(folder);
  constexpr double kGradients = 1e-4;
  KEEL_SKIP_WITHOUT(GoldenModel::folder(folder));
  const auto [model, expected] = GoldenModel(folder);
  model->to(device);
  const at::Tensor logits = model->forward({.images = expected.at("input").to(device)});
  const at::Tensor loss = at::cross_entropy_loss(logits, expected.at("labels").to(device));
  EXPECT_TRUE(is_near(logits, expected.at("logits"), kGoldenOutputs));
  EXPECT_TRUE(is_near(loss.view(1), expected.at("loss"), kGoldenOutputs));
  EXPECT_TRUE(
      is_near(model->forward({.images = expected.at("input2").to(device)}), expected.at("logits2"), kGoldenOutputs));

  if (folder == "vrwkv6_opengvlab") return;  // its file has no gradients
  loss.backward();
  NamedTensors gradients = under_prefix(expected, "grad.");
  models::rename_beginnings(gradients, {{"backbone.", ""}, {"head.fc.", "classifier.1."}});  // OpenGVLab's names
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    EXPECT_TRUE(is_near(parameter.grad(), gradients.at(name), kGradients)) << name;
  }
}

void expect_the_trajectory(const std::string& arch, c10::Device device) {
  SCOPED_TRACE(arch);
  constexpr double kTolerance = 2e-5;  // leaving out weight decay moves the weights by 5e-5
  const fs::path file = GoldenModel::folder(arch) / "trajectory.safetensors";
  KEEL_SKIP_WITHOUT(file);
  const auto [model, example] = GoldenModel(arch);
  const NamedTensors expected = read_tensors(file);
  const bool is_vit = arch == "vit";
  train::Engine engine(model, std::make_unique<train::LabelObjective>(0), {.optimizer = {.decay_embeddings = !is_vit}},
                       {.device = device});

  const at::Tensor images = example.at("input").to(device);
  std::vector<float> losses;
  std::vector<float> norms;
  for (int step = 0; step < 10; ++step) {
    engine.accumulate({.images = images, .labels = example.at("labels").to(device), .update_size = images.size(0)});
    const train::UpdateReport report = engine.update(is_vit ? 1e-3 : 1e-4);
    losses.push_back(report.loss.item<float>());
    norms.push_back(report.update.grad_norm.item<float>());
  }
  EXPECT_TRUE(is_near(at::tensor(losses), expected.at("losses"), kTolerance));
  EXPECT_TRUE(is_near(at::tensor(norms), expected.at("grad_norms"), kTolerance));
  EXPECT_TRUE(is_near(model->forward({.images = images}), expected.at("final_logits"), kTolerance));
  const NamedTensors finals = under_prefix(expected, "final.");
  ASSERT_FALSE(finals.empty());
  for (const auto& [name, tensor] : finals) {
    EXPECT_TRUE(is_near(models::parameters_of(*model).at(name), tensor, kTolerance)) << name;
  }
}

}  // namespace keel::test
