// Going on from new-vrwkv's checkpoints. tests/fixtures/new_vrwkv/make.py says what the small ones hold.
#include "new_vrwkv/checkpoint.h"

#include <numeric>

#include "config/config.h"
#include "io/pth/pth.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class TheirCheckpoint : public Workspace {
 protected:
  TheirCheckpoint() { fs::copy(source_file("tests/fixtures/new_vrwkv"), folder.path()); }

  /// The state with which a run began, which it saves before its first update.
  [[nodiscard]] NamedTensors first_state(const std::string& output) const {
    return read_tensors(run(output).list_checkpoints().back());
  }

  static void expect_numbered(const NamedTensors& state, const std::string& prefix, double factor) {
    const NamedTensors tensors = under_prefix(state, prefix);
    EXPECT_EQ(tensors.size(), 41U) << prefix;
    for (const auto& [name, tensor] : tensors) {
      const double expected = std::accumulate(name.begin(), name.end(), 0) * factor;
      EXPECT_LT(tensor.div(expected).sub(1).abs().max().item<double>(), 1e-6) << prefix << name;
    }
  }
};

TEST_F(TheirCheckpoint, GoesOnWithItsOwnConfigEpochMomentsAndAverage) {
  const Words command{"train", "--resume", "adamw.pth", "launch.threads=1"};
  EXPECT_THAT(succeed(command + Words{"train.stop_after=23"}).err,
              testing::AllOf(says("resuming at epoch 2", "after 17 updates"), testing::Not(says("warning"))));
  const NamedTensors state = first_state("output/tiny/default");
  expect_numbered(state, "model.", 1e-5);
  expect_numbered(state, "ema.", 2e-5);
  expect_numbered(state, "optimizer.exp_avg.", 1e-7);
  expect_numbered(state, "optimizer.exp_avg_sq.", 1e-9);
  EXPECT_EQ(state.at("optimizer.step").item<double>(), 17);
  const nlohmann::json first = rows("output/tiny/default", "train").at(0);
  EXPECT_EQ(first.at("step"), 21);
  EXPECT_EQ(first.at("epoch"), 2);
  EXPECT_NEAR(first.at("lr"), 0.5e-3, 1e-12);  // halfway down the cosine, and not scaled again

  EXPECT_THAT(succeed(command).err, says("resuming after step 23"));
  succeed(command + Words{"--tag", "whole"});
  expect_same_run("output/tiny/default", "output/tiny/whole");
  fs::remove(folder / "adamw.pth");
  EXPECT_THAT(succeed({"train", "output/tiny/whole/config.yaml"}).err, says("finished at step 30"));
}

TEST_F(TheirCheckpoint, OfAnEarlyVmambaGoesOnUnderTodaysKeysWithTheSettingsOfItsWeights) {
  const Words command{"train", "--resume", "vmamba.pth", "launch.threads=1"};
  EXPECT_THAT(succeed(command + Words{"train.stop_after=22"}).err,
              testing::AllOf(says("resuming at epoch 2", "after 17 updates"), testing::Not(says("warning"))));
  const NamedTensors state = first_state("output/tiny/default");
  for (const auto& [name, old] : std::map<std::string, std::string>{
           {"patch_embed.2.bias", "patch_embed.norm.bias"},
           {"layers.0.blocks.0.norm.weight", "layers.0.blocks.0.ln_1.weight"},
           {"layers.0.blocks.0.op.in_proj.weight", "layers.0.blocks.0.self_attention.in_proj.weight"},
           {"layers.0.blocks.0.op.dt_projs_bias", "layers.0.blocks.0.self_attention.dt_projs_bias"},
           {"classifier.head.weight", "head.weight"}}) {
    for (const auto& [prefix, factor] :
         {std::pair{"model.", 1e-5}, {"ema.", 2e-5}, {"optimizer.exp_avg.", 1e-7}, {"optimizer.exp_avg_sq.", 1e-9}}) {
      const double expected = std::accumulate(old.begin(), old.end(), 0) * factor;
      EXPECT_NEAR(state.at(prefix + name).mean().item<double>() / expected, 1, 1e-5) << prefix << name;
    }
  }
  EXPECT_THAT(succeed(command).err, says("resuming after step 22", "finished at step 30"));
}

