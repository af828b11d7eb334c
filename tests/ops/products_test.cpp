#include "ops/linear/products.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/compute.h"
#include "ops/linear/weight_casts.h"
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

/// The result and the gradient of each leaf, against those of LibTorch's own product.
void expect_same_product(const at::Tensor& actual, const at::Tensor& expected, const ops::Tensors& leaves) {
  EXPECT_TRUE(is_near(actual, expected, 3e-6));
  const at::Tensor grad = random_tensor(expected.sizes(), 9);
  const auto ours = torch::autograd::grad({actual}, leaves, {grad});
  const auto theirs = torch::autograd::grad({expected}, leaves, {grad});
  for (std::size_t i = 0; i < leaves.size(); ++i) EXPECT_TRUE(is_near(ours[i], theirs[i], 3e-6)) << i;
}

TEST(Products, JoinAndStackWeightsOfEitherLayout) {
  auto leaf = [seed = 0](at::IntArrayRef shape) mutable { return random_tensor(shape, ++seed).requires_grad_(); };
  const at::Tensor x = leaf({2, 5, 16}), weight = leaf({8, 16}), a = leaf({16, 3}), b = leaf({16, 3}), bias = leaf({3});
  expect_same_product(ops::linear(x, a.t(), bias), x.matmul(a).add(bias), {x, a, bias});
  expect_same_product(at::cat(ops::joined_linear(x, {weight, a.t()}), -1),
                      at::cat({x.matmul(weight.t()), x.matmul(a)}, -1), {x, weight, a});
  expect_same_product(ops::stacked_matmul(x, {a, b}), x.bmm(at::stack({a, b})), {x, a, b});
  expect_same_product(ops::stacked_matmul(x, {at::stack({a, b})}), x.bmm(at::stack({a, b})), {x, a, b});
  expect_same_product(ops::paired_matmul(x, at::stack({a, b})), x.bmm(at::stack({a, b})), {x, a, b});
  expect_same_product(ops::paired_matmul(x, x.mT()), x.bmm(x.mT()), {x});
}

/// By rows and by columns, each dense or a slice; with gaps between all values; and one row for all.
ops::Tensors layouts_of(const at::Tensor& x) {
  const auto sliced = [](const at::Tensor& y) { return at::cat({y, y}, -1).narrow(-1, 0, y.size(-1)); };
  return {x,
          x.mT().contiguous().mT(),
          sliced(x),
          sliced(x.mT()).mT(),
          at::stack({x, x}, -1).select(-1, 0),
          x.narrow(-2, 0, 1).expand_as(x)};
}

TEST(Products, TakeMatricesAndStacksWithAnyStrides) {
  for (const auto& [type, tolerance] : {std::pair{at::kFloat, 1e-6}, {at::kBFloat16, 4e-3}}) {
    const auto expect_product = [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
      at::Tensor exact = a.to(at::kDouble).matmul(b.to(at::kDouble));
      if (bias.defined()) exact += bias;
      for (const auto route : {ops::Fp32Route::kFastest, ops::Fp32Route::kOneDnn}) {
        EXPECT_TRUE(is_near(ops::matrix_product(a, b, bias, route), exact, tolerance)) << a.strides() << b.strides();
      }
    };
    for (const auto& [rows, inner, columns] :
         {std::array{40, 24, 8}, {7, 301, 41}, {1, 24, 8}, {8, 1, 8}, {8, 24, 1}}) {
      const at::Tensor bias = random_tensor({columns, 2}, 3).to(type).select(1, 0);
      for (const at::Tensor& a : layouts_of(random_tensor({3, rows, inner}, 1).to(type))) {
        for (const at::Tensor& b : layouts_of(random_tensor({3, inner, columns}, 2).to(type))) {
          expect_product(a, b, {});
          expect_product(a[1], b[2], bias);
        }
      }
    }
    const at::Tensor by_token = random_tensor({100, 4, 28}, 1).to(type).transpose(0, 1);
    expect_product(by_token, random_tensor({4, 28, 96}, 2).to(type), {});
  }
}

