// new-vrwkv's config files and flags. The expected values are those of its config.py and main.py.
#include "new_vrwkv/translation.h"

#include "config/keys.h"
#include "config/stored.h"
#include "models/registry.h"
#include "new_vrwkv/keys.h"
#include "optim/schedule.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using FlagValues = std::map<std::string, std::string>;

std::string their_preset(const std::string& type) {
  return "MODEL:\n  TYPE: " + type + "\n  NAME: " + type +
         "_tiny_0230s\n  DROP_PATH_RATE: 0.2\n  VSSM:\n    EMBED_DIM: 320\n"
         "    DEPTHS: [ 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2 ]\n    SSM_D_STATE: 1\n    NORM_LAYER: \"ln2d\"\n"
         "TRAIN:\n  WARMUP_EPOCHS: 1\n  BASE_LR: 4e-4\n  WARMUP_LR: 2e-5\n  MIN_LR: 2e-5\n";
}

/// A file in the form of VMamba's, with these entries under MODEL.VSSM.
std::string vmamba_file(const Words& entries) {
  std::string text = "MODEL:\n  TYPE: vssm\n  NAME: mine\n  DROP_PATH_RATE: 0.3\n  VSSM:\n";
  for (const std::string& entry : entries) text += "    " + entry + "\n";
  return text;
}

const Words kVanillaEntries{"SSM_FORWARDTYPE: \"v0\"", "MLP_RATIO: 0.0", "DOWNSAMPLE: \"v1\"", "PATCHEMBED: \"v1\""};
const Words kCurrentEntries{"SSM_FORWARDTYPE: \"v05_noz\" # a remark",
                            "SSM_D_STATE: 1",
                            "SSM_DT_RANK: \"auto\"",
                            "SSM_CONV_BIAS: false",
                            "DOWNSAMPLE: \"v3\"",
                            "NORM_LAYER: \"ln2d\""};

class TheirConfig : public Workspace {
 protected:
  TheirConfig() { folder.write("old.yaml", their_preset("vrwkv7")); }

  [[nodiscard]] new_vrwkv::Translation translate(const FlagValues& flags = {}, const Words& opts = {},
                                                 const Words& overrides = {}) const {
    return {(folder / "old.yaml").string(), {.values = flags, .opts = opts}, Words{"launch.devices=cpu"} + overrides};
  }
  [[nodiscard]] Settings settings_with(const Words& opts, const FlagValues& flags = {}) const {
    return translate(flags, opts).config().settings();
  }

  /// The preset, at a size that trains in a moment.
  static Words shrunk(const std::string& file) {
    return Words{"train", "--cfg", file, "--batch-size", "7", "--data-path", "data", "--tag", "t", "launch.threads=1"} +
           Words{"--opts", "MODEL.VSSM.EMBED_DIM", "32", "MODEL.VSSM.DEPTHS", "[2,2]", "DATA.IMG_SIZE", "8"} +
           Words{"TRAIN.EPOCHS", "1", "PRINT_FREQ", "1", "MODEL.NAME", "'tiny'"};
  }
};

