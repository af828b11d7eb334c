// Distillation and the probes on a GPU.
#include "core/compute.h"
#include "gpu/fixtures.h"
#include "support/messages.h"

namespace keel::test {
namespace {

class GpuDistill : public GpuWorkspace {
 protected:
  /// The teacher has the other WKV operator, and another patch size and normalisation.
  [[nodiscard]] Words distilling(const std::string& output) const {
    if (!path_exists(folder / "teacher")) {
      train("teacher", {"launch.devices=cpu", "model.arch=vrwkv6", "model.patch_size=2", "data.std=0.5,0.5,0.5"});
    }
    return {"distill", "small.yaml", "output=" + output, "distill.teacher=teacher", "train.micro_batch=3"};
  }

  void expect_a_distillation_like_the_cpus(const Words& settings) const {
    const Words fp32 = settings + Words{"train.precision=fp32"};
    succeed(distilling("cpu") + fp32 + Words{"launch.devices=cpu"});
    succeed(distilling("gpu") + fp32 + Words{"train.stop_after=2"});
    EXPECT_THAT(succeed(distilling("gpu") + fp32).err,
                testing::AllOf(says("resuming after step 2"), testing::Not(says("warning"))));
    // Sums in another order move a loss by 1e-6, and other masks by 1e-2.
    EXPECT_THAT(figures("gpu", "train", "loss"),
                testing::Pointwise(testing::DoubleNear(1e-4), figures("cpu", "train", "loss")));
    EXPECT_EQ(figures("gpu", "eval", "knn_top1"), figures("cpu", "eval", "knn_top1"));
  }
};

TEST_F(GpuDistill, OfFeaturesIntoAVrwkv7IsAsOnTheCpu) { expect_a_distillation_like_the_cpus({}); }
TEST_F(GpuDistill, OfFeaturesIntoAVitWithRwkv7IsAsOnTheCpu) {
  expect_a_distillation_like_the_cpus({"model.arch=vit_rwkv7"});
}
TEST_F(GpuDistill, OfFeaturesIntoAVmambaIsAsOnTheCpu) {
  expect_a_distillation_like_the_cpus({"model.arch=vmamba", "model.width=8", "model.depth=4", "model.patch_size=2"});
}
TEST_F(GpuDistill, OfLogitsIsAsOnTheCpu) {
  expect_a_distillation_like_the_cpus(
      {"model.arch=vit", "distill.method=logits", "distill.temperature=2", "distill.label_weight=0.5"});
}

TEST_F(GpuDistill, LearnsInHalfPrecisionAndIsProbedAsOnTheCpu) {
  for (const c10::ScalarType type : precisions()) {
    if (type == at::kFloat) continue;
    const std::string name(precision_name(type));
    succeed(distilling(name) + Words{"train.precision=" + name, "augment.enabled=false"});
    EXPECT_LT(figures(name, "train", "loss").back(), figures(name, "train", "loss").front()) << name;
  }
  const Words probes{"eval", "fp16", "--knn", "--linear", "train.precision=fp32", "probe.epochs=3"};
  EXPECT_EQ(succeed(probes + Words{"launch.devices=" + std::to_string(device().index())}).out,
            succeed(probes + Words{"launch.devices=cpu"}).out);
}

}  // namespace
}  // namespace keel::test
