// Runs that recompute, or run out of memory in spite of their plan.
#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test {
namespace {

using testing::Not;

class OutOfMemoryOnRanks : public RankWorkspace {
 protected:
  /// 4 images for each of two ranks.
  static inline const Words kOdd{"model.arch=odd", "train.batch_size=8", "train.steps=6", "train.checkpoint_every=2"};
  static inline const Words kTwo = kOdd + Words{"launch.ranks=2"};

  /// The run "sound" has no fault.
  Exit train_with(const nlohmann::json& fault, const Words& settings) {
    use_odd_program({{"stem", fault.value("stem", 1)}});
    train("sound", settings);
    use_odd_program(fault);
    return keel(training("run") + settings);
  }

  void expect_a_retry(const Exit& exit, const std::string& warning) {
    ASSERT_EQ(exit.status, 0) << exit;
    EXPECT_THAT(exit.err, AllOf(says(warning), Not(says("Restarting"))));
    expect_close_runs("run", "sound");
  }
};

TEST_F(OutOfMemoryOnRanks, AtTheLimitMakesAProcessTryTheUpdateAgainAndRecordItsPlan) {
  const Words limited = kOdd + Words{"train.memory_limit=2GiB"};
  const Exit exit = train_with({{"fault", "greedy"}, {"mebibytes", 600}, {"pass", 3}}, limited);
  expect_a_retry(exit, "step 3 ran out of memory, and is tried again with micro-batches of up to 2");
  EXPECT_THAT(train("run", limited).err, says("4 micro-batches of up to 2"));
}

TEST_F(OutOfMemoryOnRanks, EndsAProfileButNotTheRun) {
  const Exit exit = train_with({{"fault", "short in forward"}, {"pass", 3}, {"most", 4}}, kOdd + Words{"--profile"});
  expect_a_retry(exit, "--profile: memory is short");
  EXPECT_FALSE(path_exists(folder / "run" / "trace.json"));
}

TEST_F(OutOfMemoryOnRanks, AmongMicroBatchesDropsWhatTheyHaveAccumulated) {
  const Exit exit = train_with({{"fault", "short in backward"}, {"rank", 1}, {"pass", 6}, {"most", 1}},
                               kTwo + Words{"train.batch_size=12", "train.micro_batch=2"});
  expect_a_retry(exit, "step 2 ran out of memory");
}

TEST_F(OutOfMemoryOnRanks, AfterTheStatusExchangeIsMetByThatRankAlone) {
  const Exit exit = train_with({{"fault", "short in forward"}, {"rank", 1}, {"pass", 3}, {"most", 2}}, kTwo);
  expect_a_retry(exit, "step 3 ran out of memory");
  EXPECT_THAT(exit.err, says("warning: rank 1 on "));
}

TEST_F(OutOfMemoryOnRanks, InTheLastBackwardPassIsMetAloneIfNoGradientHasLeft) {
  expect_a_retry(train_with({{"fault", "short in backward"}, {"rank", 1}, {"pass", 3}, {"most", 1}}, kTwo),
                 "step 3 ran out");
}

TEST_F(OutOfMemoryOnRanks, AfterAGradientHasLeftRestartsTheJobWithASmallerPlan) {
  const Exit exit =
      train_with({{"fault", "short in backward"}, {"stem", 1 << 19}, {"rank", 1}, {"pass", 4}, {"most", 2}}, kTwo);
  ASSERT_EQ(exit.status, 0) << exit;
  EXPECT_THAT(exit.err,
              says("step 4 ran out of memory", "Restarting", "resuming after step 2", "2 micro-batches of up to 2"));
  EXPECT_THAT(contents(run("run").config()), says("micro_batch: auto"));
  expect_close_runs("run", "sound");
}

TEST_F(OutOfMemoryOnRanks, UnderAnotherLauncherNamesTheSettingsToUse) {
  use_odd_program({{"fault", "short in backward"}, {"stem", 1 << 19}, {"most", 2}});
  surroundings.environment.insert({{"RANK", "0"},
                                   {"LOCAL_RANK", "0"},
                                   {"WORLD_SIZE", "1"},
                                   {"MASTER_ADDR", "localhost"},
                                   {"MASTER_PORT", std::to_string(free_port())}});
  EXPECT_TRUE(fails_with(keel(training("run") + kOdd), 1,
                         {"step 1 ran out of memory", "train.micro_batch=4 train.recompute=0"}));
}

TEST_F(OutOfMemoryOnRanks, WithNoSmallerPlanSavesTheLastUpdateAndSaysWhatToDo) {
  use_odd_program({{"fault", "short in forward"}, {"rank", 1}, {"pass", 4}, {"most", 0}});
  EXPECT_TRUE(
      fails_with(keel(training("run") + kTwo + Words{"train.batch_size=2"}), 1,
                 {"rank 1", "step 4 ran out of memory, even with micro-batches of up to 1", "model.image_size"}));
  EXPECT_EQ(run("run").list_checkpoints().at(0), run("run").checkpoint(3));
}

TEST_F(OutOfMemoryOnRanks, InEvaluationMakesItsPassesSmaller) {
  const Exit exit = train_with({{"fault", "short in forward"}, {"evaluating", true}, {"rank", 1}, {"most", 2}}, kTwo);
  expect_a_retry(exit, "evaluation ran out of memory, and goes on with 2 images at a time");
}

TEST_F(OutOfMemoryOnRanks, MetByRecomputingChangesNoBitOnThreeRanksWithUnequalNumbersOfMicroBatches) {
  for (const std::string arch : {"vit", "vrwkv6", "vrwkv7"}) {
    // 3, 3 and 2 + 2 images
    const Words settings{"model.arch=" + arch, "launch.ranks=3", "train.batch_size=10", "train.micro_batch=3",
                         "train.steps=4"};
    train(arch, settings);
    EXPECT_THAT(train(arch + "-2", settings + Words{"train.recompute=2"}).err, says("2 of 2 layers recomputed"));
    expect_same_run(arch + "-2", arch);
  }
}

}  // namespace
}  // namespace keel::test
