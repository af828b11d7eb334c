// The backbones against the original Python models.
#include <ATen/ops/tensor.h>

#include "config/config.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using Original = testing::TestWithParam<std::string>;

TEST_P(Original, GivesTheSameLogitsLossAndGradients) { expect_the_original(GetParam(), at::kCPU); }

INSTANTIATE_TEST_SUITE_P(Model, Original, testing::Values("vit", "vrwkv6", "vrwkv6_opengvlab", "vrwkv7"), name_of);

TEST(Backbones, GiveTheLogitsThatPyTorchGives) {
  // From the same weights and image in timm's ViT, and in plain PyTorch versions of the VRWKVs.
  const std::map<std::string, std::vector<float>> expected{
      {"vit", {-2.2345145F, 0.8785149F, -0.7272475F, 0.7466204F, 0.6782553F}},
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
                                {"vrwkv6_tiny", {head, no_norm}, 7'641'256},
                                {"vrwkv6_small", {head, no_norm, post, scale}, 27'677'032},
                                {"vrwkv6_base", {head, no_norm, post, scale}, 104'898'280}};
  for (const auto& [preset, overrides, parameters] : sizes) {
    const auto model = create_backbone(config::Config(preset, overrides).settings().model);
    EXPECT_EQ(models::count_parameters(*model), parameters) << preset << testing::PrintToString(overrides);
  }
}

}  // namespace
}  // namespace keel::test
