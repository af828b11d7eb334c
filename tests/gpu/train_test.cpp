// The program on a GPU.
#include "core/compute.h"
#include "core/system/machine.h"
#include "gpu/fixtures.h"
#include "io/keel_file.h"
#include "ops/fused/fused.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::DoubleNear;
using testing::Not;
using testing::Pointwise;

class GpuTrain : public GpuWorkspace {
 protected:
  /// Sums in another order move a loss by 1e-6. Other samples, or a lost moment, move it by 1e-2.
  static constexpr double kRounding = 1e-4;

  void expect_the_same_losses(const std::string& output, const std::string& other, double tolerance) const {
    for (const auto& [event, key] : {std::pair{"train", "loss"}, {"eval", "loss"}, {"eval", "ema_loss"}}) {
      EXPECT_THAT(figures(output, event, key), Pointwise(DoubleNear(tolerance), figures(other, event, key))) << key;
    }
  }

  [[nodiscard]] double evaluated_loss(const Words& arguments) const {
    return json_lines(succeed(Words{"eval", "--json"} + arguments).out).at(0).at("loss");
  }

  void expect_a_run_like_the_cpus(const std::string& arch) const {
    const Words fp32{"model.arch=" + arch, "train.precision=fp32", "train.micro_batch=3"};
    train("cpu", fp32 + Words{"launch.devices=cpu"});
    EXPECT_THAT(train("gpu", fp32 + Words{"train.stop_after=2"}).err, says("device " + device().str(), "peak memory"));
    EXPECT_THAT(train("gpu", fp32).err, AllOf(says("resuming after step 2"), Not(says("warning"))));
    ASSERT_EQ(rows("gpu", "train").size(), 6U);
    ASSERT_EQ(rows("gpu", "eval").size(), 2U);
    expect_the_same_losses("gpu", "cpu", kRounding);
    EXPECT_THAT(figures("gpu", "train", "peak_bytes"), testing::Each(testing::Gt(0)));

    const double loss = figures("cpu", "eval", "loss").back();
    EXPECT_NEAR(evaluated_loss({"gpu", "launch.devices=cpu"}), loss, kRounding);
    EXPECT_NEAR(evaluated_loss({"cpu", "launch.devices=" + std::to_string(device().index())}), loss, kRounding);
  }
};

TEST_F(GpuTrain, VitTrainsEvaluatesAndResumesAsOnTheCpu) { expect_a_run_like_the_cpus("vit"); }
TEST_F(GpuTrain, VmambaTrainsEvaluatesAndResumesAsOnTheCpu) { expect_a_run_like_the_cpus("vmamba"); }
TEST_F(GpuTrain, Vrwkv4TrainsEvaluatesAndResumesAsOnTheCpu) { expect_a_run_like_the_cpus("vrwkv4"); }
TEST_F(GpuTrain, Vrwkv6TrainsEvaluatesAndResumesAsOnTheCpu) { expect_a_run_like_the_cpus("vrwkv6"); }
TEST_F(GpuTrain, Vrwkv7TrainsEvaluatesAndResumesAsOnTheCpu) { expect_a_run_like_the_cpus("vrwkv7"); }

TEST_F(GpuTrain, FollowsTheCpuOnImageNetPhotographs) {
  const fs::path photographs = reference_file("data/imagenet-sample");
  KEEL_SKIP_WITHOUT(photographs);
  const auto train_on = [&](const std::string& output, const Words& more) {
    return succeed(Words{"train", "vrwkv7_tiny", "data.root=" + photographs.string(), "output=" + output,
                         "model.depth=2", "train.stop_after=3", "train.batch_size=2", "train.log_every=1",
                         "optimizer.lr_reference_batch=null", "schedule.warmup_epochs=0", "launch.threads=1"} +
                   more);
  };
  train_on("cpu", {"launch.devices=cpu", "train.precision=fp32"});
  EXPECT_THAT(train_on("gpu", {"launch.devices=" + std::to_string(device().index())}).err,
              AllOf(says("operators fused, update fused"), Not(says("passed over"))));
  ASSERT_EQ(rows("cpu", "train").size(), 3U);
  // The losses are near 5, and the GPU's default precision has 8 or 11 bits.
  EXPECT_THAT(figures("gpu", "train", "loss"), Pointwise(DoubleNear(2e-2), figures("cpu", "train", "loss")));
}

TEST_F(GpuTrain, ResumesInHalfPrecisionAsIfItHadNotStopped) {
  for (const c10::ScalarType type : precisions()) {
    if (type == at::kFloat) continue;
    const std::string name(precision_name(type));
    SCOPED_TRACE(name);
    const Words half{"train.precision=" + name, "optimizer.name=sgd",
                     type == at::kHalf ? "launch.kernels=recurrent" : "launch.kernels=chunked"};
    EXPECT_THAT(train(name, half).err, AllOf(says(", " + name, "WKV kernels"), Not(says("warning"))));
    train(name + "-broken", half + Words{"train.stop_after=4"});
    train(name + "-broken", half);
    expect_the_same_losses(name + "-broken", name, kRounding);
    EXPECT_LT(figures(name, "eval", "loss").back(), figures(name, "eval", "loss").front());
  }
  const auto loss_scale = [&](const char* output) {
    return io::KeelFile(run(output).checkpoint(6)).read("loss_scale.");
  };
  EXPECT_TRUE(same_bits(loss_scale("fp16-broken"), loss_scale("fp16")));
}

