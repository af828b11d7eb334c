// The fused update on a GPU.
#include "gpu/fixtures.h"
#include "ops/registry.h"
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

}  // namespace
}  // namespace keel::test
