// Runs and commands that once ended with status 0 and a wrong result, or lost a user's file.
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <csignal>

#include "support/images.h"
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class FaultsRuns : public RankWorkspace {
 protected:
  /// start/ is a ViT after one update on a, b and c. few/ has 60 training images of three other classes.
  Words fine_tuning(const std::string& output) {
    if (!path_exists(folder / "start")) {
      train("start", {"train.steps=1", "model.arch=vit"});
      for (const auto& [name, count] : {std::pair{"ant", 36}, {"bee", 17}, {"cow", 7}}) {
        write_classes(folder, "few/train", {name}, count);
        write_classes(folder, "few/val", {name}, 4);
      }
    }
    return {"train", "finetune", "model.weights=start", "data.root=few", "launch.threads=1", "output=" + output};
  }

  [[nodiscard]] double peak_rate(const std::string& output) const {
    double peak = 0;
    for (const nlohmann::json& row : rows(output, "train")) peak = std::max(peak, row.at("lr").get<double>());
    return peak;
  }

  void expect_to_save_and_die_of(int signal, const Words& more = {}) {
    const std::string output = fmt::format("stopped-{}-{}", signal, more.size());
    Process process(training(output) + kLong + more, surroundings);
    await_step(process, output, 3);
    process.signal(signal);
    const Exit exit = process.wait();
    EXPECT_EQ(exit.status, -signal) << exit;
    EXPECT_TRUE(path_exists(run(output).checkpoint(std::ssize(rows(output, "train"))))) << exit;
  }

  void expect_one_job(const std::string& output, bool as_hydra) {
    std::vector<std::unique_ptr<Process>> ranks;
    for (const char* rank : {"0", "1"}) {
      Surroundings own = surroundings;
      own.environment.insert({{"PMI_RANK", rank}, {"PMI_SIZE", "2"}, {"TMPDIR", folder.path()}});
      if (as_hydra) own.environment.insert({{"MPI_LOCALRANKID", rank}, {"MPI_LOCALNRANKS", "2"}});
      ranks.push_back(std::make_unique<Process>(training(output) + Words{"train.steps=4"}, own));
    }
    const Exit first = ranks[0]->wait(), second = ranks[1]->wait();
    EXPECT_EQ(first.status, 0) << first;
    EXPECT_EQ(second.status, 0) << second;
    EXPECT_THAT(first.err, says("summed over 2 ranks"));
  }
};

TEST_F(FaultsRuns, TooManyDamagedValidationImagesGiveNoScore) {
  write_classes(folder, "data/val", {"a", "b", "c"}, 10);
  train("whole", {"train.steps=1"});
  for (const auto& entry : fs::recursive_directory_iterator(folder / "data/val")) {
    if (entry.is_regular_file() && entry.path() != folder / "data/val/a/0.png") fs::resize_file(entry, 20);
  }
  const Words message{"29 of 30 validation images", "data.max_damaged"};
  EXPECT_TRUE(fails_with(keel(training("run")), 1, message));
  EXPECT_FALSE(path_exists(run("run").best()));
  EXPECT_TRUE(rows("run", "eval").empty());
  for (const Words& how : {Words{}, {"launch.ranks=2"}, {"--knn"}, {"--linear"}}) {
    const Exit exit = keel(Words{"eval", "whole"} + how);
    EXPECT_TRUE(fails_with(exit, 1, message));
    EXPECT_EQ(exit.out, "");
  }
  EXPECT_THAT(succeed({"eval", "whole", "data.max_damaged=1"}).out, says("on 1 image (29 more damaged)"));
}

TEST_F(FaultsRuns, TooManyDamagedValidationImagesStopAProbeOfWeightsWithoutAHeadForThem) {
  train("run", {"train.steps=1"});
  write_classes(folder, "other/train", {"x", "y"}, 4);
  write_classes(folder, "other/val", {"x", "y"}, 4);
  for (const char* file : {"other/val/x/0.png", "other/val/y/1.png"}) fs::resize_file(folder / file, 20);
  for (const char* probe : {"--knn", "--linear"}) {
    EXPECT_TRUE(fails_with(keel({"eval", "run", probe, "data.root=other"}), 1, {"2 of 8 validation images"}));
  }
}

