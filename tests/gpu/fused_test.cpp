// The fused operators on a GPU.
#include <ATen/ops/cat.h>

#include "gpu/fixtures.h"
#include "support/fused_cases.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using GpuFused = OnGpu<testing::TestWithParam<ops::Fused>>;

// Fewer channels than a warp has, and more; the second has more rows than the stand-in has warps.
TEST_P(GpuFused, MatchesItsTwinInValuesAndGradients) {
  ASSERT_TRUE(ops::has_fused_kernels(device()));
  for (const c10::ScalarType precision : precisions()) expect_the_twin(GetParam(), {.width = 96}, device(), precision);
  expect_the_twin(GetParam(), {.grid = {5, 7}, .width = 192, .head_size = 64}, device(), at::kFloat);
}

TEST_P(GpuFused, SumsTheGradientsOfParametersThatOutgrowSharedMemory) {
  expect_the_twin(GetParam(), {.batch = 1, .grid = {1, 3}, .width = 1600}, device(), at::kFloat);
}

TEST_P(GpuFused, TakesOneHeadAndSlicesThatAreNotAligned) {
  for (const std::int64_t width : {32, 64}) {
    const ops::FusedExample example = ops::fused_examples(GetParam(), {.width = width, .head_size = width}).back();
    const auto sliced = [](ops::Fused op, ops::FusedOperands operands) {
      std::int64_t start = 2;
      for (at::Tensor& x : operands.tokens) {
        start += 2;
        x = at::cat({x.narrow(-1, 0, start), x, x.narrow(-1, start, 32 - start)}, -1).narrow(-1, start, x.size(-1));
      }
      return ops::run_fused(op, operands);
    };
    const ops::Tensors actual = example.results(sliced, device(), at::kFloat);
    const ops::Tensors expected = example.results(ops::run_composed, at::kCPU, at::kDouble);
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(is_near(actual[i], expected[i], 3e-6)) << i;
  }
}

TEST_P(GpuFused, GivesTheSameBitsEachTime) {
  const ops::FusedExample example = ops::fused_examples(GetParam(), {.grid = {8, 8}}).back();
  const ops::Tensors first = example.results(ops::run_fused, device(), precisions().back());
  const ops::Tensors second = example.results(ops::run_fused, device(), precisions().back());
  for (std::size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(first[i].equal(second[i])) << i;
}

INSTANTIATE_TEST_SUITE_P(Operator, GpuFused, testing::ValuesIn(ops::all_fused()), fused_name);

}  // namespace
}  // namespace keel::test
