// The reducer and NCCL, on one GPU and on two.
#include "gpu/fixtures.h"
#include "support/messages.h"

namespace keel::test {
namespace {

class GpuRanks : public GpuWorkspace {
 protected:
  void expect_the_losses_of_one_process(const Words& ranks, const std::string& summed) const {
    const Words fp32{"train.precision=fp32", "train.micro_batch=1"};
    train("alone", fp32);
    EXPECT_THAT(train("ranks", fp32 + ranks + Words{"train.stop_after=2"}).err, says(summed + " with NCCL"));
    EXPECT_THAT(train("ranks", fp32 + ranks).err, AllOf(says("resuming after step 2"), Not(says("warning"))));
    for (const char* type : {"bf16", "fp16"}) {
      train(type, fp32 + ranks + Words{std::string("launch.compression=") + type});
    }
    for (const char* event : {"train", "eval"}) {
      const std::vector<double> losses = figures("alone", event, "loss");
      EXPECT_THAT(figures("ranks", event, "loss"), testing::Pointwise(testing::DoubleNear(1e-4), losses));
      EXPECT_THAT(figures("bf16", event, "loss"), testing::Pointwise(testing::DoubleNear(2e-2), losses));
    }
    EXPECT_EQ(figures("fp16", "train", "loss_scale").front(), 65536);
    EXPECT_NEAR(figures("fp16", "train", "loss").front(), figures("alone", "train", "loss").front(), 1e-4);
  }
};

// A rank that is supervised has links, even if it is the only one.
TEST_F(GpuRanks, OneTrainsThroughTheReducerAsWithout) {
  expect_the_losses_of_one_process({"launch.max_restarts=1"}, "1 rank");
}

TEST_F(GpuRanks, TwoTrainAndEvaluateAsOneProcessDoes) {
  if (gpus().size() < 2) GTEST_SKIP() << "there is no second GPU";
  expect_the_losses_of_one_process({"launch.devices=0,1"}, "2 ranks");
  const nlohmann::json score = json_lines(succeed({"eval", "ranks", "--json", "launch.devices=1,0"}).out).at(0);
  EXPECT_EQ(score.at("images"), 5);
  EXPECT_NEAR(score.at("loss"), figures("alone", "eval", "loss").back(), 1e-4);
}

}  // namespace
}  // namespace keel::test
