#include "ops/copies.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd.h>

#include "kernels/cpu/targets.h"
#include "ops/fused/layer_ops.h"
#include "ops/linear/matrix_product.h"
#include "ops/linear/products.h"
#include "ops/linear/weight_casts.h"
#include "ops/recompute.h"
#include "profile/recording.h"
#include "profile/scopes.h"
#include "profile/summary.h"
#include "support/copy_cases.h"

namespace keel::test {
namespace {

TEST(Copies, MatchTheirReferenceInEachTypeAndLayoutOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    const kernels::cpu::ScopedTarget scoped(target);
    SCOPED_TRACE(target.name);
    expect_right_copies(at::kCPU, {at::kFloat, at::kBFloat16, at::kDouble});
  }
}

TEST(Copies, TakeAMatrixWithGapsBetweenAllValuesAndRefuseOneOfAnotherShape) {
  const at::Tensor from = random_tensor({3, 4, 2}, 1).select(2, 0), to = at::empty({3, 4});
  ops::run_copies({{from, to}});
  EXPECT_TRUE(to.equal(from));
  EXPECT_THROW(ops::run_copies({{from, to.t()}}), c10::Error);
  EXPECT_THROW(ops::run_copies({{from, to.select(1, 0)}}), c10::Error);
}

TEST(Copies, SumRowsOfBf16InFp32ToTheSameBitsOnAnyNumberOfThreads) {
  const at::Tensor x = random_tensor({37, 120}, 1).to(at::kBFloat16).narrow(1, 3, 103);
  at::set_num_threads(3);
  const at::Tensor several = ops::sum_over_rows(x);
  at::set_num_threads(1);
  EXPECT_TRUE(several.equal(ops::sum_over_rows(x)));
  EXPECT_TRUE(is_near(several, x.to(at::kDouble).sum(0), 1e-6));
}

// Each parameter is used twice, so autograd adds gradients that must be filled by then.
TEST(Copies, FinishAllGradientsOfALayerInOneLaunchBeforeAnyIsRead) {
  const at::Tensor x = random_tensor({2, 3, 16}, 1);
  const Tensors leaves{random_tensor({16, 8}, 2).requires_grad_(), random_tensor({8, 16}, 3).requires_grad_(),
                       random_tensor({16}, 4).requires_grad_()};
  const auto layer = [&](const Tensors& in) {
    at::Tensor y = in[0];
    for (int use = 0; use < 2; ++use) {
      const at::Tensor normed = ops::norm(y, {.weight = leaves[2], .bias = leaves[2], .eps = 1e-5}).normed;
      const Tensors parts = ops::joined_linear(normed, {leaves[0].t(), leaves[1]});
      y = parts[0].sin().repeat({1, 1, 2}).add(parts[1].cos().repeat_interleave(2, -1));
    }
    return Tensors{y};
  };
  const Tensors expected = torch::autograd::grad({layer(layer({x.to(at::kDouble)})).front().sum()}, leaves);
  for (const ops::Keep keep : {ops::Keep::kEverything, ops::Keep::kCostlyResults}) {
    const ops::WeightCasts casts;
    const at::Tensor loss = ops::run_layer(keep, ops::run_layer(keep, {x}, layer), layer).front().sum();
    profile::Recording recording(at::kCPU);
    const Tensors actual = profile::within(profile::kStep, [&] { return torch::autograd::grad({loss}, leaves); });
    EXPECT_EQ(profile::summarise(recording.stop(), 1).operators.at("keel::copies").calls, 2);
    for (std::size_t i = 0; i < leaves.size(); ++i) EXPECT_TRUE(is_near(actual[i], expected[i], 1e-4)) << i;
  }
}

}  // namespace
}  // namespace keel::test
