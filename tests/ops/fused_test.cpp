#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "kernels/cpu/targets.h"
#include "ops/fused/layer_ops.h"
#include "support/fused_cases.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using EachFused = testing::TestWithParam<ops::Fused>;

TEST_P(EachFused, MatchesItsReferenceInValuesAndGradientsOnEachInstructionSet) {
  for (const kernels::cpu::Target& target : kernels::cpu::available_targets()) {
    const kernels::cpu::ScopedTarget scoped(target);
    SCOPED_TRACE(target.name);
    for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
      expect_the_reference(GetParam(), {.width = 96}, at::kCPU, precision);
      expect_the_reference(GetParam(), {.width = 128, .head_size = 64}, at::kCPU, precision);
    }
  }
}

TEST_P(EachFused, MatchesItsReferenceOnGridsOfOneTokenOneLineAndSeveralGroups) {
  for (const Grid grid : {Grid{1, 1}, Grid{1, 5}, Grid{5, 1}, Grid{9, 8}}) {
    expect_the_reference(GetParam(), {.batch = 3, .grid = grid, .width = 32}, at::kCPU, at::kFloat);
  }
}

TEST_P(EachFused, ReadsSlicesAndTransposedTokens) {
  ops::FusedExample example = ops::fused_examples(GetParam(), {}).back();
  const auto& views = std::vector<at::Tensor (*)(const at::Tensor&)>{
      [](const at::Tensor& x) { return at::cat({x, x}, -1).narrow(-1, 8, x.size(-1)); },
      [](const at::Tensor& x) { return at::cat({x, x}, -1).narrow(-1, 3, x.size(-1)); },
      [](const at::Tensor& x) { return at::cat({x, x}, -2).narrow(-2, 1, x.size(-2)); },
      [](const at::Tensor& x) { return x.mT().contiguous().mT(); }};
  for (const auto& view : views) {
    const auto through = [&](auto run) {
      return [=](ops::Fused op, ops::FusedOperands operands) {
        for (at::Tensor& x : operands.tokens) x = x.defined() ? view(x) : x;
        return run(op, operands);
      };
    };
    const ops::Tensors actual = example.results(through(ops::run_fused), at::kCPU, at::kFloat);
    const ops::Tensors expected = example.results(through(ops::run_composed), at::kCPU, at::kDouble);
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(is_near(actual[i], expected[i], 3e-6)) << i;
  }
}

TEST_P(EachFused, HasTheSecondDerivativesOfItsReference) {
  const auto slopes_of = [](auto run) {
    return [=](ops::Fused op, const ops::FusedOperands& operands) {
      at::Tensor total = operands.tokens[0].new_zeros({});
      for (const at::Tensor& y : run(op, operands)) total = total.add(y.sin().sum());
      return torch::autograd::grad({total}, operands.tokens, {}, {}, /*create_graph=*/true);
    };
  };
  const ops::FusedExample example = ops::fused_examples(GetParam(), {}).back();
  const ops::Tensors actual = example.results(slopes_of(ops::run_fused), at::kCPU, at::kFloat);
  const ops::Tensors expected = example.results(slopes_of(ops::run_composed), at::kCPU, at::kDouble);
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(is_near(actual[i], expected[i], 2e-5)) << i;
}

TEST_P(EachFused, GivesTheSameBitsOnAnyNumberOfThreads) {
  const ops::FusedExample example = ops::fused_examples(GetParam(), {.batch = 5, .grid = {8, 8}}).back();
  const auto on = [&](int threads) {
    at::set_num_threads(threads);
    return example.results(ops::run_fused, at::kCPU, at::kFloat);
  };
  const ops::Tensors several = on(3), one = on(1);
  for (std::size_t i = 0; i < one.size(); ++i) EXPECT_TRUE(one[i].equal(several[i])) << i;
}

TEST_P(EachFused, PassesOnEachNanAsItsReferenceDoes) {
  const ops::FusedOperands clean = ops::fused_examples(GetParam(), {}).back().operands;
  for (std::size_t token = 0; token < clean.tokens.size(); ++token) {
    ops::FusedOperands operands = clean;
    operands.tokens[token] = clean.tokens[token].clone();
    operands.tokens[token].select(-1, 5).select(-1, 5).fill_(NAN);
    const ops::Tensors actual = ops::run_fused(GetParam(), operands),
                       reference = ops::run_composed(GetParam(), operands);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(actual[i].isnan().equal(reference[i].isnan())) << token << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Operator, EachFused, testing::ValuesIn(ops::all_fused()), fused_name);

TEST(Fused, ActivationsTakeTheLowRanksAndAnyMagnitude) {
  for (const ops::Fused op :
       {ops::Fused::kSwiglu, ops::Fused::kTanh, ops::Fused::kSigmoid, ops::Fused::kSilu, ops::Fused::kGelu}) {
    for (const double scale : {1e-6, 0.2, 5.0, 1e4}) {
      ops::FusedExample example = ops::fused_examples(op, {.width = 24}).front();
      example.operands.tokens[0].mul_(scale);
      expect_the_reference(example, at::kCPU, at::kFloat);
    }
  }
}

TEST(Fused, Wkv7OperandsTakeSaturatedGatesAndAKeyOfZero) {
  ops::FusedExample example = ops::fused_examples(ops::Fused::kWkv7Operands, {}).back();
  ops::Tensors& tokens = example.operands.tokens;
  tokens[4][0].mul_(100);
  tokens[5].select(1, 0).mul_(100);
  expect_the_reference(example, at::kCPU, at::kFloat);
  EXPECT_LE(ops::run_fused(example.op, example.operands)[1].max().item<float>(), -0.5F);  // WKV7's contract
  tokens[1].zero_();
  tokens[5][2].zero_();
  expect_the_reference(example, at::kCPU, at::kFloat);
}

TEST(Fused, NormsKeepTheirDigitsFarFromZero) {
  const at::Tensor x = random_tensor({1, 4, 64}, 1), ones = x.new_ones({64});
  const ops::Norm norm{.weight = ones, .bias = ones, .eps = 1e-5};
  EXPECT_TRUE(is_near(ops::norm(x.add(1000), norm).normed, ops::norm(x, norm).normed, 2e-4));  // 1000 * 2^-23
}

TEST(Fused, TakeTheirReferenceAtOtherWidthsAndSaySoOnce) {
  const auto compare = [] { expect_the_reference(ops::Fused::kAddNorm, {.width = 20}, at::kCPU, at::kFloat); };
  EXPECT_THAT(log_of(compare), says("no fused kernel", "width of 20"));
  EXPECT_EQ(log_of(compare), "");
}

TEST(Fused, RefuseOperandsThatDoNotFit) {
  const at::Tensor x = random_tensor({2, 4, 32}, 1), vector = random_tensor({32}, 2);
  const ops::Norm norm{.weight = vector, .bias = vector};
  EXPECT_THROW(ops::add_norm(x, x.narrow(1, 0, 3), {}, norm), c10::Error);
  EXPECT_THROW(ops::add_norm(x, x, vector, norm), c10::Error);
  EXPECT_THROW(ops::norm(x.narrow(2, 0, 16), norm), c10::Error);
  EXPECT_THROW(ops::shift_blend(x, vector, {.grid = {3, 2}, .head_size = 32}), c10::Error);
}

}  // namespace
}  // namespace keel::test