TEST(Products, RefuseShapesThatDoNotFit) {
  const at::Tensor a = random_tensor({4, 8}, 1);
  for (const auto& [left, right] :
       {std::pair{a, a}, {a.expand({2, 4, 8}), a.expand({2, 4, 8})}, {a.expand({3, 4, 8}), a.t().expand({2, 8, 4})}}) {
    EXPECT_THROW(ops::matrix_product(left, right, {}, ops::Fp32Route::kOneDnn), c10::Error);
  }
}

TEST(Products, CastEachWeightOnceWhileCastsAreKept) {
  const at::Tensor weight = random_tensor({4, 4}, 1);
  const auto cast = [](const at::Tensor& x) { return ops::cast_weights({x}, at::kBFloat16); };
  {
    const ops::WeightCasts kept;
    EXPECT_TRUE(cast(weight.t()).is_same(cast(weight.t())));
    EXPECT_TRUE(is_near(cast(weight), weight, 0));
    weight.mul_(2);
    EXPECT_TRUE(is_near(cast(weight), weight, 0));
  }
  EXPECT_FALSE(cast(weight).is_same(cast(weight)));
}

TEST(Products, PrepareTheCastsThatWereAskedForFromTheWeightsAsTheyAreNow) {
  const at::Tensor a = random_tensor({4, 8}, 1), b = random_tensor({8, 3}, 2), unused = random_tensor({4, 4}, 3);
  std::vector<ops::CastRequest> requests{{.weights = {unused}, .type = at::kBFloat16}};
  for (int update = 0; update < 3; ++update) {
    a.mul_(2);
    ops::WeightCasts kept;
    kept.prepare(requests);
    if (update == 2) b.mul_(2);
    EXPECT_TRUE(is_near(ops::cast_weights({a, b.t()}, at::kBFloat16), at::cat({a, b.t()}), 0)) << update;
    requests = kept.requests();
    ASSERT_EQ(requests.size(), 1U);
    EXPECT_EQ(requests.front().weights.size(), 2U);
  }
}

TEST(Products, KeepNoCastFromInferenceMode) {
  const at::Tensor x = random_tensor({4, 4}, 1), weight = random_tensor({4, 4}, 2).requires_grad_();
  const ops::WeightCasts kept;
  const Autocast autocast({.precision = at::kBFloat16});
  {
    const c10::InferenceMode inference;
    ops::linear(x, weight);
  }
  ops::linear(x, weight).sum().backward();
  EXPECT_TRUE(is_near(weight.grad(), x.sum(0).expand({4, 4}), 8e-3));
}

TEST(Products, HaveSecondDerivatives) {
  const at::Tensor x = random_tensor({2, 5, 8}, 1).requires_grad_(), bias = random_tensor({8}, 2).requires_grad_();
  const at::Tensor a = random_tensor({8, 8}, 3).requires_grad_(), b = random_tensor({2, 8, 3}, 4).requires_grad_();
  const auto slope = [&](const at::Tensor& y) { return torch::autograd::grad({y.sin().sum()}, {x}, {}, {}, true)[0]; };
  expect_same_product(slope(ops::stacked_matmul(ops::linear(x, a, bias), {b})), slope(x.matmul(a.t()).add(bias).bmm(b)),
                      {x, a, bias, b});
}

TEST(Products, AttendInFp32AndBf16AsInFp64AtAnyLength) {
  for (const std::int64_t tokens : {1, 197, 400}) {
    const at::Tensor qkv = random_tensor({3, 2, 2, tokens, 32}, 1).requires_grad_();
    const auto attend = [&](at::ScalarType type) {
      const at::Tensor y = ops::attention(qkv[0].to(type), qkv[1].to(type), qkv[2].to(type));
      y.mul(random_tensor(y.sizes(), 2)).sum().backward();
      return std::pair{y, std::exchange(qkv.mutable_grad(), {})};
    };
    const auto [exact, exact_grad] = attend(at::kDouble);
    // In bf16, the inputs, the scores, the weights and the result are each rounded by 2^-8.
    for (const auto& [type, tolerance] : {std::pair{at::kFloat, 1e-5}, {at::kBFloat16, 2e-2}}) {
      const auto [y, grad] = attend(type);
      EXPECT_TRUE(is_near(y, exact, tolerance)) << tokens << ' ' << type;
      EXPECT_TRUE(is_near(grad, exact_grad, tolerance)) << tokens << ' ' << type;
    }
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
