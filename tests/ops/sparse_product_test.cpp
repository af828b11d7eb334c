#include "ops/linear/sparse_product.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "kernels/cpu/targets.h"
#include "ops/linear/products.h"
#include "support/tensors.h"

namespace keel::test::sparse {
namespace {

/// By rows, by columns, as a slice of wider rows, and with gaps between all values.
ops::Tensors layouts_of(const at::Tensor& x) {
  return {x, x.t().contiguous().t(), at::cat({x, x}, 1).narrow(1, 1, x.size(1)), at::stack({x, x}, 2).select(2, 0)};
}

TEST(SparseProduct, IsTheDenseOneForAnyShapeLayoutAndInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    const kernels::cpu::ScopedTarget scoped(target);
    for (const auto& [rows, inner, columns] : {std::tuple{1, 1, 64}, {5, 63, 96}, {3, 64, 128}, {261, 133, 192}}) {
      for (const at::Tensor& a : layouts_of(random_tensor({rows, inner}, 1).add(inner == 1 ? 9 : 0).relu())) {
        for (const at::Tensor& b : layouts_of(random_tensor({inner, columns}, 2))) {
          EXPECT_TRUE(is_near(ops::sparse_product(a, b), a.to(at::kDouble).mm(b.to(at::kDouble)), 1e-6))
              << target.name << a.sizes() << a.strides() << b.strides();
        }
      }
    }
  }
}

TEST(SparseProduct, OfASquaredReluHasItsValueAndGradientOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    const kernels::cpu::ScopedTarget scoped(target);
    for (const auto& [rows, inner, columns] : {std::tuple{3, 5, 64}, {261, 133, 192}}) {
      const at::Tensor a = random_tensor({rows, inner}, 1), grad = random_tensor({rows, columns}, 3);
      for (const at::Tensor& b : layouts_of(random_tensor({inner, columns}, 2))) {
        const at::Tensor positive = a.relu().to(at::kDouble), exact = b.to(at::kDouble);
        EXPECT_TRUE(is_near(ops::squared_relu_product(a, b), positive.square().mm(exact), 1e-6)) << target.name;
        EXPECT_TRUE(is_near(ops::squared_relu_product_backward(a, b, grad),
                            grad.to(at::kDouble).mm(exact.t()).mul(positive).mul(2), 1e-6))
            << target.name;
      }
    }
  }
}

TEST(SparseProduct, TakesRowsWithoutAZeroOrAValueAndPassesOnANan) {
  const at::Tensor a = random_tensor({3, 130}, 1), b = random_tensor({130, 96}, 2);
  a[1].zero_();
  a[2][70].fill_(NAN);
  const at::Tensor c = ops::sparse_product(a, b);
  EXPECT_TRUE(is_near(c[0], a[0].matmul(b), 2e-6));
  EXPECT_FALSE(c[1].any().item<bool>());
  EXPECT_TRUE(c[2].isnan().all().item<bool>());
  EXPECT_TRUE(ops::squared_relu_product(a, b)[2].isnan().all().item<bool>());
  EXPECT_THROW(ops::sparse_product(a, b.narrow(1, 0, 80)), c10::Error);
}

TEST(SparseProduct, GivesTheSameBitsOnAnyNumberOfThreads) {
  const at::Tensor a = random_tensor({300, 200}, 1).relu(), b = random_tensor({200, 192}, 2);
  at::set_num_threads(3);
  const at::Tensor several = ops::sparse_product(a, b);
  at::set_num_threads(1);
  EXPECT_TRUE(several.equal(ops::sparse_product(a, b)));
}

TEST(SparseProduct, GivesTheResultsAndGradientsOfLayersAroundARelu) {
  for (const std::int64_t width : {64, 96, 80}) {  // the last has no kernel
    const at::Tensor x = random_tensor({2, 35, width}, 1).requires_grad_();
    const at::Tensor up = random_tensor({200, width}, 2).requires_grad_();
    const at::Tensor down = random_tensor({width, 200}, 3).requires_grad_();
    const at::Tensor actual = ops::squared_relu_linear(ops::linear_before_relu(x, up), down);
    const at::Tensor expected = x.matmul(up.t()).relu().square().matmul(down.t());
    EXPECT_TRUE(is_near(actual, expected, 3e-6));
    const at::Tensor grad = random_tensor(expected.sizes(), 4);
    const auto ours = torch::autograd::grad({actual}, {x, up, down}, {grad});
    const auto theirs = torch::autograd::grad({expected}, {x, up, down}, {grad});
    for (std::size_t i = 0; i < ours.size(); ++i) EXPECT_TRUE(is_near(ours[i], theirs[i], 3e-6)) << width << ' ' << i;
  }
}

}  // namespace
}  // namespace keel::test::sparse
