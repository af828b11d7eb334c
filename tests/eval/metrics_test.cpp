#include "eval/metrics.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <cmath>

namespace keel::test {
namespace {

TEST(Tally, CountsEachImageOnceOverUnevenBatches) {
  const at::Tensor falling = at::arange(7, at::kFloat).neg();  // class c is ranked c + 1
  train::Tally tally;
  tally.add(falling.expand({3, 7}), at::tensor({0L, 4L, 5L}));
  tally.add(falling.expand({1, 7}), at::tensor({1L}));
  const train::Score score = tally.score(2);
  EXPECT_EQ(score.images, 4);
  EXPECT_EQ(score.top1, 25);
  EXPECT_EQ(score.top5, 75);
  EXPECT_NEAR(score.loss, falling.logsumexp(0).item<double>() + 2.5, 1e-6);
}

TEST(Tally, CapsTopFiveAtTheClassesAndGivesANaNNoCredit) {
  train::Tally tally;
  tally.add(at::tensor({1.0F, 0.0F, NAN, 0.0F}).view({2, 2}), at::tensor({1L, 0L}));
  EXPECT_EQ(tally.score(0).top1, 0);
  EXPECT_EQ(tally.score(0).top5, 50);
}

}  // namespace
}  // namespace keel::test
