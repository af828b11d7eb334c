#include <cmath>

#include "io/keel_file.h"
#include "models/registry.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using Train = Workspace;

class TrainEach : public Workspace, public testing::WithParamInterface<std::string> {
 protected:
  std::string arch = "model.arch=" + GetParam();
};

TEST_P(TrainEach, LearnsInFp32AndInBf16) {
  for (const std::string precision : {"fp32", "bf16"}) {
    const Exit exit =
        train(precision, {arch, "train.precision=" + precision, "train.epochs=4", "augment.mix_chance=0", "--json"});
    const nlohmann::json result = json_lines(exit.out).at(0);
    EXPECT_EQ(result.at("top1"), 100);
    EXPECT_EQ(result.at("ema_top1"), 100);
    EXPECT_LT(result.at("loss"), 0.5);
  }
  EXPECT_NE(rows("fp32", "train"), rows("bf16", "train"));
}

TEST_P(TrainEach, GivesTheSameLossesWithAnyMicroBatch) {
  // From scrambled weights, for a fresh VRWKV7's mixer has almost no gradient.
  io::write_safetensors(folder / "start", models::parameters_of(*scrambled_model(small_settings(GetParam()))));
  const Words common{arch,
                     "model.weights=start",
                     "data.mean=0.485,0.456,0.406",
                     "data.std=0.229,0.224,0.225",
                     "model.width=64",
                     "model.depth=4",
                     "model.patch_size=4",
                     "model.image_size=16",
                     "optimizer.lr=1e-4",
                     "train.batch_size=8",
                     "train.steps=20"};
  train("whole", common);
  train("split", common + Words{"train.micro_batch=3"});
  const auto whole = rows("whole", "train");
  const auto split = rows("split", "train");
  ASSERT_EQ(split.size(), 20U);
  for (std::size_t i = 0; i < split.size(); ++i) {
    EXPECT_NEAR(split[i].at("loss").get<double>() / whole.at(i).at("loss").get<double>(), 1, 1e-4) << "step " << i + 1;
  }
}

INSTANTIATE_TEST_SUITE_P(Arch, TrainEach, testing::ValuesIn(kArchitectures), name_of);

TEST_F(Train, GivesTheSameBitsWithAnyNumberOfWorkersAndOthersWithAnotherSeed) {
  train("zero", {"data.workers=0"});
  train("five", {"data.workers=5"});
  expect_same_run("zero", "five");
  train("other", {"train.seed=1"});
  EXPECT_NE(rows("zero", "train"), rows("other", "train"));
}

TEST_F(Train, FillsItsRunFolder) {
  const Exit exit = succeed({"train", "small.yaml", "train.checkpoint_every=3", "train.keep_checkpoints=2"});
  const io::RunFiles files = run("runs/small");
  EXPECT_THAT(exit.out, testing::MatchesRegex("model: top-1 [^\n]* on 9 images\nEMA:   top-1 [^\n]*\n"));
  EXPECT_THAT(contents(files.log()), says("rank 0: pid ", ", device cpu", "fp32", "Highway", "micro-batch", "rate: "));
  EXPECT_THAT(contents(files.config()), says("root: " + (folder / "data").string(), "micro_batch: auto"));
  EXPECT_THAT(files.list_checkpoints(), testing::ElementsAre(files.checkpoint(20), files.checkpoint(18)));
  EXPECT_TRUE(path_exists(files.best()));
  EXPECT_TRUE(same_bits(read_tensors(files.model()), io::KeelFile(files.checkpoint(20)).read(io::kModelPrefix)));

  const auto updates = rows("runs/small", "train");
  ASSERT_EQ(updates.size(), 20U);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    EXPECT_EQ(updates[i].at("step"), i + 1);
    EXPECT_EQ(updates[i].at("epoch"), i / 10);
    EXPECT_GT(updates[i].at("grad_norm"), 0);
  }
  EXPECT_EQ(updates[0].at("lr"), 5e-7);
  EXPECT_EQ(updates[3].at("lr"), 2e-3);
  EXPECT_GT(json_lines(contents(files.metrics())).at(0).at("images_per_s"), 0);
  const auto evaluations = rows("runs/small", "eval");
  ASSERT_EQ(evaluations.size(), 2U);
  EXPECT_EQ(evaluations[1].at("step"), 20);
  EXPECT_EQ(evaluations[1].at("epoch"), 1);
  EXPECT_EQ(evaluations[1].at("images"), 9);
}

TEST_F(Train, EvaluatesAtTheEndOfARunOfStepsButNotOnSyntheticImages) {
  train("steps", {"train.steps=13", "optimizer.name=sgd", "train.ema_decay=null"});
  EXPECT_EQ(rows("steps", "eval").at(1).at("step"), 13);
  train("noise", {"train.steps=3", "data.root=synthetic"});
  EXPECT_EQ(rows("noise", "train").size(), 3U);
  EXPECT_THAT(rows("noise", "eval"), testing::IsEmpty());
}