TEST_F(FaultsRuns, AReportCountsTheImagesBehindEachScore) {
  train("run");
  const nlohmann::json summary = json_lines(succeed({"report", "run", "--out", "run.html", "--json"}).out).at(0);
  EXPECT_EQ(summary.value("images", 0), 9);
  EXPECT_EQ(summary.value("best_images", 0), 9);
  EXPECT_THAT(contents(folder / "run.html"), says("Images scored", ", 9 images"));
}

// With one validation image, some head of the probe is right whatever the label is, and must not be picked for that.
TEST_F(FaultsRuns, NoImageChoosesTheLinearHeadThatScoresIt) {
  train("run", {"train.steps=1", "model.arch=vit"});
  int hits = 0;
  for (const char* label : {"x", "y"}) {
    for (int i = 0; i < 8; ++i) {
      folder.write(fmt::format("{}/train/{}/{}.png", label, i % 2 == 0 ? "x" : "y", i),
                   encoded(noise_image({36, 36}, i), ".png"));
    }
    folder.write(fmt::format("{0}/val/{0}/8.png", label), encoded(noise_image({36, 36}, 8), ".png"));
    const Exit exit = succeed({"eval", "run", "--linear", "--json", fmt::format("data.root={}", label)});
    hits += json_lines(exit.out).at(0).at("linear_top1") == 100 ? 1 : 0;
  }
  EXPECT_EQ(hits, 1);
}

TEST_F(FaultsRuns, AFinishedRunWithoutItsStepCheckpointsKeepsItsWeights) {
  const Words longer{"train.epochs=6"};
  train("run", longer);
  ASSERT_FALSE(same_bits(read_tensors(run("run").best()), read_tensors(run("run").checkpoint(60))));
  for (const fs::path& file : run("run").list_checkpoints()) fs::remove(file);
  const std::string weights = contents(run("run").model()), metrics = contents(run("run").metrics());
  EXPECT_TRUE(fails_with(keel(training("run") + longer), 2, {"model.safetensors", "older weights", "model.weights="}));
  EXPECT_TRUE(contents(run("run").model()) == weights);
  EXPECT_EQ(contents(run("run").metrics()), metrics);
}

TEST_F(FaultsRuns, AStoredRunWithoutItsStepCheckpointKeepsItsWeights) {
  fs::copy(source_file("tests/fixtures/format1"), folder / "old", fs::copy_options::recursive);
  fs::remove(run("old/run").checkpoint(6));
  EXPECT_TRUE(fails_with(keel({"train", "old/run/config.yaml"}), 2, {"older weights"}));
}

TEST_F(FaultsRuns, ARunThatGoesOverOldGroundKeepsItsLaterWeights) {
  train("run");
  const std::string weights = contents(run("run").model());
  fs::remove(run("run").checkpoint(20));
  train("run", {"train.stop_after=12"});
  EXPECT_TRUE(contents(run("run").model()) == weights);
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"train.steps=15", "--allow-changes"}), 2, {"of step 20"}));
  train("run", {"train.epochs=3", "--allow-changes"});
  EXPECT_FALSE(contents(run("run").model()) == weights);
}

TEST_F(FaultsRuns, AFolderWithTheUsersOwnFilesIsRefused) {
  for (const std::string name : {"train.log", "per_class.json", "trace.json", "ranks/rank-0.log",
                                 "checkpoints/mine.safetensors.partial", "config.yaml"}) {
    fs::remove_all(folder / "mine");
    const fs::path file = folder.write("mine/" + name, "my own");
    if (name == "config.yaml") folder.write("mine/.lock", "");
    EXPECT_TRUE(fails_with(keel(training("mine")), 2, {name.substr(0, name.find('/')), "output="})) << name;
    EXPECT_EQ(contents(file), "my own");
    EXPECT_FALSE(path_exists(run("mine").metrics()));
  }
}

TEST_F(FaultsRuns, FilesUnderOtherNamesMayLieInARunFolder) {
  const fs::path notes = folder.write("mine/notes.txt", "my own");
  train("mine", {"train.steps=1"});
  EXPECT_EQ(contents(notes), "my own");
}

