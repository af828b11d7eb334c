#include "nn/patches.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <torch/nn/module.h>

#include "core/compute.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

TEST(PatchEmbedding, IsAConvolutionOverTheImagePaddedOnTheRightAndBelow) {
  torch::nn::Module module;
  const nn::PatchEmbedding embedding(nn::Scope(module), /*patch=*/4, /*width=*/6);
  const auto parameters = module.named_parameters();
  const at::Tensor images = random_tensor({2, 3, 7, 10}, 1);
  const at::Tensor planes =
      at::conv2d(at::constant_pad_nd(images, {0, 2, 0, 1}), parameters["weight"], parameters["bias"], /*stride=*/4);
  EXPECT_EQ(embedding.grid(images), (Grid{.rows = 2, .columns = 3}));
  EXPECT_TRUE(is_near(embedding(images), planes.flatten(2).transpose(1, 2), 1e-6));
}

TEST(ResizePositions, KeepsRowsAndColumnsApart) {
  // Every row of a 3 x 4 grid is the same, so more rows must only repeat it.
  const at::Tensor row = random_tensor({1, 4, 2}, 1);
  for (const nn::Resize how : {nn::Resize::kPlain, nn::Resize::kAntialias}) {
    const at::Tensor resized =
        nn::resize_positions(row.repeat({1, 3, 1}), {.rows = 3, .columns = 4}, {.rows = 7, .columns = 4}, how);
    EXPECT_TRUE(is_near(resized, row.repeat({1, 7, 1}), 2e-6));
  }
}

TEST(ResizePositions, GivesATableThatLearnsTheSameValuesInFp32AndTheirTrueGradient) {
  const at::Tensor table = random_tensor({1, 35, 3}, 1);
  for (const nn::Resize how : {nn::Resize::kPlain, nn::Resize::kAntialias, nn::Resize::kOffset}) {
    for (const Grid to : {Grid{2, 3}, Grid{5, 4}, Grid{1, 1}}) {
      const at::Tensor learning = table.clone().requires_grad_(), direction = random_tensor({1, to.tokens(), 3}, 2);
      const at::Tensor resized = [&] {
        const Autocast autocast({.precision = at::kBFloat16});
        return nn::resize_positions(learning, {5, 7}, to, how);
      }();
      EXPECT_TRUE(is_near(resized, nn::resize_positions(table, {5, 7}, to, how), 2e-6));
      // A linear map A has <A x, d> = <x, A^T d>.
      resized.backward(direction);
      EXPECT_NEAR(learning.grad().mul(table).sum().item<double>(), resized.mul(direction).sum().item<double>(), 1e-5);
    }
  }
}

}  // namespace
}  // namespace keel::test
