#include "ops/fused/layer_ops.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "support/tensors.h"

namespace keel::test {
namespace {

TEST(QuadShift, FetchesEachQuarterFromTheNeighbourThatTheScanSees) {
  // 1 2 3
  // 4 5 6
  const at::Tensor x = at::arange(1, 7, at::kFloat).view({1, 6, 1}).expand({1, 6, 8});
  const std::vector<float> left{0, 1, 2, 0, 4, 5}, right{2, 3, 0, 5, 6, 0};
  const std::vector<float> above{0, 0, 0, 1, 2, 3}, below{4, 5, 6, 0, 0, 0};
  const std::vector<std::pair<ScanOrder, std::vector<std::vector<float>>>> expectations{
      {ScanOrder::kRows, {left, right, above, below}},
      {ScanOrder::kRowsReversed, {right, left, below, above}},
      {ScanOrder::kColumnsReversed, {below, above, right, left}},
      {ScanOrder::kColumns, {above, below, left, right}}};
  for (const auto& [order, quarters] : expectations) {
    const at::Tensor shifted = ops::quad_shift(x, {.rows = 2, .columns = 3}, /*group=*/4, order);
    for (std::int64_t channel = 0; channel < 8; ++channel) {
      EXPECT_TRUE(is_near(shifted[0].select(1, channel), at::tensor(quarters[channel % 4]), 0))
          << "order " << static_cast<int>(order) << ", channel " << channel;
    }
  }
}

TEST(QuadShift, HasItsTransposeAsItsGradient) {
  const at::Tensor x = random_tensor({2, 12, 16}, 1).to(at::kDouble).requires_grad_();
  const at::Tensor product = ops::quad_shift(x, {.rows = 3, .columns = 4}, 8, ScanOrder::kColumnsReversed)
                                 .mul(random_tensor(x.sizes(), 2))
                                 .sum();
  product.backward();
  EXPECT_TRUE(is_near(x.grad().mul(x).sum(), product, 1e-12));
}

}  // namespace
}  // namespace keel::test