TEST_F(GpuTrain, MovesARunBetweenTheCpuAndTheGpuInItsOwnPrecision) {
  train("cpu", {"launch.devices=cpu"});
  train("both", {"launch.devices=cpu", "train.stop_after=2"});
  EXPECT_THAT(train("both", {"train.stop_after=4"}).err, says(device().str(), "fp32"));
  train("both", {"launch.devices=cpu"});
  expect_the_same_losses("both", "cpu", kRounding);
}

TEST_F(GpuTrain, OpensAnFp16RunOnTheCpu) {
  train("run", {"model.arch=vit", "train.precision=fp16", "train.stop_after=3"});
  EXPECT_NEAR(evaluated_loss({"run", "launch.devices=cpu"}), figures("run", "eval", "loss").back(), 1e-2);
  const Words on_cpu{"model.arch=vit", "launch.devices=cpu"};
  EXPECT_TRUE(fails_with(keel(training("run") + on_cpu), 2, {"train.precision was \"fp16\"", "--allow-changes"}));
  train("run", on_cpu + Words{"--allow-changes"});
}

TEST_F(GpuTrain, BenchmarksAStepWithItsPeakMemory) {
  const nlohmann::json step = json_lines(succeed({"bench", "step", "small.yaml", "--json", "--repeats=1"}).out).at(0);
  EXPECT_EQ(step.at("device"), device().str());
  EXPECT_GT(step.at("peak_bytes"), 4 * 5 * step.at("parameters").get<int>());  // with gradients, moments and the EMA
}

TEST_F(GpuTrain, BenchmarksAStepAsTheLoaderFeedsItInARun) {
  const Words bench{"bench", "step", "small.yaml", "--json", "--repeats=1", "launch.threads=auto"};
  const nlohmann::json fed = json_lines(succeed(bench + Words{"augment.erase=1", "--profile"}).out).at(0);
  EXPECT_EQ(fed.at("threads"), 1);
  EXPECT_EQ(fed.at("workers"), std::clamp<std::int64_t>(usable_cores() - 2, 1, 16));
  EXPECT_THAT(fed.at("data"), testing::EndsWith("idx"));
  EXPECT_NEAR(fed.at("fed_images_per_s").get<double>() * fed.at("fed_step_ms").get<double>(), 4000, 1e-6);
  EXPECT_TRUE(fed.at("profile").at("phases").contains("data"));

  const Exit plain = succeed(bench + Words{"augment.enabled=false", "data.root=absent"});
  EXPECT_THAT(plain.err, says("absent", "fed with noise"));
  EXPECT_EQ(json_lines(plain.out).at(0).at("data"), "synthetic");
  // A copy for each of four erased boxes, and the mixing.
  EXPECT_GT(fed.at("operator_calls"), json_lines(plain.out).at(0).at("operator_calls").get<int>() + 4);
}

TEST_F(GpuTrain, BenchmarksEachFusedOperatorAndTheUpdateAgainstACopy) {
  const auto rows =
      json_lines(succeed({"bench", "fused", "small.yaml", "--json", "--repeats=1", "train.precision=fp16"}).out);
  const auto expect_share = [&](const nlohmann::json& row, const std::string& pass) {
    const double gb_per_s = row.at(pass + "bytes").get<double>() / row.at(pass + "ms").get<double>() / 1e6;
    EXPECT_NEAR(row.at(pass + "share_of_copy").get<double>() * rows[0].at("gb_per_s").get<double>() / gb_per_s, 1,
                1e-9);
  };
  // Of each operator's first variant, in bytes per value, forward and backward. The residual stream has 4.
  std::map<std::string, std::pair<int, int>> bytes;
  for (const nlohmann::json& row : std::span(rows).subspan(1, rows.size() - 2)) {
    const int values = 4 * 4 * row.at("width").get<int>();
    bytes.try_emplace(row.at("operator"), row.at("forward_bytes").get<int>() / values,
                      row.at("backward_bytes").get<int>() / values);
    for (const char* pass : {"forward_", "backward_"}) expect_share(row, pass);
  }
  EXPECT_EQ(bytes.size(), ops::all_fused().size());
  EXPECT_EQ(bytes.at("gelu"), std::pair(2 + 2, 2 + 2 + 2));
  EXPECT_EQ(bytes.at("norm"), std::pair(4 + 2, 4 + 4 + 2 + 4));
  EXPECT_EQ(bytes.at("residual"), std::pair(4 + 2 + 4, 4 + 2));
  EXPECT_EQ(bytes.at("blends"), std::pair(2 * (6 + 4), 2 * (5 + 4 + 6)));
  EXPECT_EQ(rows.back().at("bytes"), 40 * rows.back().at("parameters").get<int>());
  expect_share(rows.back(), "");
}

TEST_F(GpuTrain, BenchmarksEachKernelAgainstACopy) {
  const auto rows = json_lines(succeed({"bench", "wkv", "small.yaml", "--json", "--repeats=1"}).out);
  ASSERT_EQ(rows.size(), gpus().back().has_bf16() ? 9U : 5U);
  for (const nlohmann::json& row : std::span(rows).subspan(1)) {
    EXPECT_EQ(row.at("batch"), row.at("tokens") == 4 ? 4 : 1);
    const double gb_per_s =
        row.at("forward_backward_bytes").get<double>() / row.at("forward_backward_ms").get<double>() / 1e6;
    EXPECT_GT(gb_per_s, 0);
    EXPECT_NEAR(
        row.at("forward_backward_share_of_copy").get<double>() * rows[0].at("gb_per_s").get<double>() / gb_per_s, 1,
        1e-9);
  }
}

}  // namespace
}  // namespace keel::test
