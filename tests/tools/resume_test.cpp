// However a run ends, the same command takes it to where an unbroken run gets.
#include <csignal>

#include "support/images.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class Resume : public Workspace {
 protected:
  /// Sends the signal soon after update 13 of 200, then finishes the run.
  Exit interrupt_and_finish(int signal) {
    const Words longer{"train.epochs=20", "train.checkpoint_every=4"};
    train("unbroken", longer);
    Process process(training("broken") + longer, {.folder = folder.path()});
    process.await(run("broken").metrics(), "\"step\":13,");
    process.signal(signal);
    Exit exit = process.wait();
    EXPECT_LT(rows("broken", "train").size(), 200U);
    EXPECT_THAT(train("broken", longer).err, says("resuming after step"));
    expect_same_run("broken", "unbroken");
    return exit;
  }
};

TEST_F(Resume, AfterStopAfterReachesTheSameBits) {
  const std::vector<Words> variants{{"model.arch=vrwkv7"},
                                    {"model.arch=vrwkv6", "train.precision=bf16", "train.micro_batch=3"},
                                    {"model.arch=vit", "optimizer.name=sgd", "launch.threads=2"}};
  for (const Words& variant : variants) {
    const std::string name = variant.front().substr(variant.front().find('=') + 1);
    train(name + "-unbroken", variant);
    for (const std::size_t stop : {3, 10}) {
      train(name, variant + Words{"train.stop_after=" + std::to_string(stop)});
      EXPECT_EQ(rows(name, "train").size(), stop);
    }
    train(name, variant);
    expect_same_run(name, name + "-unbroken");
  }
}

TEST_F(Resume, AfterSigtermReachesTheSameBits) {
  const Exit exit = interrupt_and_finish(SIGTERM);
  EXPECT_EQ(exit.status, 143);
  EXPECT_THAT(exit.err, says("saved and stopped after step"));
}

TEST_F(Resume, AfterSigintReachesTheSameBits) { EXPECT_EQ(interrupt_and_finish(SIGINT).status, 130); }

TEST_F(Resume, AfterSigkillReachesTheSameBits) { EXPECT_EQ(interrupt_and_finish(SIGKILL).status, -SIGKILL); }

TEST_F(Resume, WorksFromTheRunsOwnConfigInAnotherFolder) {
  train("unbroken");
  train("run", {"train.stop_after=7"});
  const TempFolder elsewhere;
  const Exit exit = Process({"train", run("run").config().string()}, {.folder = elsewhere.path()}).wait();
  EXPECT_EQ(exit.status, 0) << exit;
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, OfAFinishedRunRepeatsItsResultAndChangesNothing) {
  const std::string result = train("run").out;
  const std::string metrics = contents(run("run").metrics());
  EXPECT_EQ(train("run").out, result);
  EXPECT_EQ(contents(run("run").metrics()), metrics);
}

TEST_F(Resume, GoesOnFromTheCheckpointBeforeADamagedOne) {
  train("unbroken");
  train("run", {"train.stop_after=13"});
  const fs::path newest = run("run").checkpoint(13);
  fs::resize_file(newest, fs::file_size(newest) / 2);
  File::open_to_append(run("run").metrics()).write(R"({"event":"tra)");
  EXPECT_THAT(train("run").err, says("step-00000013.safetensors", "cut short", "resuming after step 10"));
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, NeverStartsAfreshOverDamagedCheckpoints) {
  train("run", {"train.stop_after=3"});
  folder.write(run("run").checkpoint(3), "lost");
  EXPECT_TRUE(fails_with(keel(training("run")), 2, {"step-00000003.safetensors"}));
  EXPECT_EQ(rows("run", "train").size(), 3U);
}

TEST_F(Resume, ListsChangesThatAlterTheResultAndNeedsConsentToThem) {
  train("run");
  const std::string config = contents(run("run").config());
  write_classes(folder, "data/train", {"a"}, 15);
  const Words changes{"train.epochs=4", "optimizer.lr=1e-3", "data.workers=1"};
  EXPECT_TRUE(fails_with(
      keel(training("run") + changes), 2,
      {"train.epochs was 2, is 4", "optimizer.lr was 0.002, is 0.001", "other training images", "--allow-changes"}));
  EXPECT_EQ(contents(run("run").config()), config);
  train("run", changes + Words{"--allow-changes"});
  EXPECT_EQ(rows("run", "train").size(), 40U);
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"model.width=64", "--allow-changes"}), 2, {"does not fit"}));
}

TEST_F(Resume, AfterAFullDiskFindsTheLastCheckpointIntact) {
  train("unbroken");
  train("run", {"train.stop_after=3"});
  const Exit exit = Process(training("run"), {.folder = folder.path(), .file_size_limit = 100'000}).wait();
  EXPECT_TRUE(fails_with(exit, 1, {"cannot write", "checkpoints", "run the same command again"}));
  EXPECT_EQ(list_folder(run("run").checkpoints()).size(), 1U);
  train("run");
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, AfterGradientsThatAreNotFiniteFindsTheLastGoodCheckpoint) {
  train("unbroken");
  train("run", {"train.stop_after=8"});
  const Exit exit = keel(training("run") + Words{"data.std=1e-44", "--allow-changes", "train.checkpoint_every=1"});
  EXPECT_THAT(exit.err, says("step 9: the gradient of ", "the update is skipped"));
  EXPECT_TRUE(fails_with(exit, 1, {"step 13: the gradient of ", "5 skipped updates in a row", "optimizer.lr"}));
  EXPECT_THAT(run("run").list_checkpoints(), testing::ElementsAre(run("run").checkpoint(8)));
  train("run");
  expect_same_run("run", "unbroken");
}

}  // namespace
}  // namespace keel::test
