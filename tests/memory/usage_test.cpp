// The estimates against the allocator's own count.
#include "memory/usage.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include "config/stored.h"
#include "core/system/host_memory.h"
#include "distill/masks.h"
#include "io/keel_file.h"
#include "memory/plan.h"
#include "models/registry.h"
#include "support/models.h"
#include "train/engine.h"
#include "train/tasks/classification.h"
#include "train/tasks/task.h"

namespace keel::test {
namespace {

/// The plan's own margin and the program's share cover this much.
constexpr double kEstimateError = 0.1;

class Estimate : public testing::TestWithParam<std::string> {
 protected:
  Estimate() {
    use_host_allocator();
    settings.model = variant_settings(GetParam());
    settings.model.image_size = {112, 112};
    settings.model.patch_size = 8;
    settings.model.width = 128;
    settings.model.head_size = settings.model.arch == "vit" ? 64 : 32;
    if (GetParam().starts_with("vmamba")) {
      const std::vector<std::string> sizes{"model.image_size=112", "model.width=32", "model.depths=2,1,2"};
      settings.model = config::Config(GetParam() + "_tiny", sizes).settings().model;
    }
    settings.model.classes = 10;
    settings.data.workers = 0;
    settings.train.batch_size = 8;
  }

  [[nodiscard]] Batch batch_of(std::int64_t images) const {
    return {.images = at::ones({images, 3, 112, 112}),
            .labels = at::zeros({images}, at::kLong),
            .seeds = at::arange(images),
            .update_size = settings.train.batch_size};
  }

  /// The estimate of an update's peak over the measured one. No loader runs here, and nothing is saved.
  [[nodiscard]] double ratio_in_training(const Compute& compute, const memory::MemoryPlan& plan) const {
    const std::int64_t before = host_memory().live_bytes;
    train::Engine engine(create_backbone(settings.model), std::make_unique<train::LabelObjective>(0.1), settings,
                         compute);
    memory::apply_plan(plan, engine.model());
    reset_host_peak();
    for (std::int64_t pass = 0; pass < plan.passes(settings.train.batch_size); ++pass) {
      engine.accumulate(batch_of(plan.micro_batch));
    }
    engine.update(1e-3);
    const memory::MemoryUse use = memory::estimate_memory({settings, compute}, plan);
    return (use.peak - use.loader - use.saving) / static_cast<double>(host_memory().peak_bytes - before);
  }

  Settings settings;
};

TEST_P(Estimate, CountsEveryParameter) {
  std::vector variants(2, settings.model.arch == "vmamba" ? settings.model : variant_settings(GetParam()));
  variants[1].key_norm = false;
  variants[1].image_size = {8, 24};
  variants[1].depth = 1;
  if (GetParam() == "vrwkv6") variants[1].layer_scale = 0.1;
  for (const ModelSettings& model : variants) {
    EXPECT_EQ(models::footprint(model, at::kCPU, at::kFloat).parameters,
              models::count_parameters(*create_backbone(model)));
  }
}

TEST_P(Estimate, IsNearThePeakOfAnUpdate) {
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    for (const memory::MemoryPlan plan : {memory::MemoryPlan{8, 0}, {4, 0}, {8, 2}, {4, 4}}) {
      EXPECT_NEAR(ratio_in_training({.precision = precision}, plan), 1, kEstimateError)
          << precision << ", " << plan.micro_batch << " images, " << plan.recomputed_layers << " recomputed";
    }
  }
}

TEST_P(Estimate, IsNearThePeakOfAnUpdateWhoseLayersKeepAllActivations) {
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    for (const auto& [recomputed, keeping] : {std::pair{0, 4}, {0, 1}, {1, 2}}) {
      const memory::MemoryPlan plan{.micro_batch = 8, .recomputed_layers = recomputed, .keeping_layers = keeping};
      EXPECT_NEAR(ratio_in_training({.precision = precision}, plan), 1, kEstimateError)
          << precision << ", " << recomputed << " recomputed, " << keeping << " keeping";
    }
  }
}

TEST_P(Estimate, IsNearThePeakOfInference) {
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    const Compute compute{.precision = precision};
    memory::Workload work(settings, compute);
    work.trains = false;
    work.evaluates = true;
    const std::int64_t before = host_memory().live_bytes;
    const auto model = create_backbone(settings.model);
    model->eval();
    reset_host_peak();
    const c10::NoGradGuard no_grad;
    const ops::WeightCasts casts;
    const Autocast autocast(compute);
    model->forward({.images = batch_of(16).images});
    const double ratio = memory::estimate_memory(work, {.evaluation_batch = 16}).peak /
                         static_cast<double>(host_memory().peak_bytes - before);
    EXPECT_GT(ratio, 1 - kEstimateError) << precision;
    EXPECT_LT(ratio, 1.4) << precision;  // it includes a loader
  }
}