TEST_F(FaultsRuns, AFrozenBackboneLearnsEveryClassOfSixtyImages) {
  succeed(fine_tuning("run") + Words{"train.freeze_backbone=true"});
  EXPECT_EQ(rows("run", "eval").back().at("top1"), 100);
}

TEST_F(FaultsRuns, ARateThatIsGivenIsThatOfAFrozenBackbonesHead) {
  succeed(fine_tuning("run") + Words{"train.freeze_backbone=true", "optimizer.lr=0.02", "train.log_every=1"});
  EXPECT_DOUBLE_EQ(peak_rate("run"), 0.02);
}

// AdamW's first update moves each weight by its rate. The classes are those of start/, whose head is therefore kept.
TEST_F(FaultsRuns, TheHeadHasItsOwnRate) {
  succeed(fine_tuning("run") + Words{"data.root=data", "train.steps=1", "optimizer.lr=1e-4", "optimizer.head_lr=1e-2"});
  const NamedTensors before = read_tensors(run("start").model()), after = read_tensors(run("run").model());
  for (const auto& [name, rate] : {std::pair{"norm.bias", 1e-4}, {"head.bias", 1e-2}}) {
    EXPECT_NEAR((after.at(name) - before.at(name)).abs().max().item<double>() / rate, 1, 1e-2) << name;
  }
}

TEST_F(FaultsRuns, APresetsBatchFitsSixtyImagesOnAnyNumberOfRanksAndInAResume) {
  EXPECT_THAT(succeed(fine_tuning("run")).err, says("batch of 64 is too large for 60", "train.batch_size is 8"));
  EXPECT_EQ(rows("run", "eval").back().at("step"), 70);
  EXPECT_EQ(rows("run", "eval").back().at("top1"), 100);
  succeed(fine_tuning("broken") + Words{"train.stop_after=9"});
  succeed(fine_tuning("broken") + Words{"train.stop_after=20"});
  succeed({"train", "broken/config.yaml", "train.stop_after=null"});
  expect_same_run("broken", "run");
  succeed(fine_tuning("two") + Words{"launch.ranks=2"});
  expect_close_runs("two", "run");
  EXPECT_TRUE(fails_with(keel(fine_tuning("given") + Words{"train.batch_size=64"}), 2, {"train.batch_size is 64"}));
}

TEST_F(FaultsRuns, ARunKeepsTheRecipeWithWhichItBegan) {
  const Words earlier{"model.needs_weights=false", "model.drop_path=0.1", "optimizer.lr=3e-4",
                      "optimizer.head_lr=null",    "train.batch_size=64", "schedule.warmup_epochs=1"};
  const Words short_run{"train.epochs=1"};
  fine_tuning("");
  write_classes(folder, "few/train", {"ant"}, 110);
  succeed(fine_tuning("unbroken") + short_run + earlier);
  succeed(fine_tuning("run") + short_run + earlier + Words{"train.stop_after=1"});
  succeed(fine_tuning("run") + short_run);
  expect_same_run("run", "unbroken");
  EXPECT_THAT(succeed(fine_tuning("run") + short_run).err, says("finished at step 2"));
}

TEST_F(FaultsRuns, AQuickStartThatBeganWithAdamWGoesOnWithIt) {
  const auto start = [](const std::string& output) {
    return Words{"train",         "quickstart",       "data.root=synthetic", "model.depth=1", "model.image_size=8",
                 "train.steps=3", "launch.threads=1", "output=" + output};
  };
  const Words earlier{"optimizer.name=adamw", "optimizer.lr=2e-3", "optimizer.nesterov=false", "train.batch_size=128"};
  succeed(start("unbroken") + earlier);
  succeed(start("run") + earlier + Words{"train.stop_after=1"});
  EXPECT_THAT(succeed(start("run")).err, says("since step 1"));
  EXPECT_TRUE(same_bits(read_tensors(run("run").model()), read_tensors(run("unbroken").model())));

  succeed(start("own") + Words{"optimizer.name=adamw", "train.stop_after=1"});
  EXPECT_TRUE(fails_with(keel(start("own")), 2, {"optimizer.name was"}));
}

