// The fused operators on a GPU.
#include <ATen/ops/cat.h>

#include "gpu/fixtures.h"
#include "ops/registry.h"
#include "support/copy_cases.h"
#include "support/fused_cases.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using GpuFused = OnGpu<testing::TestWithParam<ops::Fused>>;

// Rows of 12, 24 and 48 threads, which begin anywhere in a warp. Each block takes several rounds, the last one partial.
TEST_P(GpuFused, MatchesItsReferenceInValuesAndGradients) {
  ASSERT_TRUE(ops::has_fused_kernels(device()));
  for (const c10::ScalarType precision : precisions()) {
    expect_the_reference(GetParam(), {.width = 96}, device(), precision);
  }
  expect_the_reference(GetParam(), {.grid = {5, 7}, .width = 192, .head_size = 64}, device(), at::kFloat);
}

// By its registers, an operator pads such a row, cuts it among blocks, or leaves it to the reference.
TEST_P(GpuFused, TakesWideRowsThatMakeNoWholeWarps) {
  expect_the_reference(GetParam(), {.batch = 1, .grid = {1, 3}, .width = 1056}, device(), precisions().back());
  expect_the_reference(GetParam(), {.batch = 1, .grid = {1, 3}, .width = 1600}, device(), at::kFloat);
}

TEST_P(GpuFused, TakesOneHeadAndSlicesThatAreNotAligned) {
  for (const std::int64_t width : {32, 64}) {
    const ops::FusedExample example = ops::fused_examples(GetParam(), {.width = width, .head_size = width}).back();
    const auto sliced = [](ops::Fused op, ops::FusedOperands operands) {
      std::int64_t start = 2;  // every second slice is aligned in fp32, and every fourth in 16 bits
      for (at::Tensor& x : operands.tokens) {
        start += 2;
        x = at::cat({x.narrow(-1, 0, start), x, x.narrow(-1, start, 32 - start)}, -1).narrow(-1, start, x.size(-1));
      }
      return ops::run_fused(op, operands);
    };
    const c10::ScalarType precision = width == 32 ? at::kFloat : precisions().back();
    expect_the_reference(example, device(), precision);
    const ops::Tensors actual = example.results(sliced, device(), precision);
    const ops::Tensors expected = example.results(ops::run_fused, device(), precision);
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(actual[i].equal(expected[i])) << i;
  }
}

TEST_P(GpuFused, GivesTheSameBitsEachTime) {
  const ops::FusedExample example = ops::fused_examples(GetParam(), {.grid = {8, 8}}).back();
  const ops::Tensors first = example.results(ops::run_fused, device(), precisions().back());
  const ops::Tensors second = example.results(ops::run_fused, device(), precisions().back());
  for (std::size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(first[i].equal(second[i])) << i;
}

INSTANTIATE_TEST_SUITE_P(Operator, GpuFused, testing::ValuesIn(ops::all_fused()), fused_name);

using GpuFusedCopies = OnGpu<>;

TEST_F(GpuFusedCopies, MatchTheirReferenceInEachTypeAndLayout) { expect_right_copies(device(), precisions()); }

using GpuFusedWidths = OnGpu<>;

TEST_F(GpuFusedWidths, ReachFromTheLowRanksToRowsOfSeveralBlocks) {
  for (const ops::Fused op :
       {ops::Fused::kSwiglu, ops::Fused::kTanh, ops::Fused::kSigmoid, ops::Fused::kSilu, ops::Fused::kGelu}) {
    for (const std::int64_t width : {24, 120, 8200}) {
      expect_the_reference(op, {.batch = 1, .grid = {1, width < 1000 ? 400 : 2}, .width = width}, device(),
                           precisions().back());
    }
  }
}

TEST_F(GpuFusedWidths, ThatNoBlockCanSumGoToTheReference) {
  expect_the_reference(ops::Fused::kNorm, {.batch = 1, .grid = {1, 2}, .width = 8208}, device(), precisions().back());
}

}  // namespace
}  // namespace keel::test