TEST_P(Estimate, HoldsAgainAfterAnUpdateHasRunOutOfMemoryInBackward) {
  train::Engine engine(create_backbone(settings.model), std::make_unique<train::LabelObjective>(0.1), settings, {});
  const Batch batch = batch_of(8);
  engine.accumulate(batch);
  ASSERT_TRUE(engine.discard());
  const std::int64_t idle = host_memory().live_bytes;
  int failures = 0;
  for (std::int64_t spare = 0; spare < 32 << 20; spare += 2 << 20) {
    try {
      const at::Tensor loss = engine.forward(batch);
      limit_host_memory(host_memory().live_bytes + spare);
      engine.backward_and_reduce(loss);
    } catch (const c10::OutOfMemoryError&) {
      ++failures;
    }
    limit_host_memory(std::nullopt);
    ASSERT_TRUE(engine.discard());
    ASSERT_LT(host_memory().live_bytes, idle + 4096) << spare;
  }
  EXPECT_GT(failures, 0);
}

TEST_P(Estimate, IsNearThePeakOfADistillationAndOfAFrozenBackbone) {
  const TempFolder folder;
  const ModelSettings large{.arch = "vit",
                            .image_size = {56, 56},
                            .patch_size = 4,
                            .width = 256,
                            .depth = 2,
                            .head_size = 64,
                            .classes = 1000};
  io::write_keel_file(folder / "teacher", models::parameters_of(*create_backbone(large)),
                      {.settings = config::to_stored({.model = large})});
  const config::Config config(
      {}, {"model.image_size=112", "model.patch_size=8", "distill.teacher=" + (folder / "teacher").string()});
  const dist::Group alone(at::kCPU);
  const auto ratio = [&] {
    const std::int64_t before = host_memory().live_bytes;
    memory::Workload work(settings, {});
    const auto task = train::make_task(settings.distill.teacher ? config : config::Config(), alone);
    if (task->teacher() != nullptr) {
      task->teacher()->load(alone);
      work.teacher = task->teacher()->shape();
      work.masked_images = task->teacher()->masker(settings).masked_images();
    }
    const auto model = create_backbone(settings.model);
    train::Engine engine(model, task->make_objective(settings, *model, at::kCPU), settings, {});
    Batch batch = batch_of(8);
    batch.places = at::arange(8);
    reset_host_peak();
    engine.accumulate(batch);
    engine.update(1e-3);
    const memory::MemoryUse use = memory::estimate_memory(work, {.micro_batch = 8});
    return (use.peak - use.loader - use.saving) / static_cast<double>(host_memory().peak_bytes - before);
  };
  settings.train.freeze_backbone = true;
  EXPECT_NEAR(ratio(), 1.1, 0.1 + kEstimateError);
  settings.train.freeze_backbone = false;
  settings.distill = config.settings().distill;
  for (const double share : {0.0, 1.0}) {
    settings.distill.mask_share = share;
    EXPECT_NEAR(ratio(), 1, 1.5 * kEstimateError) << share;
  }
}

INSTANTIATE_TEST_SUITE_P(Memory, Estimate, testing::ValuesIn(kVariants), name_of);
INSTANTIATE_TEST_SUITE_P(StagedMemory, Estimate, testing::Values("vmamba"), name_of);

using VanillaEstimate = Estimate;

TEST_P(VanillaEstimate, IsNearThePeakOfAnUpdate) {
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    EXPECT_NEAR(ratio_in_training({.precision = precision}, {8, 0}), 1, kEstimateError) << precision;
  }
}

INSTANTIATE_TEST_SUITE_P(StagedMemory, VanillaEstimate, testing::Values("vmamba_vanilla"), name_of);

TEST(Vrwkvs, KeepAtMost24VectorsPerTokenAndLayerInBf16) {
  constexpr std::int64_t kTokens = 196, kWidth = 192, kLayers = 12;
  use_host_allocator();
  for (const char* arch : {"vrwkv4", "vrwkv6", "vrwkv7"}) {
    // The difference between two batches leaves out the casts of the weights. The stem and the head count too.
    const auto model = create_backbone({.arch = arch, .width = kWidth, .depth = kLayers});
    const auto kept_by = [&](std::int64_t images) {
      const std::int64_t before = host_memory().live_bytes;
      const Autocast autocast({.precision = at::kBFloat16});
      const at::Tensor logits =
          model->forward({.images = at::ones({images, 3, 224, 224}), .seeds = at::arange(images)});
      return host_memory().live_bytes - before;
    };
    const double vectors = static_cast<double>(kept_by(2) - kept_by(1)) / (kTokens * kWidth * kLayers * 2);
    RecordProperty(arch, std::to_string(vectors));
    EXPECT_THAT(vectors, testing::AllOf(testing::Gt(12), testing::Le(24))) << arch;
  }
}

}  // namespace
}  // namespace keel::test
