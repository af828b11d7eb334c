#include <ATen/ops/one_hot.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include "support/models.h"
#include "support/tensors.h"
#include "train/tasks/classification.h"

namespace keel::test {
namespace {

TEST(MixedLabels, GiveTheCrossEntropyOfBothSmoothedTargets) {
  const auto model = scrambled_model(small_settings("vit"));
  const data::LoadedBatch loaded{
      .pixels = random_tensor({3, 16, 16, 3}, 1, 0, 255).to(at::kByte),
      .labels = at::tensor({4L, 0L, 2L}),
      .seeds = at::tensor({1L, 2L, 3L}),
      .partners = {{.row = 2, .mix = {.partner_share = 0.3}},
                   {.row = 0, .mix = {.partner_share = 0.25, .box = data::Box{.size = {8, 8}}}}}};
  const Batch batch = train::ClassificationTask().make_batch(loaded, {{}, c10::kCPU}, /*update_size=*/6);
  const at::Tensor log_p = model->forward({.images = batch.images, .seeds = batch.seeds}).log_softmax(1);
  const std::int64_t classes = log_p.size(1);
  const at::Tensor hot = at::one_hot(loaded.labels, classes).mul(0.9).add(0.1 / static_cast<double>(classes));
  const at::Tensor sum =
      ((0.7 * hot[0]) + (0.3 * hot[2])).dot(log_p[0]) + ((0.75 * hot[1]) + (0.25 * hot[0])).dot(log_p[1]);
  EXPECT_TRUE(is_near(train::LabelObjective(0.1).loss(*model, batch), sum / -6, 1e-6));
}

}  // namespace
}  // namespace keel::test