TEST_F(FaultsRuns, FineTuningWithoutWeightsIsRefused) {
  EXPECT_TRUE(fails_with(keel({"train", "finetune", "data.root=data", "train.batch_size=4", "train.steps=1",
                               "model.image_size=16", "model.depth=1"}),
                         2, {"model.weights is not set"}));
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"train.freeze_backbone=true"}), 2, {"model.weights is not set"}));
  EXPECT_FALSE(path_exists(folder / "runs"));
}

TEST_F(FaultsRuns, ARunShorterThanAPresetsWarmUpReachesItsRate) {
  const Words command{"train",           "vit_tiny",           "data.root=data", "model.image_size=16",
                      "model.depth=1",   "train.batch_size=4", "train.epochs=2", "train.log_every=1",
                      "launch.threads=1"};
  EXPECT_THAT(succeed(command + Words{"output=run"}).err, says("schedule.warmup_epochs is 0.2"));
  EXPECT_DOUBLE_EQ(peak_rate("run"), 5e-4 * 4 / 512);
  EXPECT_TRUE(fails_with(keel(command + Words{"schedule.warmup_epochs=3"}), 2, {"schedule.warmup_epochs is 3"}));
}

TEST_F(FaultsRuns, TheRateNeverRisesToItsMinimum) {
  train("run", {"optimizer.lr=1e-6"});
  EXPECT_DOUBLE_EQ(peak_rate("run"), 1e-6);
  EXPECT_TRUE(fails_with(keel(training("given") + Words{"schedule.min_lr=0.1"}), 2, {"schedule.min_lr is 0.1"}));
}

TEST_F(FaultsRuns, RanksOfMpichJoinAsOneJob) {
  expect_one_job("hydra", /*as_hydra=*/true);
  expect_one_job("plain", /*as_hydra=*/false);
}

TEST_F(FaultsRuns, Sigusr2SavesAndStops) {
  expect_to_save_and_die_of(SIGUSR2);
  expect_to_save_and_die_of(SIGUSR2, {"launch.ranks=2"});
}

TEST_F(FaultsRuns, AStoppedRunDiesOfItsSignal) {
  expect_to_save_and_die_of(SIGINT);
  expect_to_save_and_die_of(SIGTERM, {"launch.ranks=2"});
}

TEST_F(FaultsRuns, AKeyThatACommandDoesNotUseIsRefused) {
  train("run", {"train.steps=1"});
  for (const Words& command : {Words{"eval", "run", "data.holdout=0.3"},
                               {"eval", "run", "probe.neighbours=3"},
                               {"eval", "run", "--knn", "probe.epochs=3"},
                               {"eval", "run", "model.weights=run"},
                               {"predict", "run", "data/val", "data.root=data"},
                               {"embed", "run", "data/val", "--out", "e.npy", "launch.ranks=2"},
                               {"export", "run", "--out", "w.safetensors", "train.precision=bf16"},
                               {"report", "run", "--out", "r.html", "train.epochs=1"},
                               {"data", "pack", "small.yaml", "--out", "shards", "model.image_size=24"},
                               {"bench", "step", "small.yaml", "model.weights=run"}}) {
    const std::string key = command.back().substr(0, command.back().find('='));
    EXPECT_TRUE(fails_with(keel(command), 2, {key + " has no effect on keel " + command.front()}));
  }
}

TEST_F(FaultsRuns, AKeyThatTheRunsOtherSettingsLeaveIdleIsRefused) {
  for (const std::string word : {"optimizer.momentum=0.5", "schedule.milestones=1", "distill.temperature=2",
                                 "augment.color_jitter=0.8", "data.synthetic_images=10"}) {
    EXPECT_TRUE(fails_with(keel(training("run") + Words{word}), 2, {word.substr(0, word.find('=')), "has no effect"}));
  }
  train("run", {"optimizer.name=sgd", "optimizer.momentum=0.5", "augment.color_jitter=0", "train.steps=1"});
}

TEST_F(FaultsRuns, APlanNeedsItsWeights) {
  EXPECT_TRUE(fails_with(keel({"plan", "finetune", "model.weights=absent.pth"}), 2, {"absent.pth"}));
}

}  // namespace
}  // namespace keel::test
