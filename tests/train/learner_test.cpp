#include "train/learner.h"

#include <ATen/ops/tensor.h>

#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"
#include "train/label_objective.h"
#include "train/tensor_sets.h"

namespace keel::test {
namespace {

using Trajectory = testing::TestWithParam<std::string>;

TEST_P(Trajectory, FollowsTheOriginalForTenSteps) {
  constexpr double kTolerance = 2e-5;  // leaving out weight decay moves the weights by 5e-5
  const fs::path file = GoldenModel::folder(GetParam()) / "trajectory.safetensors";
  KEEL_SKIP_WITHOUT(file);
  const auto [model, example] = GoldenModel(GetParam());
  const NamedTensors expected = read_tensors(file);
  const bool is_vit = GetParam() == "vit";
  train::Learner learner(model, std::make_unique<train::LabelObjective>(0),
                         {.optimizer = {.decay_embeddings = !is_vit}}, {});

  const at::Tensor& images = example.at("input");
  std::vector<float> losses;
  std::vector<float> norms;
  for (int step = 0; step < 10; ++step) {
    learner.accumulate({.images = images, .labels = example.at("labels"), .update_size = images.size(0)});
    const train::UpdateReport report = learner.update(is_vit ? 1e-3 : 1e-4);
    losses.push_back(report.loss.item<float>());
    norms.push_back(report.update.grad_norm.item<float>());
  }
  EXPECT_TRUE(is_near(at::tensor(losses), expected.at("losses"), kTolerance));
  EXPECT_TRUE(is_near(at::tensor(norms), expected.at("grad_norms"), kTolerance));
  EXPECT_TRUE(is_near(model->forward({.images = images}), expected.at("final_logits"), kTolerance));
  const NamedTensors finals = train::under_prefix(expected, "final.");
  ASSERT_FALSE(finals.empty());
  for (const auto& [name, tensor] : finals) {
    EXPECT_TRUE(is_near(models::parameters_of(*model).at(name), tensor, kTolerance)) << name;
  }
}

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
