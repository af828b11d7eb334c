// The command line's grammar, keel config and keel bench.
#include "support/messages.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using CommandLine = Workspace;

TEST_F(CommandLine, ExplainsItself) {
  EXPECT_THAT(succeed({"--help"}).out, says("train", "predict", "vrwkv7_tiny", "KEY=VALUE"));
  EXPECT_THAT(succeed({"--version"}).out, testing::StartsWith("keel "));
  EXPECT_THAT(succeed({"config", "--keys"}).out, says("optimizer.lr = 0.0005", "Peak learning rate"));
}

TEST_F(CommandLine, NamesAMistakeInIt) {
  EXPECT_TRUE(fails_with(keel({}), 2, {"a command is missing"}));
  EXPECT_TRUE(fails_with(keel({"trian"}), 2, {"Did you mean train?"}));
  EXPECT_TRUE(fails_with(keel({"bench"}), 2, {"wkv, step"}));
  EXPECT_TRUE(fails_with(keel({"train", "--epochs"}), 2, {"--epochs", "train.epochs=VALUE", "--help"}));
  EXPECT_TRUE(fails_with(keel({"train", "--batchsize=3"}), 2, {"Did you mean --batch-size?"}));
  EXPECT_TRUE(fails_with(keel({"data", "pack", "--uot", "shards"}), 2, {"'--uot'", "Did you mean --out?"}));
  EXPECT_TRUE(fails_with(keel({"--verison"}), 2, {"Did you mean --version?"}));
  EXPECT_TRUE(fails_with(keel({"train", "vit_tinny"}), 2, {"Did you mean vit_tiny?"}));
  EXPECT_TRUE(fails_with(keel({"train", "vit_tiny", "train.epochs", "3"}), 2, {"'train.epochs'", "KEY=VALUE"}));
  EXPECT_TRUE(fails_with(keel({"predict", "run"}), 2, {"IMAGE|FOLDER"}));
}

TEST_F(CommandLine, PrintsTheResolvedSettings) {
  const nlohmann::json settings = json_lines(succeed({"config", "small.yaml", "model.depth=3", "--json"}).out).at(0);
  EXPECT_EQ(settings.at("model").at("depth"), 3);
  EXPECT_EQ(settings.at("optimizer").at("lr"), 2e-3);
  EXPECT_EQ(settings.at("data").at("root"), (folder / "data").string());
  EXPECT_EQ(succeed({"config"}).out, succeed({"config", "vrwkv7_tiny"}).out);
  folder.write("wide.yaml", "base: small.yaml\nmodel:\n  width: 300\n");
  EXPECT_TRUE(fails_with(keel({"config", "wide.yaml"}), 2, {"wide.yaml:3: model.width is 300", "288 or 320"}));
}

TEST_F(CommandLine, DoctorExaminesAMachineWithoutAGpu) {
  EXPECT_THAT(succeed({"doctor"}).out,
              says("LibTorch 2.", "\ngpu ", "cpu, WKV6, fp32, heads of 64: Highway passed",
                   "cpu: the fused operators for bf16 passed", "cpu: the fused update passed"));
  for (const nlohmann::json& row : json_lines(succeed({"doctor", "--json"}).out)) EXPECT_EQ(row.at("ok"), true) << row;
  EXPECT_TRUE(fails_with(keel({"doctor", "launch.devices=0"}), 2, {"launch.devices is '0'", "launch.devices=cpu"}));
}

TEST_F(CommandLine, ReportsBenchmarksWhoseFiguresAgreeWithEachOther) {
  const nlohmann::json step = json_lines(succeed({"bench", "step", "small.yaml", "--json", "--repeats=1"}).out).at(0);
  EXPECT_EQ(step.at("batch"), 4);
  EXPECT_NEAR(step.at("images_per_s").get<double>() * step.at("step_ms").get<double>(), 4000, 1e-6);
  EXPECT_GT(step.at("images_per_cpu_s"), 0);

  const auto wkv = json_lines(succeed({"bench", "wkv", "small.yaml", "--json", "--repeats=1"}).out);
  ASSERT_EQ(wkv.size(), 5U);
  const auto is_short_wkv7 = [](const nlohmann::json& row) {
    return row.at("case") == "wkv7" && row.at("tokens") == 9;
  };
  const auto row = std::ranges::find_if(wkv, is_short_wkv7);
  ASSERT_NE(row, wkv.end());
  const double gflops = 9.0 * 32 * 32 * 4 * 9 / row->at("forward_ms").get<double>() / 1e6;
  EXPECT_NEAR(row->at("share_of_matmul"), gflops / wkv[0].at("gflops").get<double>(), 1e-9);
}

TEST_F(CommandLine, BenchmarksTheScanOfAStagedModelAtItsFirstStage) {
  const Words command{"bench", "wkv", "vmamba_tiny", "model.image_size=16", "train.batch_size=1", "--repeats=1"};
  EXPECT_THAT(succeed(command).out, says("batch 1, 96 channels", "\nselective_scan N=1        16 ",
                                         "\nselective_scan N=16      256 ", "per token and channel"));
}

}  // namespace
}  // namespace keel::test
