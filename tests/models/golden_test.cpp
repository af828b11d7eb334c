// The backbones against the original Python models.
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "config/config.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"
#include "weights/pretrained.h"

namespace keel::test {
namespace {

using Original = testing::TestWithParam<std::string>;

TEST_P(Original, GivesTheSameLogitsLossAndGradients) { expect_the_original(GetParam(), at::kCPU); }

INSTANTIATE_TEST_SUITE_P(Model, Original, testing::Values("vit", "vrwkv4", "vrwkv6", "vrwkv6_opengvlab", "vrwkv7"),
                         name_of);

/// The tensors under `prefix` in a golden folder, in a model that has a head besides.
std::shared_ptr<Backbone> golden_backbone(const fs::path& file, const std::string& prefix, std::int64_t head_size) {
  const weights::Pretrained weights({.tensors = under_prefix(read_tensors(file), prefix)});
  config::Config config({}, {"model.head_size=" + std::to_string(head_size), "data.mean=0", "data.std=1"});
  weights.fill_settings(config);
  auto model = create_backbone(config.settings().model);
  weights.load_into(*model, weights::Pretrained::Head::kKeepNew);
  return model;
}

/// The class token and the patches.
at::Tensor features_of(Backbone& model, const at::Tensor& images, const at::Tensor& masks = {}) {
  const at::Tensor token = models::parameters_of(model).at("mask_token");
  const auto [summary, patches] = model.tokens({.images = images, .masks = masks, .mask_token = token}, 1).at(0);
  return at::cat({summary.unsqueeze(1), patches}, 1);
}

TEST(Dinov2, GivesTheOriginalsFeaturesAndGradients) {
  const fs::path folder = GoldenModel::folder("dinov2");
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  const auto model = golden_backbone(folder / "weights.safetensors", "", 16);
  const at::Tensor features = features_of(*model, expected.at("input")), masks = expected.at("masks").to(at::kBool);
  EXPECT_TRUE(is_near(features, expected.at("features"), kGoldenOutputs));
  EXPECT_TRUE(is_near(features_of(*model, expected.at("input2")), expected.at("features2"), kGoldenOutputs));
  EXPECT_TRUE(
      is_near(features_of(*model, expected.at("input"), masks), expected.at("features_masked"), kGoldenOutputs));

  const at::Tensor loss = features.sub(expected.at("target")).square().mean();
  EXPECT_TRUE(is_near(loss.view(1), expected.at("loss"), kGoldenOutputs));
  loss.backward();
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    if (name == "mask_token" || name.starts_with("head.")) continue;
    EXPECT_TRUE(is_near(parameter.grad(), expected.at("grad." + name), 1e-4)) << name;
  }
}

TEST(Dinov2, UnderHuggingFacesNamesResizesAsTransformersDoes) {
  const fs::path folder = GoldenModel::folder("dinov2");
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  const auto model = golden_backbone(folder / "weights_hf.safetensors", "", 16);
  EXPECT_TRUE(is_near(features_of(*model, expected.at("input")), expected.at("features"), kGoldenOutputs));
  EXPECT_TRUE(is_near(features_of(*model, expected.at("input2")), expected.at("features2_hf"), kGoldenOutputs));
}

TEST(Dinov2, WithRegistersAndSwigluGivesTheOriginalsFeatures) {
  const fs::path folder = GoldenModel::folder("dinov2_reg");
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  const auto model = golden_backbone(folder / "weights.safetensors", "", 16);
  for (const std::string number : {"", "2"}) {
    const at::Tensor all = expected.at("features" + number);
    EXPECT_TRUE(is_near(features_of(*model, expected.at("input" + number)),
                        at::cat({all.slice(1, 0, 1), all.slice(1, 5)}, 1), kGoldenOutputs));
  }
}

TEST(Rwkv7Student, AndItsTeacherGiveTheOriginalsFeaturesForEachImageOnItsOwn) {
  const fs::path folder = GoldenModel::folder("distill_vrwkv7");
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  const at::Tensor images = expected.at("input"), masks = expected.at("masks").to(at::kBool);
  const auto student = golden_backbone(folder / "weights.safetensors", "", 32);
  const auto teacher = golden_backbone(folder / "weights.safetensors", "teacher.backbone.", 16);
  EXPECT_TRUE(is_near(features_of(*teacher, images), expected.at("teacher_features"), kGoldenOutputs));
  EXPECT_TRUE(is_near(features_of(*student, images), expected.at("student_features"), kGoldenOutputs));
  EXPECT_TRUE(is_near(features_of(*student, images, masks), expected.at("student_features_masked"), kGoldenOutputs));
  EXPECT_TRUE(is_near(features_of(*student, expected.at("input2")), expected.at("student_features2"), kGoldenOutputs));
}

TEST(Dinov2, AndItsStudentHaveThePublishedNumbersOfParameters) {
  const auto without_head = [](ModelSettings model, std::int64_t width, std::int64_t depth) {
    model.width = width;
    model.depth = depth;
    return models::footprint(model, at::kCPU, at::kFloat).parameters - static_cast<double>(1000 * (width + 1));
  };
  ModelSettings dinov2{.arch = "vit", .image_size = {518, 518}, .patch_size = 14, .layer_scale = 1, .mask_token = true};
  EXPECT_EQ(without_head(dinov2, 384, 12), 22'056'576);
  EXPECT_EQ(without_head(dinov2, 1024, 24), 304'368'640);
  dinov2.mlp = "swiglu";
  EXPECT_EQ(without_head(dinov2, 1536, 40), 1'136'480'768);
  const ModelSettings student{.arch = "vit_rwkv7", .patch_size = 14};
  EXPECT_EQ(without_head(student, 768, 12), 93'438'720);
  EXPECT_EQ(models::count_parameters(*create_backbone(student)), 7'434'432 + (1000 * 193));
}

TEST(Backbones, GiveTheLogitsThatPyTorchGives) {
  // From the same weights and image in timm's ViT, and in plain PyTorch versions of the VRWKVs.
  const std::map<std::string, std::vector<float>> expected{
      {"vit", {-2.2345145F, 0.8785149F, -0.7272475F, 0.7466204F, 0.6782553F}},
      {"vrwkv4", {-3.5733259F, 2.0180986F, -1.8342384F, 0.3550173F, 1.6203549F}},
      {"vrwkv6", {-3.0998394F, 1.3368406F, -1.7767366F, -0.1681244F, 1.6314859F}},
      {"vrwkv7", {-2.6241302F, 1.6713500F, -1.5739391F, 0.0667064F, 1.3916142F}}};
  for (const auto& [arch, logits] : expected) {
    const at::Tensor actual = scrambled_model(small_settings(arch))->forward({.images = chirp({1, 3, 16, 16}, 0)});
    EXPECT_TRUE(is_near(actual[0], at::tensor(logits), kGoldenOutputs)) << arch;
  }
}

TEST(Backbones, HaveThePublishedNumbersOfParameters) {
  struct Size {
    std::string preset;
    std::vector<std::string> overrides;
    std::int64_t parameters;
  };
  const std::string head = "model.head_size=64", no_norm = "model.key_norm=false";
  const std::string post = "model.post_norm=true", scale = "model.layer_scale=1e-5";
  const std::vector<Size> sizes{{"vit_tiny", {}, 5'717'416},
                                {"vit_small", {}, 22'050'664},
                                {"vit_base", {}, 86'567'656},
                                {"vrwkv6_tiny", {}, 7'664'296},
                                {"vrwkv6_small", {}, 27'713'896},
                                {"vrwkv7_tiny", {}, 8'099'200},
                                {"vrwkv7_small", {}, 27'698'944},
                                // new-vrwkv's
                                {"vrwkv6_tiny", {"model.width=320"}, 19'654'440},
                                {"vrwkv7_tiny", {"model.width=320"}, 19'887'744},
                                {"vrwkv6_tiny", {"model.width=320", "model.patch_size=4"}, 20'364'840},
                                {"vrwkv7_tiny", {"model.width=320", "model.patch_size=4"}, 20'598'144},
                                // OpenGVLab's
                                {"vrwkv4_tiny", {}, 6'155'176},
                                {"vrwkv4_small", {}, 23'820'136},
                                {"vrwkv6_tiny", {head, no_norm}, 7'641'256},
                                {"vrwkv6_small", {head, no_norm, post, scale}, 27'677'032},
                                {"vrwkv6_base", {head, no_norm, post, scale}, 104'898'280}};
  for (const auto& [preset, overrides, parameters] : sizes) {
    const auto model = create_backbone(config::Config(preset, overrides).settings().model);
    EXPECT_EQ(models::count_parameters(*model), parameters) << preset << testing::PrintToString(overrides);
  }
  // Counted and not built; Estimate.CountsEveryParameter ties the two together.
  for (const auto& [preset, parameters] : {std::pair{"vrwkv4_base", 93'645'544}, {"vrwkv4_large", 334'881'768}}) {
    EXPECT_EQ(models::footprint(config::Config(preset).settings().model, at::kCPU, at::kFloat).parameters, parameters);
  }
}

}  // namespace
}  // namespace keel::test
