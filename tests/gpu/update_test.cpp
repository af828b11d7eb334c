// The fused update on a GPU.
#include <gmock/gmock.h>

#include "gpu/fixtures.h"
#include "ops/registry.h"
#include "support/optimizers.h"
#include "support/updates.h"

namespace keel::test {
namespace {

using GpuUpdate = OnGpu<>;

TEST_F(GpuUpdate, MatchesItsReference) {
  ASSERT_TRUE(ops::has_fused_kernels(device(), "update"));
  expect_updates_like_the_reference(device(), kUpdateSizes);
}

TEST_F(GpuUpdate, TakesMoreTensorsThanABlockHasThreads) {
  expect_updates_like_the_reference(device(), std::vector<std::int64_t>(150, 21));
}

TEST_F(GpuUpdate, GivesTheSameBitsAtAnyAlignment) {
  const NamedTensors expected = ops::UpdateExample::all(device(), kUpdateSizes)[0].results_of(ops::run_update);
  ops::UpdateExample example = ops::UpdateExample::all(device(), kUpdateSizes)[0];
  for (ops::UpdatedTensor& tensor : example.operands.tensors) {
    tensor.gradient = tensor.gradient.clone();
    tensor.value = tensor.value.new_empty({tensor.value.numel() + 1}).slice(0, 1).copy_(tensor.value);
  }
  EXPECT_TRUE(same_bits(example.results_of(ops::run_update), expected));
}

TEST_F(GpuUpdate, HasAReferenceThatRunsThereToo) {
  ops::find_operator("update").choose(device(), ops::Choice());
  expect_updates_like_the_reference(device(), kUpdateSizes);
  ops::find_operator("update").choose(device(), std::nullopt);
}

TEST_F(GpuUpdate, FollowsTimmsMuonAndLamb) { expect_timms_trajectories(device()); }
TEST_F(GpuUpdate, IteratesBatchesOfMatricesAsTheFormulaSays) { expect_the_iteration_of_the_formula(device()); }
TEST_F(GpuUpdate, GivesMuonTheSameBitsOnAnyRanks) { expect_the_same_bits_from_any_ranks(device()); }

using GpuOptimizers = GpuWorkspace;

TEST_F(GpuOptimizers, ResumeAndFollowTheCpuOnAllTheGpus) {
  for (const std::string name : {"muon", "lamb"}) {
    const Words recipe{"optimizer.name=" + name, "model.arch=vit", "model.depth=1", "train.precision=fp32"};
    const Words on_gpus = recipe + Words{gpus().size() > 1 ? "launch.devices=0,1" : "launch.devices=0"};
    train(name + "_cpu", recipe + Words{"launch.devices=cpu"});
    train(name, on_gpus);
    train(name + "_resumed", on_gpus + Words{"train.stop_after=2"});
    train(name + "_resumed", on_gpus);
    // A card's attention may sum in any order. Muon's bf16 makes more of each difference in rounding.
    const std::vector<double> losses = figures(name, "train", "loss");
    const double rounding = name == "muon" ? 5e-3 : 1e-4;
    EXPECT_THAT(figures(name + "_resumed", "train", "loss"),
                testing::Pointwise(testing::DoubleNear(device().is_cuda() ? rounding : 0), losses));
    EXPECT_THAT(figures(name + "_cpu", "train", "loss"), testing::Pointwise(testing::DoubleNear(rounding), losses));
  }
}

}  // namespace
}  // namespace keel::test
