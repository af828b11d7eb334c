#include "config/config.h"

#include <fmt/format.h>

#include "config/stored.h"
#include "core/json.h"
#include "support/files.h"
#include "support/messages.h"

namespace keel::test {
namespace {

using config::Config;

class ConfigFile : public testing::Test {
 protected:
  Settings read(std::string_view text, const std::vector<std::string>& overrides = {}) {
    return Config(folder.write("my.yaml", text).string(), overrides).settings();
  }
  std::string refusal(std::string_view text) {
    return error_of([&] { read(text); });
  }

  TempFolder folder;
};

Settings overridden(const std::vector<std::string>& overrides) { return Config({}, overrides).settings(); }

TEST_F(ConfigFile, ConvertsByTheDeclaredType) {
  const Settings settings = read(
      "optimizer:\n  lr: 4e-4\n  betas: (0.8, 0.99)\n  clip_norm: None\n  name: SGD\n"
      "train: {epochs: '12', steps: 1_000, batch_size: 1e2}\n"
      "data.exif: Yes\ndata:\n  mean: 0.5\n  std:\n    - 0.1\n    - 0.2\n    - 0.3\nmodel:\n  image_size: "
      "64x96\nlaunch:\n");
  EXPECT_EQ(settings.optimizer.lr, 4e-4);
  EXPECT_EQ(settings.optimizer.betas, (std::array{0.8, 0.99}));
  EXPECT_EQ(settings.optimizer.clip_norm, std::nullopt);
  EXPECT_EQ(settings.optimizer.name, "sgd");
  EXPECT_EQ(settings.train.epochs, 12);
  EXPECT_EQ(settings.train.steps, 1000);
  EXPECT_EQ(settings.train.batch_size, 100);
  EXPECT_TRUE(settings.data.exif);
  EXPECT_EQ(settings.data.mean, (std::array{0.5, 0.5, 0.5}));
  EXPECT_EQ(settings.data.std, (std::array{0.1, 0.2, 0.3}));
  EXPECT_EQ(settings.model.image_size, (ImageSize{.height = 64, .width = 96}));
}

TEST_F(ConfigFile, NamesAWrongKeyWithItsLineAndTheNearestOne) {
  EXPECT_THAT(refusal("train:\n  epohcs: 3\n"), says("my.yaml:2", "train.epohcs", "Did you mean train.epochs?"));
  EXPECT_THAT(refusal("\ntrain:\n  lr: 0.1\n"), says("my.yaml:3", "Did you mean optimizer.lr?"));
  EXPECT_THAT(refusal("epochs: 3\n"), says("my.yaml:1", "Did you mean train.epochs or probe.epochs?"));
  EXPECT_THAT(refusal("train:\n  seed: 1\n  seed: 2\n"), says("my.yaml:3", "train.seed", "twice", "line 2"));
  EXPECT_THAT(refusal("train.seed: 1\ntrain:\n  seed: 2\n"), says("my.yaml:3", "twice", "line 1"));
  EXPECT_THAT(refusal("model: vit\n"), says("my.yaml:1", "model is a section"));
}

TEST_F(ConfigFile, NamesAWrongValueWithItsLineAndWhatWasExpected) {
  EXPECT_THAT(refusal("train:\n  epochs: ten\n"), says("my.yaml:2", "train.epochs", "'ten'", "a whole number"));
  EXPECT_THAT(refusal("schedule:\n  name: cosin\n"), says("my.yaml:2", "one of cosine, linear, step, multistep"));
  EXPECT_THAT(refusal("augment:\n  crop_area: [1, 0.5]\n"), says("my.yaml:2", "runs backwards"));
  EXPECT_THAT(refusal("schedule:\n  name: multistep\n"), says("my.yaml:2", "schedule.milestones"));
}

TEST_F(ConfigFile, NamesABadIndentOrATab) {
  EXPECT_THAT(refusal("train:\n  epochs: 3\n    seed: 1\n"), says("my.yaml:3", "indent"));
  EXPECT_THAT(refusal("train:\n    epochs: 3\n  seed: 1\n"), says("my.yaml:3", "indent"));
  EXPECT_THAT(refusal("train:\n\tepochs: 3\n"), says("my.yaml:2", "tab", "spaces"));
}

TEST_F(ConfigFile, LetsLaterBasesWinInADiamondAndOverridesWinOverAll) {
  folder.write("sub/root.yaml",
               "base: vit_small\ntrain: {epochs: 1, seed: 1, log_every: 1}\ndata: {root: ../images}\n");
  folder.write("sub/left.yaml", "base: root.yaml\ntrain: {batch_size: 2, max_skipped: 2}\n");
  folder.write("right.yaml", "base: sub/root.yaml\ntrain: {batch_size: 3}\n");
  const Settings settings = read("train: {epochs: 4, seed: 4}\nbase: [sub/left.yaml, right.yaml]\n", {"train.seed=5"});
  EXPECT_EQ(settings.model.width, 384);
  EXPECT_EQ(settings.train.log_every, 1);
  EXPECT_EQ(settings.train.max_skipped, 2);
  EXPECT_EQ(settings.train.batch_size, 3);
  EXPECT_EQ(settings.train.epochs, 4);
  EXPECT_EQ(settings.train.seed, 5);
  EXPECT_EQ(settings.data.root, folder / "images");
}

TEST_F(ConfigFile, NamesACycleOrAMissingBase) {
  folder.write("other.yaml", "base: ./my.yaml\n");
  EXPECT_THAT(refusal("base: other.yaml\n"), says("cycle", "my.yaml -> ", "other.yaml -> "));
  EXPECT_THAT(refusal("\nbase: vit_tinny\n"), says("my.yaml:2", "Did you mean vit_tiny?"));
}

TEST_F(ConfigFile, ReadsEachBaseOnceAndLimitsTheirChain) {
  // There are 2^30 routes to the last file.
  for (int i = 0; i < 40; ++i) {
    folder.write(fmt::format("{}.yaml", i), fmt::format("base: [{0}.yaml, {0}.yaml]", i + 1));
  }
  folder.write("40.yaml", "train: {seed: 7}");
  EXPECT_EQ(read("base: 10.yaml").train.seed, 7);
  EXPECT_THAT(refusal("base: 0.yaml"), says("limit of 32 files"));
}

TEST_F(ConfigFile, ReadsBackWhatItDumps) {
  const Settings settings = overridden({"output=/a b/#c: \"d\"\\\né", "data.root=synthetic", "model.image_size=[32,48]",
                                        "optimizer.lr=1e-7", "schedule.milestones=3,4.5", "train.ema_decay=null"});
  EXPECT_EQ(config::to_stored(read(config::to_yaml(settings))), config::to_stored(settings));
  EXPECT_EQ(config::to_yaml(config::from_stored(config::to_stored(settings), "")), config::to_yaml(settings));
  EXPECT_THAT(config::to_yaml(settings), says("  lr: 1.0e-07\n", "  micro_batch: auto\n", "  root: synthetic\n"));
}

TEST_F(ConfigFile, NamesTheRunFolderAfterItself) {
  EXPECT_EQ(read("").output, fs::current_path() / "runs/my");
  EXPECT_EQ(overridden({}).output, fs::current_path() / "runs/vrwkv7_tiny");
}

TEST_F(ConfigFile, CanBeListedWithOthersOfWhichTheLaterWins) {
  const std::string file = folder.write("a,b/my,own.yaml", "model.width: 96\ntrain.epochs: 7\n").string();
  EXPECT_EQ(Config(file).settings().model.width, 96);
  const Settings settings = Config(file + ",vit_small,fast").settings();
  EXPECT_EQ(settings.model.width, 384);
  EXPECT_EQ(settings.optimizer.name, "muon");
  EXPECT_EQ(settings.output, fs::current_path() / "runs/my,own-vit_small-fast");
  EXPECT_THAT(config::changes_to_result(read("base: [vit_small, fast]\n"), settings), testing::IsEmpty());
  EXPECT_THAT(error_of([] { Config("vit_small,fats"); }), says("'fats' is neither a file nor a preset", "fast"));
  EXPECT_THAT(error_of([] { Config("vit_small,"); }), says("neither a file nor a preset"));
}

TEST(Overrides, OfTheOptimiserLeaveTheDefaultsOfTheEarlierOneBehind) {
  const TempFolder folder;
  const auto changed = [&](const std::vector<std::string>& before, const std::string& name) {
    const std::string file = folder.write("config.yaml", config::to_yaml(overridden(before))).string();
    return Config(file, {"optimizer.name=" + name}).settings().optimizer;
  };
  EXPECT_EQ(changed({}, "muon").momentum, 0.95);
  EXPECT_EQ(changed({}, "lamb").eps, 1e-6);
  EXPECT_EQ(changed({"optimizer.name=muon"}, "adamw").betas[1], 0.999);
  EXPECT_EQ(changed({"optimizer.eps=1e-5"}, "muon").eps, 1e-5);
}

TEST(Overrides, RefuseValuesThatAreOutOfRangeOrOfAnotherType) {
  for (const std::string text :
       {"train.epochs=0", "train.epochs=1.5", "train.epochs=", "train.seed=1e30", "optimizer.lr=nan",
        "optimizer.lr=inf", "optimizer.lr=-1", "optimizer.lr=0,1", "optimizer.betas=0.9", "model.drop_path=1",
        "model.image_size=1,2,3", "data.std=0", "data.exif=maybe", "model.width=1000000000"}) {
    EXPECT_THAT(error_of([&] { overridden({text}); }), says("command line", text.substr(0, text.find('=')), "Give "));
  }
}

TEST(Presets, HaveTheStatedSizesAndRecipe) {
  EXPECT_EQ(config::preset_names().size(), list_folder(source_file("configs")).size());
  for (const std::string& name : config::preset_names()) {
    EXPECT_EQ(config::Config(name).settings().distill.teacher.has_value(), name.starts_with("distill_")) << name;
  }
  for (const std::string arch : {"vit", "vrwkv6", "vrwkv7"}) {
    for (const auto& [size, width] : {std::pair{"tiny", 192}, {"small", 384}, {"base", 768}}) {
      Settings expected;
      expected.model.arch = arch;
      expected.model.width = width;
      expected.model.head_size = arch == "vit" ? 64 : 32;
      EXPECT_THAT(config::changes_to_result(expected, Config(arch + "_" + size).settings()), testing::IsEmpty());
    }
  }
  EXPECT_THAT(config::to_yaml({}), says("image_size: 224", "patch_size: 16", "depth: 12", "key_norm: true",
                                        "post_norm: false", " epochs: 300", "batch_size: 1024", "warmup_epochs: 20",
                                        " lr: 0.0005", "weight_decay: 0.05", "clip_norm: 5.0", "smoothing: 0.1"));
}

TEST(StoredSettings, ListOnlyChangesThatAlterTheResult) {
  const Settings after =
      overridden({"train.epochs=600", "data.workers=1", "train.micro_batch=2", "train.stop_after=3"});
  EXPECT_THAT(config::changes_to_result({}, after), testing::ElementsAre("train.epochs was 300, is 600"));
}

TEST(FrozenConfig, ThawsToTheSameSettingsAndOriginsWithoutItsFile) {
  const TempFolder folder;
  const fs::path file =
      folder.write("caf\xe9/my.yaml", "base: vit_tiny\ndata: {root: images, mean: [0, 0.5, 1]}\ntrain.ema_decay:\n");
  const config::Config given(file.string(), {"optimizer.betas=(0.1, 0.2)"});
  fs::remove(file);
  const config::Config thawed =
      config::Config::thaw(nlohmann::json::from_cbor(nlohmann::json::to_cbor(given.freeze())));
  EXPECT_EQ(config::to_yaml(thawed.settings()), config::to_yaml(given.settings()));
  EXPECT_EQ(thawed.origin("data.mean")->place, given.origin("data.mean")->place);
  EXPECT_EQ(thawed.origin("train.seed"), nullptr);
}

}  // namespace
}  // namespace keel::test