TEST_F(Train, ReadsGzippedIdxFiles) {
  for (const std::string part : {"train", "t10k"}) {
    const char* pixels = part == "train" ? "a~~aa~~a" : "b~~bb~~b";
    folder.write("idx/" + part + "-images-idx3-ubyte.gz", gzipped(idx_bytes({4, 1, 2}, pixels)));
    folder.write("idx/" + part + "-labels-idx1-ubyte.gz", gzipped(idx_bytes({4}, {"\0\1\0\1", 4})));
  }
  EXPECT_THAT(train("run", {"data.root=idx"}).err, says("4 training images, 4 validation images, 2 classes"));
}

TEST_F(Train, FineTunesWithANewHeadAndTheShapeOfItsWeights) {
  train("first", {"model.arch=vit", "model.head_size=8"});
  write_classes(folder, "pets", {"cat", "dog"}, 10);
  const Exit exit = succeed({"train", "model.weights=first", "data.root=pets", "model.image_size=48", "train.steps=2",
                             "train.batch_size=4", "output=second"});
  EXPECT_THAT(exit.err, says("model: vit, width 32", "a new head", "resized pos_embed"));
  EXPECT_THAT(read_weights(folder / "second").class_names, testing::ElementsAre("cat", "dog"));
}

TEST_F(Train, StartsFromTheBestOrTheAveragedWeightsOfARun) {
  train("first", {"train.epochs=6"});
  const Words standing{"model.weights=first", "train.steps=1", "schedule.warmup_lr=0", "--best", "--ema"};
  train("second", standing);
  EXPECT_TRUE(same_bits(read_weights(folder / "second").tensors,
                        read_weights(folder / "first", {.best = true, .ema = true}).tensors));
  EXPECT_THAT(succeed({"config", "model.weights=first"}).out, says("width: 32", "depth: 2"));
}

TEST_F(Train, NamesDamagedImagesAndStopsWhenThereAreTooMany) {
  folder.write("data/train/a/0.png", "");
  folder.write("data/val/a/0.png", "");
  const std::string log = train("one").err;
  EXPECT_THAT(log, says("train/a/0.png is empty", "val/a/0.png is empty", "on 8 images (1 more damaged)"));
  EXPECT_EQ(log.find("val/a/0.png"), log.rfind("val/a/0.png"));
  for (const char* name : {"1", "2", "3", "4"}) folder.write(std::string("data/train/a/") + name + ".png", "");
  EXPECT_TRUE(fails_with(keel(training("five")), 1, {"cannot be read", "data.max_damaged"}));
  train("five", {"data.max_damaged=0.5"});
}

TEST_F(Train, RefusesBadInputBeforeItWritesAnything) {
  make_folder(folder / "empty");
  folder.write("bad.safetensors", "not weights at all");
  const std::vector<std::pair<std::string, Words>> mistakes{
      {"data.root=absent", {"data.root", "absent", "does not exist"}},
      {"data.root=empty", {"empty holds no images"}},
      {"data.root=small.yaml", {"is neither a zip nor a tar"}},
      {"model.weights=absent.safetensors", {"cannot read", "absent.safetensors"}},
      {"model.weights=bad.safetensors", {"bad.safetensors is not a valid safetensors file"}},
      {"model.classes=2", {"model.classes is 2", "3 classes"}},
      {"model.width=40", {"model.width is 40", "32 or 64"}},
      {"train.batch_size=43", {"only 42 training images", "train.batch_size=42"}},
      {"train.precision=fp16", {"needs a GPU", "bf16"}},
      {"launch.devices=0,1", {"launch.devices", "cpu"}},
      {"output=data/train/run", {"among the class folders", "output=FOLDER"}},
      {"--ema", {"--ema", "model.weights"}},
      {"output=small.yaml", {"is a file", "output=FOLDER"}},
      {"output=small.yaml/run", {"cannot create the folder", "output"}}};
  for (const auto& [mistake, message] : mistakes) {
    EXPECT_TRUE(fails_with(keel(training("run") + Words{mistake}), 2, message)) << mistake;
  }
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"model.width=65536", "model.depth=1000"}), 2, {"of memory"}));
  EXPECT_FALSE(path_exists(folder / "run"));
}

TEST_F(Train, NeverOverwritesFilesThatAreNotItsOwn) {
  folder.write("mine/model.safetensors", "precious");
  EXPECT_TRUE(fails_with(keel(training("mine")), 2, {"would overwrite", "model.safetensors"}));
  EXPECT_EQ(contents(folder / "mine/model.safetensors"), "precious");
}

TEST_F(Train, RefusesAFolderThatAnotherRunUses) {
  const Process first(training("run") + Words{"train.epochs=100000"}, {.folder = folder.path()});
  first.await(run("run").metrics(), "step");
  EXPECT_TRUE(fails_with(keel(training("run")), 2, {"in use by another process", "output=FOLDER"}));
}

TEST_F(Train, TakesRealStepsOnImageNetPhotographs) {
  const fs::path photographs = reference_file("data/imagenet-sample");
  KEEL_SKIP_WITHOUT(photographs);
  succeed({"train", "vrwkv7_tiny", "data.root=" + photographs.string(), "output=run", "train.steps=2",
           "train.batch_size=2", "train.log_every=1", "launch.threads=1"});
  ASSERT_EQ(rows("run", "train").size(), 2U);
  for (const nlohmann::json& row : rows("run", "train")) EXPECT_NEAR(row.at("loss"), std::log(200), 1.5);
}

}  // namespace
}  // namespace keel::test