TEST_F(TheirCheckpoint, ReachesEveryRankAndKeepsSgdsMomentum) {
  succeed({"train", "--resume", "sgd.pth", "--tag", "one", "train.stop_after=22"});
  succeed(
      {"train", "--resume", "sgd.pth", "--tag", "two", "--batch-size", "2", "launch.ranks=2", "train.stop_after=22"});
  expect_numbered(first_state("output/tiny/two"), "optimizer.momentum.", 1e-7);
  EXPECT_NEAR(rows("output/tiny/two", "train").at(1).at("loss"), rows("output/tiny/one", "train").at(1).at("loss"),
              1e-5);
}

TEST_F(TheirCheckpoint, TheNewestInTheRunFolderIsTakenByItself) {
  folder.write("old.yaml",
               "MODEL: {TYPE: vrwkv6, NAME: n, VSSM: {PATCH_SIZE: 12, EMBED_DIM: 32, DEPTHS: [2]}}\n"
               "DATA: {IMG_SIZE: 36, BATCH_SIZE: 21, DATA_PATH: data}\nTRAIN: {EPOCHS: 3, WARMUP_EPOCHS: 1}\n");
  folder.write("output/n/t/ckpt_epoch_9.pth", "not the newest");
  fs::rename(folder / "adamw.pth", folder / "output/n/t/ckpt_epoch_10.pth");
  EXPECT_THAT(succeed({"train", "--cfg", "old.yaml", "--tag", "t"}).err,
              says("ckpt_epoch_10.pth, with the state", "had a peak rate of 0.001", "finished at step 6"));
}

TEST_F(TheirCheckpoint, TheRunKeepsItsWeightDecayWhateverLaterCommandsSayOfTheFile) {
  const Words command{"train", "small.yaml", "model.arch=vrwkv6", "model.depth=1", "train.epochs=3", "launch.ranks=2"};
  const auto decays = [&](const std::string& output) {
    return config::Config(run(output).config().string()).settings().optimizer.decay_embeddings;
  };
  succeed(command + Words{"output=theirs", "train.resume_from=adamw.pth", "train.stop_after=21"});
  EXPECT_THAT(succeed(command + Words{"output=theirs", "train.stop_after=22"}).err, says("after step 21"));
  EXPECT_THAT(succeed(command + Words{"output=theirs", "train.stop_after=23"}).err, says("after step 22"));
  EXPECT_TRUE(decays("theirs"));

  succeed(command + Words{"output=own", "train.stop_after=1"});
  EXPECT_TRUE(fails_with(keel(command + Words{"output=own", "--resume", "adamw.pth"}), 2, {"checkpoints of its own"}));
  EXPECT_FALSE(decays("own"));
}

TEST_F(TheirCheckpoint, AnotherBatchOrWeightDecayIsPointedOut) {
  const Words command{"train", "--resume", "adamw.pth", "train.stop_after=43"};
  EXPECT_THAT(succeed(command + Words{"--batch-size", "2", "optimizer.decay_embeddings=false"}).err,
              says("made 17 updates where this one would make 42", "in the checkpoint's run it was true"));
  EXPECT_TRUE(fails_with(keel(command + Words{"TRAIN.BASE_LR=1e-3"}), 2, {"already scaled", "optimizer.lr"}));
}

TEST_F(TheirCheckpoint, EvalAndThroughputTakeTheModelThatIsMeant) {
  const Words eval{"train", "--eval", "--resume", "adamw.pth", "--data-path", "data"};
  EXPECT_TRUE(fails_with(keel(eval + Words{"model.width=64"}), 2, {"does not fit the model"}));
  EXPECT_THAT(succeed({"train", "finetune", "--pretrained", "adamw.pth", "--throughput", "--batch-size", "1"}).err,
              says("model: vrwkv6", "width 32"));
}

TEST_F(TheirCheckpoint, OneThatDoesNotFitIsRefusedBeforeAnythingIsWritten) {
  const Words command{"train", "--resume", "adamw.pth"};
  EXPECT_TRUE(fails_with(keel(command + Words{"--optim", "sgd"}), 2, {"optimiser's state", "does not fit"}));
  EXPECT_TRUE(fails_with(keel(command + Words{"model.width=64"}), 2, {"does not fit the model"}));
  EXPECT_TRUE(fails_with(keel(command + Words{"train.epochs=2"}), 2, {"would start after 2 epochs"}));
  EXPECT_TRUE(fails_with(keel({"train", "--resume", "small.yaml"}), 2, {"torch.save did not", "--pretrained"}));
  const std::string other = source_file("tests/fixtures/pth/zip2.pth").string();
  EXPECT_TRUE(fails_with(keel({"train", "small.yaml", "--resume", other}), 2, {"no entry epoch"}));
  EXPECT_FALSE(path_exists(folder / "output"));
  EXPECT_FALSE(path_exists(folder / "runs"));
}