TEST_F(TheirConfig, PresetsHaveTheirShapeSizeBatchAndRates) {
  for (const auto& [type, batch, parameters] : {std::tuple{"vrwkv6", 32, 20'364'840}, {"vrwkv7", 24, 20'598'144}}) {
    folder.write("old.yaml", their_preset(type));
    const Settings settings =
        translate({{"--batch-size", std::to_string(batch)}}, {}, {"launch.ranks=8"}).config().settings();
    const ModelSettings& model = settings.model;
    EXPECT_EQ(std::tuple(model.arch, model.width, model.patch_size, model.depth), std::tuple(type, 320, 4, 12));
    EXPECT_EQ(models::count_parameters(*create_backbone(model, 0)), parameters);
    EXPECT_EQ(model.drop_path, model.arch == "vrwkv6" ? 0.2 : 0);
    EXPECT_EQ(settings.train.batch_size, 8 * batch);
    const optim::Schedule schedule(settings, 100, 30'000);
    EXPECT_DOUBLE_EQ(schedule.rate(0), 2e-5 * 8 * batch / 512);
    EXPECT_DOUBLE_EQ(schedule.rate(100), 4e-4 * 8 * batch / 512);
    EXPECT_DOUBLE_EQ(schedule.rate(30'000), 2e-5 * 8 * batch / 512);
  }
}

TEST_F(TheirConfig, VmambasPublishedFilesGiveItsPublishedSizes) {
  const std::vector<std::tuple<Words, int, int, std::string, double>> sizes{
      {kVanillaEntries, 96, 9, "2.0", 22'893'448},   {kVanillaEntries, 96, 27, "2.0", 44'417'416},
      {kVanillaEntries, 128, 27, "2.0", 76'254'056}, {kCurrentEntries, 96, 5, "2.0", 30'705'832},
      {kCurrentEntries, 96, 15, "2.0", 50'147'752},  {kCurrentEntries, 128, 15, "2.0", 88'557'800},
      {kCurrentEntries, 96, 8, "1.0", 30'249'064},   {kCurrentEntries, 96, 20, "1.0", 49'012'840},
      {kCurrentEntries, 128, 20, "1.0", 86'614'504}};
  for (const auto& [family, width, depth, ratio, parameters] : sizes) {
    folder.write("old.yaml", vmamba_file(family + Words{"EMBED_DIM: " + std::to_string(width), "SSM_RATIO: " + ratio,
                                                        "DEPTHS: [ 2, 2, " + std::to_string(depth) + ", 2 ]"}));
    const ModelSettings model = settings_with({}).model;
    ASSERT_FALSE(models::check(model));
    EXPECT_EQ(std::tuple(model.arch, model.drop_path), std::tuple("vmamba", 0.3));
    EXPECT_EQ(models::footprint(model, at::kCPU, at::kFloat).parameters, parameters);
  }
}

TEST_F(TheirConfig, VmambasKeysKeepTheirMeaning) {
  folder.write("old.yaml", vmamba_file({"SSM_CONV: -1", "SSM_ACT_LAYER: \"GELU\"", "SSM_DT_RANK: \"5\""}));
  const auto with_type = [&](const std::string& type) {
    const ModelSettings model = settings_with({"MODEL.VSSM.SSM_FORWARDTYPE", type}).model;
    EXPECT_EQ(model.option<std::int64_t>("dt_rank"), 5);
    return std::tuple(model.option<bool>("ssm_gate"), model.option<std::int64_t>("ssm_conv"),
                      model.option<std::string>("ssm_activation"));
  };
  for (const char* type : {"v01", "v05", "v2", "v3", "v2_no32"}) {
    EXPECT_EQ(with_type(type), std::tuple(true, 0, "gelu"));
  }
  for (const char* type : {"v05_noz", "v3noz", "v2_noz_no32"}) EXPECT_EQ(with_type(type), std::tuple(false, 0, "gelu"));
  for (const char* type : {"v0", "v0seq"}) EXPECT_EQ(with_type(type), std::tuple(true, 3, "silu"));
  EXPECT_THAT(log_of([&] { translate({}, {"MODEL.VSSM.SSM_FORWARDTYPE", "v0"}).announce(); }),
              says("never had an effect on this model: MODEL.VSSM.SSM_ACT_LAYER, MODEL.VSSM.SSM_CONV\n"));

  EXPECT_EQ(translate({}, {}, {"model.ssm_conv=5"}).config().settings().model.option<std::int64_t>("ssm_conv"), 5);
  const ModelSettings other = translate({}, {}, {"model.arch=vrwkv4"}).config().settings().model;
  EXPECT_FALSE(models::check(other));
  EXPECT_EQ(other.depth, 4);
  EXPECT_THAT(translate({{"--resume", "a.pth"}, {"--eval", "true"}}).arguments_of_eval(),
              testing::Contains("model.ssm_activation=gelu"));
}

TEST_F(TheirConfig, AVmambaThatIsAnotherFunctionIsRefusedByName) {
  const auto refusal = [&](const std::string& key, const std::string& value) {
    folder.write("old.yaml", vmamba_file({key + ": " + value}));
    return error_of([&] { std::ignore = settings_with({}); });
  };
  for (const std::string type : {"v051d", "v052d_noz", "v052dc_noz", "v31d", "v32d", "xv1a_act", "v05_nozact",
                                 "v05_oact", "v05_onnone_noz", "v05_ondwconv3", "m0_noz", "v0_noz"}) {
    EXPECT_THAT(refusal("SSM_FORWARDTYPE", type), says("old.yaml:6", "SSM_FORWARDTYPE cannot be '" + type, "v05_noz"));
  }
  for (const auto& [key, value] : {std::pair<std::string, std::string>{"NORM_LAYER", "bn"},
                                   {"POSEMBED", "true"},
                                   {"GMLP", "true"},
                                   {"SSM_DROP_RATE", "0.1"},
                                   {"MLP_DROP_RATE", "0.1"},
                                   {"DOWNSAMPLE", "none"},
                                   {"SHARED_SSM", "true"}}) {
    EXPECT_THAT(refusal(key, value), says("old.yaml:6", "MODEL.VSSM." + key));
  }
}

TEST_F(TheirConfig, BasesYieldToTheFileThenToOptsThenToFlagsThenToKeelsKeys) {
  folder.write("bases/a.yaml", "BASE: ['']\nMODEL: {TYPE: vrwkv6}\nSEED: 1\nPRINT_FREQ: 1\nDATA: {BATCH_SIZE: 1}\n");
  folder.write("bases/b.yaml", "BASE: [a.yaml]\nPRINT_FREQ: 2\nTRAIN: {EPOCHS: 2}\nlaunch: {timeout: 9}\n");
  folder.write("old.yaml", "BASE: [bases/b.yaml]\nTRAIN: {EPOCHS: 3, WEIGHT_DECAY: 3}\nAUG:\n");
  const Settings settings = translate({{"--batch-size", "5"}, {"--accumulation-steps", "3"}, {"--optim", "sgd"}},
                                      {"TRAIN.WEIGHT_DECAY", "4", "DATA.BATCH_SIZE", "4"},
                                      {"optimizer.name=adamw", "AUG.MIXUP=0", "launch.nodes=2"})
                                .config()
                                .settings();
  EXPECT_EQ(std::tuple(settings.train.seed, settings.train.log_every, settings.train.epochs), std::tuple(1, 2, 3));
  EXPECT_EQ(settings.optimizer.weight_decay, 4);
  EXPECT_EQ(settings.train.batch_size, 5 * 2 * 3);
  EXPECT_EQ(settings.optimizer.name, "adamw");
  EXPECT_EQ(settings.augment.mixup, 0);
  EXPECT_EQ(settings.launch.timeout, 9);
  EXPECT_EQ(std::tuple(settings.model.width, settings.model.depth), std::tuple(96, 4));
  EXPECT_EQ(settings.output, fs::current_path() / "output/vssm_tiny_224/default");
}

TEST_F(TheirConfig, KeysWithoutACounterpartBecomeWhatTheyMean) {
  const Words rates{"TRAIN.LR_SCHEDULER.GAMMA",      "0.3", "TRAIN.LR_SCHEDULER.DECAY_RATE", "0.5",
                    "TRAIN.LR_SCHEDULER.MULTISTEPS", "[3]", "TRAIN.LR_SCHEDULER.NAME"};
  EXPECT_EQ(settings_with(rates + Words{"step"}).schedule.decay_rate, 0.5);
  EXPECT_EQ(settings_with(rates + Words{"multistep"}).schedule.decay_rate, 0.3);
  EXPECT_EQ(settings_with({"DATA.DATASET", "imagenet22K", "MODEL.NUM_CLASSES", "7"}).model.classes, 21841);
  EXPECT_EQ(settings_with({"TEST.CROP", "False"}).data.fit, "stretch");
  EXPECT_EQ(settings_with({"TEST.CROP", "False"}).data.crop_ratio, 1);
  EXPECT_EQ(settings_with({"TRAIN.CLIP_GRAD", "0"}).optimizer.clip_norm, std::nullopt);
  EXPECT_EQ(settings_with({"AUG.AUTO_AUGMENT", "none"}).augment.rand_augment, std::nullopt);
  EXPECT_THAT(settings_with({"AUG.CUTMIX_MINMAX", "(0.2, 0.8)"}).augment.cutmix_sides, testing::ElementsAre(0.2, 0.8));
  EXPECT_EQ(settings_with({}, {{"--disable_amp", "false"}}).train.precision, "fp32");
  EXPECT_EQ(settings_with({}, {{"--model_ema", "False"}, {"--model_ema_decay", "0.5"}}).train.ema_decay, std::nullopt);
  EXPECT_EQ(settings_with({}, {{"--model_ema_decay", "0.5"}}).train.ema_decay, 0.5);
}

TEST_F(TheirConfig, TheirKeysAndKeelsMayBeMixed) {
  const Words gamma{"TRAIN.LR_SCHEDULER.GAMMA", "0.3", "TRAIN.LR_SCHEDULER.MULTISTEPS", "[3]"};
  EXPECT_EQ(translate({}, gamma, {"schedule.name=multistep"}).config().settings().schedule.decay_rate, 0.3);
  EXPECT_EQ(translate({}, {}, {"model.arch=vrwkv6"}).config().settings().model.drop_path, 0.2);

  folder.write("old.yaml", "DATA: {BATCH_SIZE: 3}\nmodel: {drop_path: 0.4}\ntrain: {batch_size: 64}\n");
  const Settings mixed = settings_with({"MODEL.TYPE", "vrwkv7"}, {{"--accumulation-steps", "8"}});
  EXPECT_EQ(std::tuple(mixed.model.drop_path, mixed.train.batch_size), std::tuple(0.4, 24));

  folder.write("old.yaml", "data: {fit: stretch}\ntrain: {precision: fp32, ema_decay: null}\n");
  const Settings on =
      settings_with({"TEST.CROP", "True", "AMP_ENABLE", "True", "MODEL.NAME", "n"}, {{"--model_ema", "true"}});
  EXPECT_EQ(std::tuple(on.data.fit, on.train.precision, on.train.ema_decay), std::tuple("crop", "auto", 0.9999));
  EXPECT_EQ(on.output, fs::current_path() / "output/n/default");

  folder.write("old.yaml", "base: vrwkv7_tiny\nSEED: 1\n");
  EXPECT_THAT(error_of([&] { std::ignore = settings_with({}); }), says("Write BASE: [FILE]"));
}

TEST_F(TheirConfig, AFileAsWindowsSavesItIsTheSame) {
  folder.write("old.yaml", "MODEL: {TYPE: vrwkv7}\nTEST: {CROP: true}\nAMP_ENABLE: false\nSEED: 1000\n");
  const std::string clean = config::to_yaml(settings_with({}));
  const std::string typed =
      "MODEL:\r\n  TYPE: 'vrwkv7'\r\n  RESUME: ''\r\nTEST:\r\n  CROP: yes\r\nAMP_ENABLE: False\r\nSEED: 1_000\r\n"
      "AUG:\r\n  CUTMIX_MINMAX: None\r\n";
  std::string wide = "\xff\xfe";
  for (const char c : typed) wide += std::string{c, '\0'};
  for (const std::string& bytes : {typed, "\xef\xbb\xbf" + typed, wide}) {
    folder.write("old.yaml", bytes);
    EXPECT_EQ(config::to_yaml(settings_with({})), clean);
  }
}

TEST_F(TheirConfig, AMistakeIsNamedWhereItWasMade) {
  const auto refusal = [&](const Words& opts) { return error_of([&] { std::ignore = settings_with(opts); }); };
  EXPECT_THAT(refusal({"TRAIN.EPOCH", "3"}), says("Did you mean TRAIN.EPOCHS?"));
  EXPECT_THAT(refusal({"MODEL.VSSM.EMBED_DIMS", "3"}), says("Did you mean MODEL.VSSM.EMBED_DIM?"));
  EXPECT_THAT(refusal({"TRAIN.EPOCHS"}), says("'TRAIN.EPOCHS', which has no value"));
  EXPECT_THAT(refusal({"MODEL.TYPE", "swin"}), says("MODEL.TYPE cannot be 'swin'", "vssm, vrwkv6 and vrwkv7"));
  EXPECT_THAT(refusal({"MODEL.VSSM.IN_CHANS", "1"}), says("RGB"));
  EXPECT_THAT(refusal({"MODEL.VSSM.DEPTHS", "12"}), says("an entry for each layer"));
  EXPECT_THAT(refusal({"DATA.BATCH_SIZE", "0"}), says("DATA.BATCH_SIZE cannot be '0'"));
  folder.write("old.yaml", "MODEL: {TYPE: vrwkv7}\nTRAIN:\n  BASE_LR: fast\n");
  EXPECT_THAT(refusal({}), says("old.yaml:3 (TRAIN.BASE_LR): optimizer.lr cannot be 'fast'"));
  folder.write("old.yaml", "BASE: [old.yaml]\n");
  EXPECT_THAT(refusal({}), says("cycle", "`BASE`"));
}

TEST_F(TheirConfig, ADamagedFileGivesSettingsOrAnInputError) {
  int refused = 0;
  constexpr int kFiles = 300;
  for (int seed = 0; seed < kFiles; ++seed) {
    const std::string whole = seed % 2 == 0 ? their_preset("vrwkv7") : vmamba_file(kCurrentEntries);
    folder.write("old.yaml", mutated(whole, seed, ":[],.-\n 09AZ"));
    try {
      EXPECT_GE(settings_with({}).train.batch_size, 1);
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(0), testing::Lt(kFiles)));
}

TEST_F(TheirConfig, TheManualHasEachKeyAndFlagThatMatters) {
  const std::string page = contents(source_file("docs/new-vrwkv.md"));
  for (const new_vrwkv::Key& key : new_vrwkv::all_keys()) {
    if (key.use == new_vrwkv::Key::Use::kUnused) continue;
    EXPECT_THAT(page, says(key.name.substr(key.name.rfind('.') + 1), key.native));
    EXPECT_TRUE(key.native.empty() || config::find_key(key.native) != nullptr) << key.native;
  }
  for (const new_vrwkv::Flag& flag : new_vrwkv::all_flags()) EXPECT_THAT(page, says(flag.name));
}

TEST_F(TheirConfig, TrainsAsItsNativeFormDoes) {
  const Exit exit = succeed(shrunk("old.yaml") + Words{"--use-checkpoint", "--cache-mode", "no"});
  EXPECT_THAT(exit.err, says("never had an effect on this model: MODEL.DROP_PATH_RATE", "MODEL.VSSM.SSM_D_STATE",
                             "by itself: --cache-mode, --use-checkpoint"));
  Words show = shrunk("old.yaml");
  show.front() = "config";
  folder.write("native.yaml", succeed(show).out);
  EXPECT_THAT(succeed({"train", "native.yaml", "output=native"}).err, testing::Not(says("new-vrwkv")));
  EXPECT_EQ(rows("native", "train").size(), 6U);
  expect_same_run("native", "output/tiny/t");
}

TEST_F(TheirConfig, AVmambaTrainsAsItsNativeFormDoes) {
  folder.write("old.yaml", vmamba_file(kCurrentEntries));
  Words command = shrunk("old.yaml") + Words{"TRAIN.WARMUP_EPOCHS", "0"};
  EXPECT_THAT(succeed(command).err, testing::AllOf(says("model: vmamba"), testing::Not(says("never had"))));
  command.front() = "config";
  folder.write("native.yaml", succeed(command).out);
  EXPECT_THAT(succeed({"train", "native.yaml", "output=native"}).err, testing::Not(says("has no effect")));
  expect_same_run("native", "output/tiny/t");
}

TEST_F(TheirConfig, EvaluatesOrMeasuresInsteadOfTraining) {
  const Words command = shrunk("old.yaml") + Words{"model.classes=3", "--json"};
  EXPECT_TRUE(fails_with(keel(command + Words{"--eval"}), 2, {"--eval needs weights", "--resume"}));
  const nlohmann::json speed = json_lines(succeed(command + Words{"--throughput"}).out).at(0);
  EXPECT_EQ(speed.at("batch"), 7);
  EXPECT_GT(speed.at("images_per_s"), 0);
  EXPECT_FALSE(path_exists(folder / "output"));

  const Exit trained = succeed(command + Words{"launch.ranks=2"});
  EXPECT_THAT(trained.err, says("7 x 2 processes x 1 accumulation step = 14"));
  EXPECT_EQ(trained.err.find("never had"), trained.err.rfind("never had"));
  const nlohmann::json score = json_lines(succeed(command + Words{"--eval", "launch.ranks=2"}).out).at(0);
  EXPECT_NEAR(score.at("loss"), json_lines(trained.out).at(0).at("loss"), 1e-5);
}

TEST_F(TheirConfig, TheFlagsAlsoGoWithKeelsConfigs) {
  const Words command{"config", "small.yaml", "--json", "--batch_size=6", "--output", "out", "launch.ranks=2"};
  const nlohmann::json settings = json_lines(succeed(command).out).at(0);
  EXPECT_EQ(settings.at("train").at("batch_size"), 12);
  EXPECT_EQ(settings.at("model").at("patch_size"), 12);
  EXPECT_EQ(settings.at("output"), (folder / "out/small/default").string());
  EXPECT_TRUE(fails_with(keel({"train", "small.yaml", "--cfg", "old.yaml"}), 2, {"two configs"}));
}

}  // namespace
}  // namespace keel::test
