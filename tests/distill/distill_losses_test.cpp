#include <ATen/ATen.h>

#include <cmath>

#include "distill/feature_loss.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"
#include "train/tasks/distillation.h"
#include "weights/tensor_sets.h"

namespace keel::test {
namespace {

using distill::FeatureLoss;

ModelSettings teacher_of(Grid grid, std::int64_t width) {
  return {.arch = "vit", .image_size = {2 * grid.rows, 2 * grid.columns}, .patch_size = 2, .width = width};
}

/// Those of the rows from `first` on of a [B, T] table, in which a patch that is masked is not 0.
distill::Masks masks_in(const at::Tensor& table, std::int64_t first, std::int64_t count) {
  distill::Masks masks{.in_update = table.count_nonzero().item<std::int64_t>()};
  for (std::int64_t row = 0; row < count; ++row) {
    const at::Tensor patches = table[first + row].nonzero().flatten().contiguous();
    const auto* const begin = patches.const_data_ptr<std::int64_t>();
    if (patches.numel() > 0) masks.images.push_back({row, {begin, begin + patches.numel()}});
  }
  return masks;
}

/// The three terms, summed over micro-batches of that size, whose gradients are left in the parameters.
at::Tensor accumulate_terms(const FeatureLoss& loss, Backbone& student, const at::Tensor& images,
                            const at::Tensor& taught, const at::Tensor& table, std::int64_t size) {
  at::Tensor sums = at::zeros({3});
  for (std::int64_t first = 0; first < images.size(0); first += size) {
    const at::Tensor targets = taught.narrow(0, first, size);
    const auto [token, feature, patch] =
        loss(student, {.images = images.narrow(0, first, size), .update_size = images.size(0)},
             {targets.select(1, 0), targets.slice(1, 1)}, masks_in(table, first, size));
    (token + feature + patch).backward();
    sums += at::stack({token, feature, patch}).detach();
  }
  return sums;
}

TEST(FeatureLoss, MatchesTheOriginalInAnySplitOfTheBatch) {
  const fs::path folder = GoldenModel::folder("distill_vrwkv7");
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors weights = read_tensors(folder / "weights.safetensors");
  const NamedTensors golden = read_tensors(folder / "case.safetensors");
  for (const std::int64_t size : {4, 2, 1}) {  // the last two images are not masked
    const ModelSettings own{.arch = "vit_rwkv7", .image_size = {20, 20}, .patch_size = 4, .width = 64, .depth = 2};
    const auto student = create_backbone(own);
    const FeatureLoss loss(*student, own, teacher_of({5, 5}, 32), FeatureLoss::Masking::kOn, at::kCPU);
    NamedTensors parameters = loss.parameters();
    weights::add_with_prefix(parameters, "student.backbone.", models::parameters_of(*student));
    std::erase_if(parameters, [](const auto& item) { return item.first.starts_with("student.backbone.head."); });
    for (const auto& [name, parameter] : parameters) parameter.detach().copy_(weights.at(name));

    const at::Tensor terms =
        accumulate_terms(loss, *student, golden.at("input"), golden.at("teacher_features"), golden.at("masks"), size);
    for (const auto& [i, name] : {std::pair{0, "token_loss"}, {1, "fea_loss"}, {2, "patch_loss"}}) {
      EXPECT_TRUE(is_near(terms.narrow(0, i, 1), golden.at(name), kGoldenOutputs)) << name;
    }
    const NamedTensors gradients = under_prefix(golden, "grad.");
    EXPECT_EQ(gradients.size(), parameters.size());
    for (const auto& [name, gradient] : gradients) {
      EXPECT_TRUE(is_near(parameters.at(name).grad(), gradient, 1e-4)) << name << " in passes of " << size;
    }
  }
}

class FeatureLossOf : public testing::TestWithParam<std::string> {};

TEST_P(FeatureLossOf, IsTheMeanSquaredErrorOfEachHeadAndReachesEveryParameter) {
  const auto student = scrambled_model(small_settings(GetParam()));
  const FeatureLoss loss(*student, small_settings(GetParam()), teacher_of({4, 4}, 24), FeatureLoss::Masking::kOn,
                         at::kCPU);
  const at::Tensor images = chirp({4, 3, 16, 16}, 1), taught = chirp({4, 17, 24}, 2);
  const at::Tensor table = chirp({4, 16}, 3).gt(0);
  table.narrow(0, 1, 2).fill_(false);
  const at::Tensor terms = accumulate_terms(loss, *student, images, taught, table, 1);

  NamedTensors parameters = loss.parameters();
  parameters.merge(models::parameters_of(*student));
  const auto head = [&](const std::string& name, const at::Tensor& x) {
    const at::Tensor normed =
        at::layer_norm(x, {64}, parameters.at(name + ".0.weight"), parameters.at(name + ".0.bias"));
    return at::linear(normed, parameters.at(name + ".1.weight"), parameters.at(name + ".1.bias"));
  };
  const Backbone::Tokens plain = student->tokens({.images = images}, 1).at(0);
  const Backbone::Tokens masked =
      student->tokens({.images = images, .masks = table, .mask_token = parameters.at("mask_token")}, 1).at(0);
  const at::Tensor summary = head("token_head", plain.summary).unsqueeze(1);
  const at::Tensor expected =
      at::stack({at::mse_loss(summary, taught.slice(1, 0, 1)),
                 at::mse_loss(at::cat({summary, head("fea_head", plain.patches)}, 1), taught),
                 at::mse_loss(head("patch_head", masked.patches.index({table})), taught.slice(1, 1).index({table}))});
  EXPECT_TRUE(is_near(terms, expected, 1e-5));
  for (const auto& [name, parameter] : parameters) {
    EXPECT_NE(parameter.grad().defined(), name.starts_with(student->head_prefix())) << name;
  }
  EXPECT_GT(parameters.at("mask_token").grad().abs().max().item<double>(), 0);
}

INSTANTIATE_TEST_SUITE_P(Students, FeatureLossOf, testing::Values("vit", "vit_rwkv7", "vrwkv4", "vrwkv6", "vrwkv7"),
                         name_of);

TEST(LogitError, IsTheMeanSquaredErrorOrTheScaledDivergence) {
  const at::Tensor logits = at::tensor({0.0, 0.0, 1.0, 3.0}).view({2, 2});
  const at::Tensor taught = at::tensor({2 * std::log(3.0), 0.0, 2.0, 4.0}).view({2, 2});
  EXPECT_NEAR(train::logit_error(logits, taught, {}).item<double>(), (2 * std::pow(std::log(3.0), 2)) + 1, 1e-6);
  // At 2, the first image has (3/4, 1/4) against (1/2, 1/2), and the second has equal probabilities.
  EXPECT_NEAR(train::logit_error(logits, taught, 2).item<double>(),
              4 * ((0.75 * std::log(1.5)) + (0.25 * std::log(0.5))), 1e-6);
}

}  // namespace
}  // namespace keel::test
