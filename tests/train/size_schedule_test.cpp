#include "train/size_schedule.h"

#include <ATen/ops/zeros.h>

#include "config/config.h"
#include "run/checkpoint.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

memory::Workload growing_workload(const std::string& preset, std::vector<std::string> overrides = {}) {
  overrides.emplace_back("train.progressive=true");
  return {config::Config(preset, overrides).settings(), Compute()};
}

std::vector<std::int64_t> heights_by_stage(const memory::Workload& work) {
  std::vector<std::int64_t> heights;
  for (const train::SizeStage& stage : train::size_stages(work, nullptr)) heights.push_back(stage.size.height);
  return heights;
}

TEST(SizeStages, AreThoseOfEfficientTrainAt224Pixels) {
  EXPECT_THAT(heights_by_stage(growing_workload("vit_small")),
              testing::ElementsAre(96, 96, 160, 160, 160, 160, 192, 192, 224, 224));
  EXPECT_THAT(heights_by_stage(growing_workload("vmamba_tiny")),
              testing::ElementsAre(96, 96, 160, 160, 160, 160, 224, 224, 224, 224));
  const std::vector<train::SizeStage> stages = train::size_stages(growing_workload("vrwkv7_tiny"), nullptr);
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const double side = static_cast<double>(stages[i].size.height) / 224;
    EXPECT_NEAR(static_cast<double>(stages[i].cost), run::kFullUpdate * side * side, 0.5);
    EXPECT_DOUBLE_EQ(9 * stages[i].strength, static_cast<double>(i));  // the magnitude under rand-m9
  }
}

TEST(SizeStages, HaveWholeTokensOfTheLastStageAndEndAtAnyFullSize) {
  const std::string sides = "train.progressive_sides=0.01,0.5,0.99,1";
  EXPECT_THAT(heights_by_stage(growing_workload("quickstart", {sides, "model.image_size=30"})),
              testing::ElementsAre(4, 16, 28, 30));
  EXPECT_THAT(heights_by_stage(growing_workload("vmamba_tiny", {sides, "model.image_size=120"})),
              testing::ElementsAre(32, 64, 120, 120));
}

TEST(SizeStages, TakeLargerPassesThatNeedNoMoreMemoryUnlessTheMicroBatchIsSet) {
  for (const char* preset : {"vit_tiny", "vrwkv7_tiny", "vmamba_tiny"}) {
    const train::SizeStage first = train::size_stages(growing_workload(preset), nullptr).front();
    EXPECT_GT(first.images_per_full_image, 4) << preset;  // it has 5.4 times fewer pixels
    const auto images = static_cast<std::int64_t>(10 * first.images_per_full_image);
    for (const std::int64_t layers : {0, 5, 12}) {
      EXPECT_LE(
          memory::estimate_memory(growing_workload(preset, {"model.image_size=96"}), {images, layers}).activations,
          memory::estimate_memory(growing_workload(preset), {10, layers}).activations)
          << preset << ", " << layers;
    }
  }
  const memory::Workload set = growing_workload("vit_tiny", {"train.micro_batch=8"});
  EXPECT_EQ(train::size_stages(set, nullptr).front().images_per_full_image, 1);
}

TEST(SizeStages, AreTakenByEveryVariantWithAGradientForEachParameter) {
  for (const std::string& variant : kVariants) {
    const auto model = scrambled_model(variant_settings(variant));
    model->forward({.images = random_tensor({2, 3, 4, 12}, 1)}).square().sum().backward();
    for (const auto& parameter : model->named_parameters()) {
      const at::Tensor& gradient = parameter.value().grad();
      if (!parameter.value().requires_grad()) continue;
      EXPECT_TRUE(gradient.defined() && gradient.isfinite().all().item<bool>()) << variant << " " << parameter.key();
    }
  }
}

TEST(SizeStages, NameABackboneThatWasWrittenForOneSize) {
  struct OfOneSize final : Backbone {
    at::Tensor embed(const Input& input) override { return input.images.add(at::zeros({28, 28})).mean({2, 3}); }
    at::Tensor classify(const at::Tensor& embedding) override { return embedding; }
    [[nodiscard]] std::string head_prefix() const override { return "head."; }
  };
  OfOneSize model;
  const memory::Workload work = growing_workload("quickstart");
  EXPECT_THAT(error_of([&] { train::try_sizes(train::size_stages(work, nullptr), model, nullptr, work); }),
              says("12 x 12 pixels", "must match the size", "train.progressive=false"));
}

}  // namespace
}  // namespace keel::test
