#include "nn/layers.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

#include "support/tensors.h"

namespace keel::test {
namespace {

using Branch = nn::DropPath::Branch;

/// The factor on each image's branch, in a model of five layers at rate 0.4.
at::Tensor factors(const at::Tensor& seeds, std::int64_t layer, Branch branch) {
  const at::Tensor scales = nn::DropPath(seeds, {0.4}, 5, at::kCPU).scales(layer, branch);
  return scales.defined() ? scales : at::ones({seeds.size(0)});
}

double share(const at::Tensor& mask) { return mask.to(at::kDouble).mean().item<double>(); }

TEST(DropPath, DropsMoreImagesInLaterLayersAndScalesUpTheRest) {
  const at::Tensor seeds = at::arange(20000);
  for (std::int64_t layer = 0; layer < 5; ++layer) {
    const double chance = 0.1 * static_cast<double>(layer);
    for (const Branch branch : {Branch::kTokenMix, Branch::kChannelMix}) {
      const at::Tensor scale = factors(seeds, layer, branch);
      EXPECT_NEAR(share(scale.eq(0)), chance, 0.015);  // four standard deviations
      EXPECT_NEAR(scale.max().item<double>(), 1 / (1 - chance), 1e-6);
    }
  }
}

TEST(DropPath, ThatIsEvenHasTheLastLayersChanceInAll) {
  const nn::DropPath drop(at::arange(20000), {.last = 0.4, .is_even = true}, 3, at::kCPU);
  for (std::int64_t layer = 0; layer < 3; ++layer) {
    const at::Tensor scale = drop.scales(layer, Branch::kChannelMix);
    EXPECT_NEAR(share(scale.eq(0)), 0.4, 0.015);
    EXPECT_NEAR(scale.max().item<double>(), 1 / 0.6, 1e-6);
  }
}

TEST(DropPath, DrawsForTheTwoBranchesIndependently) {
  const at::Tensor seeds = at::arange(20000);
  const at::Tensor sum = factors(seeds, 4, Branch::kTokenMix).add(factors(seeds, 4, Branch::kChannelMix));
  EXPECT_NEAR(share(sum.eq(0)), 0.4 * 0.4, 0.015);
}

TEST(DropPath, TreatsAnImageAlikeInAnyBatch) {
  const at::Tensor seeds = at::arange(64);
  EXPECT_TRUE(
      is_near(factors(seeds.slice(0, 40), 4, Branch::kTokenMix), factors(seeds, 4, Branch::kTokenMix).slice(0, 40), 0));
}

TEST(DropPath, SparesTheCpuTheDroppedImagesAndChangesNoResult) {
  const at::Tensor all_seeds = at::arange(16), is_dropped = factors(all_seeds, 4, Branch::kTokenMix).eq(0);
  for (const at::Tensor& seeds : {all_seeds, all_seeds.masked_select(is_dropped)}) {
    const nn::DropPath drop(seeds, {0.4}, 5, at::kCPU);
    const at::Tensor scales = drop.scales(4, Branch::kTokenMix).view({-1, 1});
    const at::Tensor x = random_tensor({seeds.size(0), 3}, 1).requires_grad_();
    std::int64_t computed = 0;
    const at::Tensor y = drop.unless_dropped(4, Branch::kTokenMix, x, [&](const at::Tensor& kept) {
      computed = kept.size(0);
      return kept.square();
    });
    EXPECT_EQ(computed, std::max<std::int64_t>(scales.count_nonzero().item<std::int64_t>(), 1));
    EXPECT_TRUE(is_near(y.mul(scales), x.square().mul(scales), 0));
    y.mul(scales).sum().backward();
    EXPECT_TRUE(is_near(x.grad(), x.mul(2).mul(scales), 0));
  }
}

}  // namespace
}  // namespace keel::test
