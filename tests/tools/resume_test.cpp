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
                                    {"model.arch=vrwkv4", "model.post_norm=true", "model.head_hidden=16"},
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
  EXPECT_EQ(exit.status, -SIGTERM);
  EXPECT_THAT(exit.err, says("saved and stopped after step"));
}

TEST_F(Resume, AfterSigintReachesTheSameBits) { EXPECT_EQ(interrupt_and_finish(SIGINT).status, -SIGINT); }

TEST_F(Resume, AfterAHangupReachesTheSameBits) {
  const auto inherited = std::signal(SIGHUP, SIG_DFL);  // the tests may run under nohup
  EXPECT_EQ(interrupt_and_finish(SIGHUP).status, -SIGHUP);
  std::signal(SIGHUP, inherited);
}

TEST_F(Resume, AfterSigkillReachesTheSameBits) { EXPECT_EQ(interrupt_and_finish(SIGKILL).status, -SIGKILL); }

TEST_F(Resume, WorksFromTheRunsOwnConfigInAnotherFolder) {
  train("unbroken");
  train("run", {"train.stop_after=7"});
  const TempFolder elsewhere;
  const Exit exit = Process({"train", run("run").config().string()}, {.folder = elsewhere.path()}).wait();
  EXPECT_EQ(exit.status, 0) << exit;
  expect_same_run("run", "unbroken");
}

TEST_F(Resume, OfACopiedRunLeavesTheOriginalAlone) {
  train("run", {"train.stop_after=7"});
  fs::copy(folder / "run", folder / "copy", fs::copy_options::recursive);
  EXPECT_THAT(succeed({"train", "copy/config.yaml"}).err, says("resuming after step 7"));
  EXPECT_EQ(rows("copy", "train").size(), 20U);
  EXPECT_EQ(rows("run", "train").size(), 7U);
  succeed({"train", "copy/config.yaml", "output=again", "train.stop_after=null"});
  expect_same_run("again", "copy");
}

TEST_F(Resume, OfAFinishedRunRepeatsItsResultAndChangesNothing) {
  const std::string result = train("run").out;
  const std::string metrics = contents(run("run").metrics());
  EXPECT_EQ(train("run").out, result);
  EXPECT_EQ(train("run", {"train.precision=fp32"}).out, result);  // which is what auto came to
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"data.mean=0.1", "--allow-changes"}), 2, {"no update left"}));
  EXPECT_EQ(contents(run("run").metrics()), metrics);
}

TEST_F(Resume, FindsTheBestCheckpointWrittenOnceAndStillThereWhenItsEpochsIsGone) {
  train("run", {"train.stop_after=10", "train.keep_checkpoints=1"});
  EXPECT_TRUE(fs::equivalent(run("run").best(), run("run").checkpoint(10)));
  const std::string best = contents(run("run").best());
  train("run", {"train.stop_after=12", "train.keep_checkpoints=1"});
  EXPECT_EQ(list_folder(run("run").checkpoints()).size(), 2U);
  EXPECT_TRUE(contents(run("run").best()) == best);
}

TEST_F(Resume, OfAFinishedRunWithOneCheckpointLacksOnlyTheOptimiserOfItsBest) {
  const Words constant{"train.epochs=6", "schedule.name=step"}, one{"train.keep_checkpoints=1"};
  train("three", constant);
  train("one", constant + one);
  NamedTensors best = read_tensors(run("three").best());
  ASSERT_GT(std::erase_if(best, [](const auto& item) { return item.first.starts_with("optimizer."); }), 0U);
  EXPECT_TRUE(same_bits(read_tensors(run("one").best()), best));
  succeed({"eval", "one", "--best", "--ema"});

  fs::copy(folder / "one", folder / "damaged", fs::copy_options::recursive);
  fs::resize_file(run("damaged").checkpoint(60), 100);
  EXPECT_TRUE(fails_with(keel({"train", "damaged/config.yaml"}), 2, {"older weights"}));

  const Words longer{"train.steps=63", "--allow-changes"};
  train("three", constant + longer);
  train("one", constant + one + longer);
  expect_same_run("one", "three");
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
}

TEST_F(Resume, NeverChangesTheModelOrItsClassesEvenWhereTheTensorsWouldFit) {
  const Words command = training("run") + Words{"model.arch=vit", "model.image_size=24x36", "--allow-changes"};
  succeed(command + Words{"train.stop_after=3"});
  for (const std::string change : {"model.width=64", "model.head_size=8", "model.image_size=36x24"}) {
    EXPECT_TRUE(fails_with(keel(command + Words{change}), 2, {"cannot change", change.substr(0, change.find('='))}));
  }
  for (const char* split : {"data/train", "data/val"}) fs::rename(folder / split / "a", folder / split / "z");
  EXPECT_TRUE(fails_with(keel(command), 2, {"class 0 was 'a', is 'b'", "model.weights="}));
}

TEST_F(Resume, OnOtherValidationImagesFindsANewBest) {
  train("run", {"train.epochs=4"});
  ASSERT_EQ(rows("run", "eval").back().at("top1"), 100);
  fs::rename(folder / "data/val/a/0.png", folder / "data/val/b/wrong.png");
  EXPECT_THAT(train("run", {"train.epochs=5", "--allow-changes"}).err, says("other validation images"));
  EXPECT_TRUE(same_bits(read_tensors(run("run").best()), read_tensors(run("run").checkpoint(50))));
}

TEST_F(Resume, AfterAFailedEvaluationHasLostNoUpdate) {
  train("unbroken");
  for (const auto& entry : fs::recursive_directory_iterator(folder / "data/val")) {
    if (entry.is_regular_file()) fs::resize_file(entry, 0);
  }
  EXPECT_TRUE(fails_with(keel(training("run")), 1, {"none of the 9 validation images"}));
  write_classes(folder, "data/val", {"a", "b", "c"}, 3);
  EXPECT_THAT(train("run").err, says("resuming after step 10"));
  expect_same_run("run", "unbroken");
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

TEST_F(Resume, AfterDivergenceWorksAsTheErrorAdvises) {
  train("run", {"train.stop_after=2"});
  const Words resume = training("run") + Words{"--allow-changes", "train.checkpoint_every=1"};
  const Words too_fast{"optimizer.lr=1e30", "optimizer.weight_decay=0"};
  const Words advice{"not finite", "delete the checkpoints after", "step-00000002.safetensors"};
  EXPECT_TRUE(fails_with(keel(resume + too_fast), 1, advice));
  EXPECT_TRUE(fails_with(keel(resume), 1, advice));
  fs::remove(run("run").checkpoint(3));
  succeed(resume);
}

TEST_F(Resume, KeepsTheGoodCheckpointWhenADivergedRunStopsOrEnds) {
  train("run", {"train.stop_after=2"});
  const Words diverging{"optimizer.lr=1e30", "train.keep_checkpoints=1", "train.max_skipped=100", "--allow-changes"};
  train("run", diverging + Words{"train.stop_after=6"});
  EXPECT_TRUE(fails_with(keel(training("run") + diverging), 1, {"ends at step 20", "loss is not finite"}));
  EXPECT_TRUE(path_exists(run("run").checkpoint(2)));
  EXPECT_TRUE(fails_with(
      keel(training("noise") + diverging + Words{"data.root=synthetic", "train.steps=3", "schedule.warmup_epochs=0"}),
      1, {"gradient is not finite", "another output folder"}));
  EXPECT_FALSE(path_exists(run("noise").model()));
}

}  // namespace
}  // namespace keel::test
