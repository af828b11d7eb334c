// Keel's attention kernel, against LibTorch's in fp64.
#include "ops/linear/short_attention.h"

#include <ATen/Parallel.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "kernels/cpu/targets.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

/// The result for the first `queries` tokens and the gradient of `qkv`: by LibTorch in fp64, or else by the kernel.
Tensors attended(const at::Tensor& qkv, std::int64_t queries) {
  const at::Tensor leaf = qkv.detach().requires_grad_();
  Tensors parts = ops::split_qkv(leaf);
  parts[0] = parts[0].narrow(2, 0, queries);
  const at::Tensor y = qkv.scalar_type() == at::kDouble
                           ? at::scaled_dot_product_attention(parts[0], parts[1], parts[2])
                           : ops::short_attention(queries == qkv.size(1) ? Tensors{leaf} : parts);
  return {y, torch::autograd::grad({y}, {leaf}, {random_tensor(y.sizes(), 2).type_as(y)}).front()};
}

void expect_attention_as_in_fp64(const at::Tensor& qkv, std::int64_t queries, double tolerance) {
  const Tensors actual = attended(qkv, queries), expected = attended(qkv.to(at::kDouble), queries);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_near(actual[i], expected[i], tolerance)) << qkv.sizes() << ", " << queries << " queries, " << i;
  }
}

TEST(ShortAttention, MatchesTheReferenceInWholeAndPartialTilesOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    const kernels::cpu::ScopedTarget scoped(target);
    SCOPED_TRACE(target.name);
    for (const auto& [tokens, head_size] : {std::pair{1, 16}, {5, 48}, {48, 32}, {67, 64}}) {
      const at::Tensor qkv = random_tensor({2, tokens, 3, 2, head_size}, 1, -2, 2);
      for (const int queries : {1, tokens}) {
        expect_attention_as_in_fp64(qkv, queries, 3e-6);
        expect_attention_as_in_fp64(qkv.to(at::kBFloat16), queries, 1e-2);
      }
    }
  }
}

TEST(ShortAttention, TakesBf16RowsThatStartBetweenTwoWords) {
  const at::Tensor wider = random_tensor({1, 7, 3, 2, 17}, 1).to(at::kBFloat16);
  for (const int first : {0, 1}) {
    const at::Tensor qkv = wider.narrow(-1, first, 16);
    EXPECT_TRUE(ops::short_attention({qkv}).equal(ops::short_attention({qkv.contiguous()})));
  }
}

TEST(ShortAttention, GivesThePaddingNoWeightWhereAllScoresAreFarBelowZero) {
  const at::Tensor qkv = random_tensor({1, 19, 3, 1, 16}, 1);
  ops::split_qkv(qkv)[0].select(-1, 0).fill_(512);
  ops::split_qkv(qkv)[1].select(-1, 0).fill_(-1);
  expect_attention_as_in_fp64(qkv, 19, 1e-4);  // scores of -512 are rounded by 3e-5
}

TEST(ShortAttention, PassesOnANanWithinItsHead) {
  const at::Tensor qkv = random_tensor({1, 19, 3, 2, 16}, 1);
  qkv[0][7][1][0][3].fill_(NAN);
  for (const c10::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const at::Tensor y = ops::short_attention({qkv.to(type)})[0];
    EXPECT_TRUE(y[0].isnan().all().item<bool>());
    EXPECT_TRUE(y[1].isfinite().all().item<bool>());
  }
}

TEST(ShortAttention, GivesTheSameBitsOnAnyNumberOfThreadsAndWithoutGradients) {
  const at::Tensor qkv = random_tensor({2, 21, 3, 2, 32}, 1);
  at::set_num_threads(3);
  const Tensors several = attended(qkv, 21);
  at::set_num_threads(1);
  const Tensors one = attended(qkv, 21);
  EXPECT_TRUE(one[0].equal(several[0]) && one[1].equal(several[1]));
  EXPECT_TRUE(ops::short_attention({qkv}).equal(one[0]));
}

TEST(ShortAttention, HasSecondDerivativesAndRefusesOperandsThatDoNotFit) {
  const at::Tensor qkv = random_tensor({1, 5, 3, 2, 16}, 1).requires_grad_();
  const Tensors parts = ops::split_qkv(qkv);
  const auto curvature = [&](const at::Tensor& y) {
    const at::Tensor slope = torch::autograd::grad({y.sin().sum()}, {qkv}, {}, {}, /*create_graph=*/true).front();
    return torch::autograd::grad({slope.square().sum()}, {qkv}).front();
  };
  const at::Tensor expected = curvature(parts[0].matmul(parts[1].mT()).div(4).softmax(-1).matmul(parts[2]));
  EXPECT_TRUE(is_near(curvature(ops::short_attention({qkv})), expected, 1e-5));
  EXPECT_THROW(ops::short_attention({parts[0], parts[1], parts[2].narrow(2, 0, 4)}), c10::Error);
  EXPECT_THROW(ops::short_attention({parts[0], parts[1].to(at::kBFloat16), parts[2]}), c10::Error);
}

}  // namespace
}  // namespace keel::test
