#include "ops/products.h"

#include "core/compute.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

TEST(Products, FollowAutocastWhileParametersKeepFp32Gradients) {
  const at::Tensor x = random_tensor({2, 5, 16}, 1);
  const at::Tensor weight = random_tensor({8, 16}, 2).requires_grad_();
  const at::Tensor bias = random_tensor({8}, 3);
  const at::Tensor exact = x.matmul(weight.t()).add(bias);
  EXPECT_TRUE(is_near(ops::linear(x, weight, bias), exact, 1e-6));

  const at::Tensor y = [&] {
    const Autocast autocast({.precision = at::kBFloat16});
    return ops::linear(x, weight, bias);
  }();
  y.sum().backward();
  EXPECT_EQ(y.scalar_type(), at::kBFloat16);
  EXPECT_EQ(weight.grad().scalar_type(), at::kFloat);
  EXPECT_TRUE(is_near(y, exact, 8e-3));  // two roundings to bf16 at most
  EXPECT_TRUE(is_near(weight.grad(), x.flatten(0, 1).sum(0).expand({8, 16}), 8e-3));
}

TEST(Products, SeeAWeightThatChangedBetweenTwoPasses) {
  const at::Tensor x = random_tensor({4, 4}, 1);
  const at::Tensor weight = random_tensor({4, 4}, 2).requires_grad_();
  const auto pass = [&] {
    const Autocast autocast({.precision = at::kBFloat16});
    return ops::linear(x, weight);
  };
  const at::Tensor before = pass();
  weight.detach().mul_(2);
  EXPECT_TRUE(is_near(pass(), before.mul(2), 0));
}

}  // namespace
}  // namespace keel::test
