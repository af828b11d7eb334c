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

TEST(MixedLabels, AreBothWholeUnderBinaryCrossEntropyUnlessAnImageMayHaveSeveral) {
  const at::Tensor logits = random_tensor({3, 4}, 1, -30, 30);
  const auto loss_for = [&](const std::vector<float>& targets) {
    const at::Tensor z = logits.to(at::kDouble);
    return z.exp().log1p().sub(at::tensor(targets).view({3, 4}).mul(z)).mean(1).sum() / 6;
  };
  Batch batch{.labels = at::tensor({3L, 0L, 2L}), .update_size = 6};
  const train::LabelLoss binary(Settings{.train = {.loss = "bce"}}), several(Settings{.model = {.multi_label = true}});
  EXPECT_TRUE(is_near(binary(logits, batch), loss_for({0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0}), 1e-6));
  batch.partner_labels = at::tensor({1L, 0L, 3L});
  batch.partner_shares = at::tensor({0.25F, 0.3F, 0.0F});
  EXPECT_TRUE(is_near(binary(logits, batch), loss_for({0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0}), 1e-6));
  batch.labels = at::tensor({1L, 3L, -1L, -1L, 2L, -1L}).view({3, 2});
  EXPECT_TRUE(is_near(several(logits, batch), loss_for({0, 1, 0, 0.75, 0.3, 0, 0, 0, 0, 0, 1, 0}), 1e-6));
}

}  // namespace
}  // namespace keel::test
