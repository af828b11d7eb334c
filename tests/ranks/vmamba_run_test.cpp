// Whole runs of both families of VMamba.
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

class VmambaRun : public RankWorkspace, public testing::WithParamInterface<std::string> {
 protected:
  VmambaRun() {
    folder.write("small.yaml", "base: " + GetParam() +
                                   "\nmodel: {image_size: [20, 28], width: 16, depths: [1, 2]}\n"
                                   "data: {root: data}\n"
                                   "optimizer: {lr: 1e-4, lr_reference_batch: null, layer_decay: 0.8}\n"
                                   "schedule: {warmup_epochs: 0.3}\n"
                                   "train: {steps: 5, batch_size: 10, log_every: 1, ema_decay: 0.9}\n"
                                   "launch: {threads: 1}\n");
  }
};

TEST_P(VmambaRun, ResumesToTheSameBitsAndAgreesOnThreeRanks) {
  EXPECT_THAT(train("whole").err, says("model: vmamba, width 16/32, depth 1/2, 20 x 28 pixels in 35 patches"));
  train("resumed", {"train.stop_after=2"});
  train("resumed", {"train.recompute=2"});
  expect_same_run("resumed", "whole");
  train("three", {"launch.ranks=3"});
  expect_close_runs("three", "whole");
}

TEST_P(VmambaRun, IsExportedWithItsOptionsAndServesAtAnotherSize) {
  train("run", {"model.ssm_activation=gelu", "train.steps=1"});
  succeed({"export", "run", "--out", "x.safetensors"});
  const auto loss_of = [&](const Words& weights) {
    return json_lines(succeed(Words{"eval", "--json"} + weights + Words{"data.root=data"}).out).at(0).at("loss");
  };
  const double loss = loss_of({"x.safetensors"});
  EXPECT_NEAR(loss, rows("run", "eval").back().at("loss"), 1e-6);
  EXPECT_NE(loss_of({"x.safetensors", "model.image_size=35x18"}), loss);
}

INSTANTIATE_TEST_SUITE_P(Family, VmambaRun, testing::Values("vmamba_tiny", "vmamba_vanilla_tiny"),
                         [](const testing::TestParamInfo<std::string>& preset) { return preset.param; });

}  // namespace
}  // namespace keel::test
