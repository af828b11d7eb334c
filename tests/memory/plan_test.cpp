#include "memory/plan.h"

#include <set>

#include "core/failure.h"
#include "core/random.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/program.h"
#include "train/profiler.h"

namespace keel::test {
namespace {

using memory::MemoryPlan;

constexpr double kGibibyte = 0x1.0p30;

/// A run of the preset that saves and evaluates, on a machine that need not exist.
struct Planned {
  explicit Planned(const Words& overrides, c10::Device device = c10::kCPU)
      : config("vrwkv7_tiny", overrides), work(config.settings(), {.device = device}) {
    work.evaluates = work.saves_midway = true;
  }

  [[nodiscard]] MemoryPlan within(double gibibytes, const memory::EarlierPlans& earlier = {},
                                  double on_host = 100) const {
    const memory::MemoryBudget budget{
        .bytes = gibibytes * kGibibyte, .host_bytes = on_host * kGibibyte, .text = "there is little"};
    return memory::plan_training(config, work, budget, earlier);
  }
  [[nodiscard]] std::string refusal(double gibibytes) const {
    return error_of([&] { std::ignore = within(gibibytes); });
  }

  config::Config config;
  memory::Workload work;
};

TEST(MemoryPlan, OnTheCpuIsTheSameWithAnyAmpleMemoryAndOnAGpuUsesIt) {
  const Planned cpu({}), gpu({}, {c10::kCUDA, 0});
  EXPECT_EQ(cpu.within(4).micro_batch, cpu.within(400).micro_batch);
  EXPECT_LT(cpu.within(1).micro_batch, cpu.within(4).micro_batch);
  EXPECT_GT(gpu.within(16).micro_batch, 2 * gpu.within(4).micro_batch);
  EXPECT_EQ(gpu.within(400).micro_batch, 1024);
}

TEST(MemoryPlan, OfRandomRunsFitsAndRecomputesOnlyWhatASmallerMicroBatchCannotSave) {
  Random random(Purpose::kSynthetic, 2);
  int recomputing = 0, refused = 0;
  for (int round = 0; round < 300; ++round) {
    const Planned run({"model.arch=" + kArchitectures.at(random.below(std::ssize(kArchitectures))),
                       "model.width=" + std::to_string(64 * (1 + random.below(8))),
                       "model.image_size=" + std::to_string(224 * (1 + random.below(5))),
                       "train.batch_size=" + std::to_string(1 + random.below(300))});
    const double gibibytes = random.uniform(0.2, 3);
    const auto peak = [&](const MemoryPlan& plan) { return memory::estimate_memory(run.work, plan).peak / kGibibyte; };
    try {
      const MemoryPlan plan = run.within(gibibytes);
      EXPECT_LE(peak(plan), gibibytes);
      if (plan.recomputed_layers == 0) continue;
      ++recomputing;
      EXPECT_EQ(plan.images_per_pass(run.work.share), 1);
      EXPECT_GT(peak({1, plan.recomputed_layers - 1}), 0.9 * gibibytes);
    } catch (const InputError&) {
      ++refused;
      EXPECT_GT(peak({1, 12}), 0.9 * gibibytes);
    }
  }
  EXPECT_GT(recomputing, 10);
  EXPECT_GT(refused, 10);
}

TEST(MemoryPlan, HonoursWhatIsSetOrNamesTheSettingThatDoesNotFit) {
  const Planned set({"train.micro_batch=64"});
  EXPECT_EQ(set.within(8).recomputed_layers, 0);
  EXPECT_EQ(set.within(1.5).micro_batch, 64);
  EXPECT_GT(set.within(1.5).recomputed_layers, 0);
  EXPECT_EQ(Planned({"train.recompute=5"}).within(8).recomputed_layers, 5);
  EXPECT_EQ(Planned({"train.recompute=99"}).within(8).recomputed_layers, 12);
  EXPECT_THAT(set.refusal(0.3), says("train.micro_batch is 64", "of memory", "there is little", "=auto"));
  EXPECT_THAT(Planned({"train.micro_batch=64", "train.recompute=0"}).refusal(1.5),
              says("train.recompute is 0", "=auto"));
  EXPECT_THAT(Planned({"model.width=4096"}).refusal(8),
              says("one image", "GiB of memory", "model.width or model.depth"));
  EXPECT_THAT(Planned({"model.image_size=8192"}).refusal(8), says("262144 tokens", "model.image_size"));
}

TEST(MemoryPlan, KeepsActivationsWithTheMemoryThatIsLeftAndNeverSplitsTheBatchForThem) {
  for (const std::string arch : {"vrwkv4", "vrwkv6", "vrwkv7", "vit_rwkv7"}) {
    const Words settings{"model.arch=" + arch, "train.batch_size=256"};
    const Planned run(settings, {c10::kCUDA, 0});
    const Planned without(settings + Words{"train.keep_activations=0"}, {c10::kCUDA, 0});
    std::set<std::int64_t> seen;
    for (int gibibytes = 2; gibibytes <= 40; ++gibibytes) {
      MemoryPlan plan = run.within(gibibytes);
      const MemoryPlan lean = without.within(gibibytes);
      EXPECT_EQ(lean.keeping_layers, 0);
      EXPECT_EQ(plan.micro_batch, lean.micro_batch);
      EXPECT_EQ(plan.recomputed_layers, lean.recomputed_layers);
      EXPECT_LE(1.25 * memory::estimate_memory(run.work, plan).peak, gibibytes * kGibibyte);
      seen.insert(plan.keeping_layers);
      if (++plan.keeping_layers > 12) continue;
      EXPECT_GT(1.25 * memory::estimate_memory(run.work, plan).peak, gibibytes * kGibibyte);
    }
    EXPECT_THAT(seen, testing::IsSupersetOf({1, 12})) << arch;
    EXPECT_GT(seen.size(), 6U) << arch;
  }
}

TEST(MemoryPlan, KeepsActivationsInNoMoreLayersThanAreSetOrLeftToIt) {
  const auto keeping = [](const Words& settings) {
    return Planned(settings, {c10::kCUDA, 0}).within(400).keeping_layers;
  };
  EXPECT_EQ(keeping({"train.keep_activations=5"}), 5);
  EXPECT_EQ(keeping({"train.keep_activations=99", "train.recompute=4"}), 8);
  EXPECT_EQ(keeping({"model.arch=vit"}), 0);
  EXPECT_EQ(keeping({"train.freeze_backbone=true"}), 0);
}

TEST(MemoryPlan, KeepsActivationsOnTheCpuWithinTwoGibibytesUnlessItIsAskedForMore) {
  EXPECT_EQ(Planned({"train.batch_size=8"}).within(400).keeping_layers, 12);
  const Planned run({"train.batch_size=32"});
  const MemoryPlan plan = run.within(400);
  EXPECT_EQ(plan.micro_batch, 32);
  EXPECT_THAT(plan.keeping_layers, testing::AllOf(testing::Gt(1), testing::Lt(12)));
  EXPECT_LE(memory::estimate_memory(run.work, plan).activations, 2 * kGibibyte);
  EXPECT_EQ(Planned({"train.batch_size=32", "train.keep_activations=12"}).within(400).keeping_layers, 12);
}

TEST(MemoryPlan, GivesUpKeptActivationsFirstAndARestartRemembersThat) {
  const Planned run({"train.batch_size=8"}, {c10::kCUDA, 0});
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::optional plan = run.within(8); plan && plan->micro_batch > 2;
       plan = memory::smaller_plan(run.work, *plan)) {
    steps.emplace_back(plan->micro_batch, plan->keeping_layers);
  }
  EXPECT_EQ(steps, (decltype(steps){{8, 12}, {8, 6}, {8, 3}, {8, 1}, {4, 0}}));
  Failure failure;
  try {
    memory::plan_for_retry(run.work, run.within(8), /*step=*/1, /*can_retry=*/false);
  } catch (const RelayedError& error) {
    failure = error.failure();
  }
  EXPECT_THAT(failure.fix, says("train.keep_activations=6"));
  EXPECT_EQ(run.within(8, {.ceiling = memory::plan_in_note(failure.note_for_restart)}).keeping_layers, 6);
}

TEST(MemoryPlan, NamesOnlyFixesThatWouldWork) {
  using testing::HasSubstr, testing::Not;
  const Words large_images{"model.image_size=1024", "model.patch_size=128", "model.width=32", "model.depth=1"};
  EXPECT_THAT(Planned(large_images + Words{"data.workers=64"}).refusal(0.3), says("lower data.workers"));
  EXPECT_THAT(Planned({"model.classes=10000000"}).refusal(1), says("lower model.classes"));
  const Planned wide({"model.width=4096"});
  EXPECT_THAT(error_of([&] { std::ignore = wide.within(8, {.resumes = true}); }),
              testing::AllOf(says("Free some memory"), Not(HasSubstr("lower"))));
  EXPECT_THAT(Planned({"model.width=4096", "model.weights=w.safetensors"}).refusal(8), Not(HasSubstr("lower")));
  const memory::MemoryBudget little{.bytes = kGibibyte, .is_limit = true};
  EXPECT_THAT(error_of([&] { memory::plan_inference(wide.config, {}, little); }),
              testing::AllOf(says("Raise train.memory_limit"), Not(HasSubstr("lower"))));
}

TEST(MemoryPlan, FitsInWhatItsRefusalAsksFor) {
  for (int width = 1024; width < 2048; width += 64) {
    const Planned run({"model.width=" + std::to_string(width)});
    const std::string refusal = run.refusal(1);
    ASSERT_THAT(refusal, says("needs ", " GiB of memory"));
    EXPECT_NO_THROW(std::ignore = run.within(std::stod(refusal.substr(refusal.find("needs ") + 6)))) << refusal;
  }
}

TEST(MemoryPlan, LeavesAProfileFewerStepsWhereTheyAreLongOrMemoryIsShort) {
  const auto steps = [](std::int64_t micro_batch, double gibibytes) {
    const memory::Workload work = Planned({"train.batch_size=32"}).work;
    return train::steps_to_record({work, {.bytes = gibibytes * kGibibyte}, {micro_batch}});
  };
  EXPECT_EQ(steps(8, 100), 3);
  EXPECT_EQ(steps(1, 100), 1);
  EXPECT_THAT(error_of([&] { steps(1, 1); }), says("32 micro-batches needs about 1.5 GiB", "train.batch_size"));
}

TEST(MemoryPlan, KeepsARecordedMicroBatchWhereItFitsAndStaysUnderACeiling) {
  const Planned run({});
  EXPECT_EQ(run.within(8, {.recorded = MemoryPlan{7}}).micro_batch, 7);
  EXPECT_EQ(run.within(8, {.recorded = MemoryPlan{128}}).micro_batch, 128);
  EXPECT_EQ(run.within(3, {.recorded = MemoryPlan{128}}).micro_batch, run.within(3).micro_batch);
  EXPECT_EQ(run.within(3, {.recorded = MemoryPlan{128, 12}}).micro_batch, 128);
  EXPECT_EQ(Planned({"train.micro_batch=5"}).within(8, {.recorded = MemoryPlan{7}}).micro_batch, 5);
  const MemoryPlan restarted = run.within(8, {.recorded = MemoryPlan{7}, .ceiling = MemoryPlan{3, 2}});
  EXPECT_EQ(restarted.micro_batch, 3);
  EXPECT_EQ(restarted.recomputed_layers, 2);
}

TEST(MemoryPlan, SavesInTheForegroundWhereACopyOfTheStateWouldNotFit) {
  const Words base{"model.arch=vit", "model.width=768", "train.batch_size=2"};  // the state is 1.3 GiB
  EXPECT_TRUE(Planned(base).within(4).saves_in_background);
  EXPECT_FALSE(Planned(base).within(2.5).saves_in_background);
  EXPECT_TRUE(Planned(base, {c10::kCUDA, 0}).within(2.5, {}, /*on_host=*/2).saves_in_background);
  EXPECT_FALSE(Planned(base, {c10::kCUDA, 0}).within(80, {}, /*on_host=*/1).saves_in_background);
}

TEST(MemoryPlan, ExpectsASaveInTheBackgroundToOutlastOnlyShortPasses) {
  const auto added_by_saving = [](std::int64_t micro_batch) {
    memory::Workload work = Planned({}).work;
    work.compute.threads = 1;
    const auto peak = [&](bool in_background) {
      const memory::MemoryEstimate estimate{
          work, {}, {.micro_batch = micro_batch, .saves_in_background = in_background}};
      return estimate.to_json().at("peak_bytes").get<double>();
    };
    return (peak(true) - peak(false)) / work.model.parameters;
  };
  EXPECT_NEAR(added_by_saving(2), 16, 0.01);  // the weights, two moments and the EMA
  EXPECT_EQ(added_by_saving(32), 0);
}

TEST(MemoryPlan, ShrinksItsMicroBatchFirstUnlessThatIsSet) {
  using Steps = std::vector<std::pair<std::int64_t, std::int64_t>>;
  const auto steps = [](const Words& overrides) {
    const Planned run(overrides + Words{"model.depth=4", "train.batch_size=5", "train.keep_activations=0"});
    Steps all;
    for (std::optional plan = run.within(8); plan; plan = memory::smaller_plan(run.work, *plan)) {
      all.emplace_back(plan->micro_batch, plan->recomputed_layers);
    }
    return all;
  };
  EXPECT_EQ(steps({}), (Steps{{5, 0}, {3, 0}, {2, 0}, {1, 0}, {1, 2}, {1, 3}, {1, 4}}));
  EXPECT_EQ(steps({"train.micro_batch=2"}), (Steps{{2, 0}, {2, 2}, {2, 3}, {2, 4}, {1, 4}}));
  EXPECT_EQ(steps({"train.micro_batch=2", "train.recompute=1"}), (Steps{{2, 1}, {1, 1}}));
}

}  // namespace
}  // namespace keel::test