TEST_F(TheirCheckpoint, EvalGivesTheFirstOutputsToTheClassesInTheirOrder) {
  EXPECT_TRUE(fails_with(keel({"eval", "adamw.pth", "data.root=data"}), 2, {"5 classes", "has 3", "--by-order"}));
  EXPECT_THAT(succeed({"train", "--eval", "--resume", "adamw.pth", "--data-path", "data"}).err,
              says("3 classes in their order", "5 outputs"));
  write_classes(folder, "many", {"a", "b", "c", "d", "e", "f"}, 1);
  const Exit refused = keel({"eval", "adamw.pth", "data.root=many"});
  EXPECT_TRUE(fails_with(refused, 2, {"5 classes", "has 6"}));
  EXPECT_THAT(refused.err, testing::Not(says("--by-order")));
}

TEST_F(TheirCheckpoint, EvalDoesNotTakeAPartOfImageNetForTheWhole) {
  for (const std::string split : {"train", "val"}) {
    write_classes(folder, "part/" + split, {"n02102040", "n03888257"}, 4);
  }
  train("run", {"data.root=part", "model.classes=1000"});
  io::write_pth(folder / "bare.pth", read_weights(folder / "run").tensors);
  const auto loss = [&](const Words& command) -> double {
    return json_lines(succeed(command + Words{"data.root=part", "--json"}).out).at(0).at("loss");
  };
  const double expected = rows("run", "eval").back().at("loss");
  EXPECT_NEAR(loss({"train", "--eval", "--pretrained", "bare.pth", "launch.ranks=2"}), expected, 1e-5);
  EXPECT_GT(loss({"eval", "bare.pth"}), expected + 1e-3);
}

TEST_F(TheirCheckpoint, TheLossScaleIsRead) {
  const NamedTensors scale = new_vrwkv::read_checkpoint(folder / "adamw.pth").loss_scale;
  EXPECT_EQ(scale.at("value").item<double>(), 4096);
  EXPECT_EQ(scale.at("good_updates").item<double>(), 17);
}

TEST_F(TheirCheckpoint, StartEpochSkipsThatMuchOfTheSchedule) {
  train("whole");
  train("late", {"--opts", "TRAIN.START_EPOCH", "1"});
  EXPECT_EQ(rows("late", "train").at(0).at("step"), 11);
  EXPECT_EQ(rows("late", "train").at(0).at("lr"), rows("whole", "train").at(10).at("lr"));
}

TEST_F(TheirCheckpoint, TheOneThatNewVrwkvWroteResumesAtEpoch4WithItsMoments) {
  const fs::path file = reference_file("golden/vrwkv7_pth/ckpt_epoch_3.pth");
  KEEL_SKIP_WITHOUT(file);
  const Exit exit = succeed({"train", "--resume", file.string(), "--data-path", "data", "--batch-size", "21",
                             "output=golden", "data.workers=1", "train.log_every=1", "train.stop_after=9"});
  EXPECT_THAT(exit.err, says("resuming at epoch 4"));
  EXPECT_EQ(rows("golden", "train").at(0).at("epoch"), 4);
  EXPECT_NEAR(rows("golden", "train").at(0).at("lr"), 3.99906e-4, 1e-9);  // 3/299 of the way from 4e-4 to 2e-5
  const NamedTensors before = first_state("golden"), after = read_tensors(run("golden").checkpoint(9));
  EXPECT_EQ(before.at("optimizer.step").item<double>(), 4);
  EXPECT_EQ(after.at("optimizer.step").item<double>(), 5);
  // Parameters of one shape, from both of its groups. The sums of their magnitudes are PyTorch's.
  for (const auto& [name, sum] : std::map<std::string, double>{{"layers.1.attn.key.weight", 4.129987},
                                                               {"layers.1.attn.value.weight", 2.240858},
                                                               {"layers.0.ln1.bias", 0.5822167},
                                                               {"ln1.bias", 1.017119}}) {
    EXPECT_NEAR(before.at("optimizer.exp_avg." + name).abs().sum().item<double>(), sum, 1e-5 * sum) << name;
  }
}

}  // namespace
}  // namespace keel::test
