// keel plan, and runs under train.memory_limit.
#include <ATen/ops/empty.h>

#include "core/system/host_memory.h"
#include "memory/budget.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class MemoryOfRuns : public Workspace {
 protected:
  MemoryOfRuns() { surroundings.may_fork = false; }

  [[nodiscard]] nlohmann::json plan_of(const Words& more) const {
    return json_lines(succeed(Words{"plan", "small.yaml", "--json"} + more).out).at(0);
  }

  /// By the operating system's count.
  [[nodiscard]] std::int64_t peak_bytes(const std::string& output) const {
    const std::string log = contents(run(output).log()), label = "peak resident bytes: ";
    return std::stoll(log.substr(log.rfind(label) + label.size()));
  }
};

TEST_F(MemoryOfRuns, IsPlannedWithoutADataSetAndWithoutWritingAnything) {
  const Exit exit = succeed({"plan", "vit_tiny", "data.root=absent", "train.memory_limit=1GiB"});
  EXPECT_THAT(exit.out,
              says("5,717,416 parameters", "197 tokens", "program and libraries", "weights", "gradients", "optimiser",
                   "EMA", "activations", "loader", "evaluation", "saving", "train.memory_limit is 1 GiB"));
  EXPECT_THAT(exit.err, says("absent, which does not exist", "assuming 1,000 classes"));
  EXPECT_FALSE(path_exists(folder / "runs"));
}

TEST_F(MemoryOfRuns, IsPlannedForTheDataAndTheRanks) {
  const nlohmann::json plan = plan_of({"launch.ranks=2"});
  train("run", {"train.stop_after=1"});
  std::int64_t parameters = 0;
  for (const auto& [name, tensor] : read_tensors(run("run").model())) parameters += tensor.numel();
  EXPECT_EQ(plan.at("parameters"), parameters);
  EXPECT_EQ(plan.at("tokens"), 9);
  EXPECT_EQ(plan.at("micro_batch"), 2);
}

TEST_F(MemoryOfRuns, IsPlannedForTheFreeMemoryWithAWarningIfTheMachineHasLessThanTheLimit) {
  const Exit exit = succeed({"plan", "small.yaml", "train.memory_limit=500TiB"});
  EXPECT_THAT(exit.err, says("warning: train.memory_limit is", "the plan is for the free memory"));
}

TEST_F(MemoryOfRuns, IsPlannedWithAWarningForABatchThatTheDataCannotFill) {
  EXPECT_THAT(succeed({"plan", "small.yaml", "train.batch_size=43"}).err, says("is 43", "only 42 training images"));
  EXPECT_THAT(succeed({"plan", "small.yaml", "train.batch_size=42"}).err, testing::Not(says("refused")));
}

TEST_F(MemoryOfRuns, ThatCannotFitIsRefusedWithTheFiguresBeforeAnyWork) {
  for (const Words& command : {training("run"), Words{"plan", "small.yaml"}}) {
    EXPECT_TRUE(fails_with(keel(command + Words{"model.width=4096", "train.memory_limit=1GiB"}), 2,
                           {"one image", "GiB of memory", "train.memory_limit is 1 GiB", "model.width"}));
    EXPECT_TRUE(fails_with(keel(command + Words{"train.memory_limit=4"}), 2, {"is 4 B", "Raise train.memory_limit"}));
    EXPECT_TRUE(fails_with(keel(command + Words{"model.width=1e9"}), 2, {"model.width"}));
    EXPECT_TRUE(fails_with(keel(command + Words{"model.depth=1e6"}), 2, {"model.depth"}));
  }
  EXPECT_FALSE(path_exists(folder / "run"));
}

TEST_F(MemoryOfRuns, StaysWithinTheLimitByRecomputingWithTheSameBits) {
  const Words large{"model.patch_size=1",  "model.depth=8", "model.width=64",
                    "train.micro_batch=4", "train.steps=2", "train.keep_activations=0"};
  const nlohmann::json plan = plan_of(large);
  const std::int64_t limit =
      plan.at("peak_bytes").get<std::int64_t>() - (plan.at("parts").at("activations").get<std::int64_t>() / 3);
  const Words limited = large + Words{"train.memory_limit=" + std::to_string(limit)};
  EXPECT_GT(plan_of(limited).at("recompute"), 0);
  train("free", large);
  EXPECT_THAT(train("held", limited).err, testing::Not(says("ran out")));
  EXPECT_GT(peak_bytes("free"), limit);
  EXPECT_LE(peak_bytes("held"), limit);
  expect_same_run("held", "free");
}

