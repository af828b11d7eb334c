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

TEST(Products, AttendInBf16AsInFp64AtAnyLength) {
  for (const std::int64_t tokens : {1, 197, 400}) {
    const at::Tensor qkv = random_tensor({3, 1, 2, tokens, 32}, 1).requires_grad_();
    const auto attend = [&](at::ScalarType type) {
      const at::Tensor y = ops::attention(qkv[0].to(type), qkv[1].to(type), qkv[2].to(type));
      y.mul(random_tensor(y.sizes(), 2)).sum().backward();
      return std::pair{y, std::exchange(qkv.mutable_grad(), {})};
    };
    const auto [exact, exact_grad] = attend(at::kDouble);
    const auto [y, grad] = attend(at::kBFloat16);
    EXPECT_TRUE(is_near(y, exact, 2e-2)) << tokens;  // inputs, scores, weights and result are each rounded by 2^-8
    EXPECT_TRUE(is_near(grad, exact_grad, 2e-2)) << tokens;
  }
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
