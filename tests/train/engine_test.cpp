#include <ATen/ops/tensor.h>

#include "support/models.h"
#include "support/tensors.h"
#include "train/tasks/classification.h"

namespace keel::test {
namespace {

using Trajectory = testing::TestWithParam<std::string>;

TEST_P(Trajectory, FollowsTheOriginalForTenSteps) { expect_the_trajectory(GetParam(), at::kCPU); }

INSTANTIATE_TEST_SUITE_P(Model, Trajectory, testing::Values("vit", "vrwkv7"), name_of);

TEST(LabelObjective, IsThisPartsShareOfTheSmoothedCrossEntropy) {
  const auto model = scrambled_model(small_settings("vit"));
  const Batch batch{.images = random_tensor({2, 3, 16, 16}, 1), .labels = at::tensor({4L, 0L}), .update_size = 6};
  const at::Tensor surprise = model->forward({.images = batch.images}).log_softmax(1).neg();
  const at::Tensor expected = surprise[0][4].add(surprise[1][0]).mul(0.8).add(surprise.sum(), 0.2 / 5).div(6);
  EXPECT_TRUE(is_near(train::LabelObjective(0.2).loss(*model, batch), expected, 1e-6));
}

}  // namespace
}  // namespace keel::test
