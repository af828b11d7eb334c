// examples/staged_backbone, which is built from the public headers alone.
#include "support/messages.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

/// small.yaml has two stages, of 1 and 2 layers, on grids of 6 x 6 and 3 x 3.
class StagedBackbone : public Workspace {
 protected:
  StagedBackbone() {
    surroundings.program = fs::path(KEEL_PROGRAM).replace_filename("keel_staged");
    fs::rename(folder / "small.yaml", folder / "base.yaml");
    folder.write("small.yaml",
                 "base: base.yaml\nmodel: {arch: scannet, patch_size: 6, width: 8}\nmodel.depths: [1, 2]\n"
                 "train: {steps: 6}\n");
  }

  [[nodiscard]] nlohmann::json json_of(const Words& arguments) const {
    return json_lines(succeed(arguments + Words{"--json"}).out).at(0);
  }
};

TEST_F(StagedBackbone, GivesEachLayerItsOwnRateUnderLayerDecay) {
  // AdamW's first update moves a weight by its rate, so two runs differ by the difference of their rates.
  const auto weights_at = [&](const std::string& rate) {
    const Exit exit = train(rate, {"optimizer.lr=" + rate, "optimizer.layer_decay=0.5", "optimizer.weight_decay=0",
                                   "schedule.warmup_epochs=0", "train.steps=1"});
    EXPECT_THAT(exit.err, says("model: scannet, width 8/16, depth 1/2, 36 x 36 pixels in 36 patches", "of 3 layers"));
    return read_tensors(run(rate).model());
  };
  const NamedTensors slow = weights_at("0.01"), fast = weights_at("0.02");
  const std::map<std::string, double> scales{{"stage0.down.", 1.0 / 16}, {"stage0.block0.", 1.0 / 8},
                                             {"stage1.down.", 1.0 / 8},  {"stage1.block0.", 1.0 / 4},
                                             {"stage1.block1.", 0.5},    {"head.", 1}};
  std::size_t checked = 0;
  for (const auto& [prefix, scale] : scales) {
    for (const auto& [name, weight] : under_prefix(fast, prefix)) {
      const auto moved = (weight - slow.at(prefix + name)).abs().max().item<double>();
      EXPECT_NEAR(moved / 0.01, scale, 0.01 * scale) << prefix << name;  // AdamW's eps takes a little
      ++checked;
    }
  }
  EXPECT_EQ(checked, fast.size());
}

TEST_F(StagedBackbone, ResumesExactlyAndRefusesToChangeItsOptions) {
  const Words settings{"optimizer.layer_decay=0.8", "model.both_ways=false"};
  train("whole", settings);
  train("resumed", settings + Words{"train.stop_after=3"});
  EXPECT_TRUE(fails_with(keel(training("resumed") + Words{"optimizer.layer_decay=0.8", "--allow-changes"}), 2,
                         {"cannot change", "model.both_ways was false, is true"}));
  EXPECT_THAT(succeed({"train", "resumed/config.yaml", "train.stop_after=null"}).err,
              testing::AllOf(says("resuming after step 3"), testing::Not(says("has no effect"))));
  expect_same_run("resumed", "whole");
}

TEST_F(StagedBackbone, KeepsItsOptionsInItsWeightsOnEveryRank) {
  train("run", {"model.both_ways=false", "launch.ranks=2"});
  fs::copy(run("run").model(), folder / "alone.safetensors");
  const Words evaluation{"eval", "alone.safetensors", "data.root=data"};
  const double loss = rows("run", "eval").back().at("loss");
  EXPECT_NEAR(json_of(evaluation + Words{"launch.ranks=2"}).at("loss"), loss, 1e-5);  // sums in another order
  EXPECT_GT(std::abs(json_of(evaluation + Words{"model.both_ways=true"}).at("loss").get<double>() - loss), 1e-4);
  EXPECT_THAT(succeed({"config", "finetune", "model.weights=alone.safetensors"}).out,
              says("  arch: scannet\n", "  depths: [1, 2]\n  both_ways: false\ndata:\n"));
}