TEST_F(MemoryOfRuns, StaysWithinTheLimitWhileSavingAndResuming) {
  const Words wide{"model.arch=vit", "model.width=512", "train.steps=3", "train.checkpoint_every=1"};
  const nlohmann::json plan = plan_of(wide);
  ASSERT_EQ(plan.at("saves_in_background"), true);
  const std::int64_t limit =
      plan.at("peak_bytes").get<std::int64_t>() - (plan.at("parts").at("saving").get<std::int64_t>() / 2);
  const Words limited = wide + Words{"train.memory_limit=" + std::to_string(limit)};
  train("run", limited + Words{"train.stop_after=2"});
  EXPECT_LE(peak_bytes("run"), limit);
  EXPECT_THAT(train("run", limited).err, says("resuming after step 2", "in the foreground"));
  EXPECT_LE(peak_bytes("run"), limit);
}

TEST_F(MemoryOfRuns, StaysWithinTheLimitWhereMuchLiesOutsideTheTensors) {
  const Words deep{"model.arch=vrwkv7", "model.depth=100", "train.precision=bf16", "train.steps=2"};
  const std::int64_t limit = plan_of(deep).at("peak_bytes").get<std::int64_t>() + (12 << 20);  // the plan's margin
  const Words limited = deep + Words{"train.memory_limit=" + std::to_string(limit)};
  EXPECT_THAT(train("run", limited).err, testing::Not(says("above train.memory_limit")));
  EXPECT_LE(peak_bytes("run"), limit);
  const Words profiled = limited + Words{"--profile"};
  EXPECT_THAT(train("profiled", profiled).err, says("warning: --profile", "the plan leaves", "The run goes on"));
  EXPECT_LE(peak_bytes("profiled"), limit);
  Words bench = Words{"bench", "step", "small.yaml", "--repeats=1"} + limited;
  std::erase(bench, "train.steps=2");
  EXPECT_THAT(succeed(bench).err, says("are not counted"));
}

TEST_F(MemoryOfRuns, KeepsTheRecordedMicroBatchOnAResumeUnlessAskedForANewOne) {
  train("unbroken", {"train.micro_batch=2", "train.stop_after=4"});
  train("run", {"train.micro_batch=2", "train.stop_after=2"});
  EXPECT_THAT(train("run", {"train.stop_after=4"}).err, says("2 micro-batches of up to 2", "train.micro_batch=auto"));
  expect_same_run("run", "unbroken");
  EXPECT_THAT(train("run", {"train.micro_batch=auto", "train.stop_after=5"}).err, says("1 micro-batch of up to 4"));
}

TEST_F(MemoryOfRuns, IsNoLongerLimitedOnceTheCommandHasEnded) {
  use_host_allocator();
  constexpr std::int64_t kRoom = 1 << 20;
  {
    const memory::ScopedMemoryLimit limit({.bytes = static_cast<double>(host_memory().live_bytes + kRoom)}, at::kCPU);
    EXPECT_THROW(at::empty({kRoom}), c10::OutOfMemoryError);
  }
  EXPECT_NO_THROW(at::empty({kRoom}));
}

TEST_F(MemoryOfRuns, IsFoundUnderALimitOnAddresses) {
  const Words limited{"-c", R"(ulimit -v 16000000 && exec "$0" "$@")", KEEL_PROGRAM};
  train("free", {"train.stop_after=2"});
  surroundings.program = "/bin/sh";
  succeed(limited + training("held") + Words{"train.stop_after=2"});
  expect_same_run("held", "free");
}

TEST_F(MemoryOfRuns, SavedByRecomputingChangesNoBitWithDropPathOn) {
  for (const std::string& arch : kArchitectures) {
    for (const std::string precision : {"fp32", "bf16"}) {
      const Words settings{"model.arch=" + arch, "train.precision=" + precision, "model.depth=3", "train.micro_batch=3",
                           "train.steps=4"};
      const std::string name = arch + precision;
      train(name, settings);
      EXPECT_THAT(train(name + "-2", settings + Words{"train.recompute=2"}).err, says("2 of 3 layers recomputed"));
      expect_same_run(name + "-2", name);
    }
  }
}

}  // namespace
}  // namespace keel::test