TEST_F(StagedBackbone, IsNamedInAReportWithoutTheDepthThatItIgnores) {
  train("run");
  succeed({"train", "base.yaml", "train.steps=1", "output=plain"});
  succeed({"report", "run", "plain", "--out", "report.html"});
  EXPECT_THAT(contents(folder / "report.html"),
              says("scannet<br><small>width 8/16, depth 1/2", "vrwkv7<br><small>width 32, depth 2"));
}

TEST_F(StagedBackbone, HasOptionsThatWorkLikeAnyKey) {
  const auto refuses = [&](const Words& overrides, const Words& parts) {
    return fails_with(keel(Words{"config", "small.yaml"} + overrides), 2, parts);
  };
  EXPECT_TRUE(refuses({"model.depths=2,0"}, {"command line: model.depths cannot be", "whole numbers from 1 to 64"}));
  EXPECT_TRUE(refuses({"model.depths=[]"}, {"command line: model.depths must list"}));
  EXPECT_TRUE(refuses({"model.both_way=no"}, {"Did you mean model.both_ways?"}));
  EXPECT_TRUE(refuses({"model.arch=vit"}, {"small.yaml:3: model.depths is set, but vit has no", "model.arch=scannet"}));
  EXPECT_THAT(succeed({"config", "--keys"}).out, says("model.depths = [2, 2]\n    scannet: Layers in each stage."));
  EXPECT_THAT(succeed({"completion", "bash"}).out, says("'model.depths=", "'values/model.both_ways'"));
  const std::string of_a_vit = succeed({"config", "vit_tiny"}).out;
  surroundings.program = KEEL_PROGRAM;
  EXPECT_EQ(of_a_vit, succeed({"config", "vit_tiny"}).out);
}

TEST_F(StagedBackbone, RefusesASizeThatItsStagesIgnoreOrWarnsIfAFileHasIt) {
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"model.depth=6"}), 2,
                         {"command line: model.depth has no effect on scannet", "depth 1/2"}));
  EXPECT_THAT(train("run", {"model.width=4", "model.patch_size=9", "train.steps=1"}).err,
              says("base.yaml:1: model.depth has no effect", "model: scannet, width 4/8, depth 1/2"));
}

TEST_F(StagedBackbone, HasAnOperatorThatDoctorChecksAgainstItsReference) {
  std::vector<nlohmann::json> found = json_lines(succeed({"doctor", "small.yaml", "--json"}).out);
  std::erase_if(found, [](const nlohmann::json& row) { return row.value("operator", "") != "moving_average"; });
  ASSERT_FALSE(found.empty());
  for (const nlohmann::json& row : found) EXPECT_TRUE(row.at("ok") == true && row.at("method") == "loop") << row;
}

TEST_F(StagedBackbone, PlansLessMemoryForALayerOfALaterStage) {
  const auto activations = [&](const std::string& depths) {
    return json_of({"plan", "small.yaml", "model.depths=" + depths}).at("parts").at("activations").get<double>();
  };
  const double base = activations("1,2");
  EXPECT_EQ(activations("2,2") - base, 2 * (activations("1,3") - base));  // a quarter of the tokens, twice as wide
}

TEST_F(StagedBackbone, LearnsTheLogitsAndTheFeaturesOfATeacher) {
  train("teacher");
  const Words distilling{"distill", "small.yaml", "distill.teacher=teacher", "model.depths=1,1"};
  // Its strides round 40 pixels down to 6 patches and 3 tokens, where the teacher was trained on 3 tokens a side.
  const Words features{"output=features", "model.image_size=40", "train.steps=20", "augment.enabled=false"};
  EXPECT_THAT(succeed(distilling + features).err, says("it sees 36 x 36 pixels", "features on a grid of 3 x 3, with"));
  const std::vector<nlohmann::json> steps = rows("features", "train");
  EXPECT_LT(steps.back().at("loss").get<double>(), 0.9 * steps.front().at("loss").get<double>());
  EXPECT_THAT(succeed(distilling + Words{"distill.method=logits"}).err,
              says("teacher: scannet, width 8/16, depth 1/2", "model: scannet, width 8/16, depth 1/1"));
}

}  // namespace
}  // namespace keel::test
