#include "eval/metrics.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <cmath>

namespace keel::test {
namespace {

TEST(AccuracyMeter, CountsEachImageOnceOverUnevenBatches) {
  const at::Tensor falling = at::arange(7, at::kFloat).neg();  // class c is ranked c + 1
  eval::AccuracyMeter meter;
  meter.add(falling.expand({3, 7}), at::tensor({0L, 4L, 5L}));
  meter.add(falling.expand({1, 7}), at::tensor({1L}));
  const Json score = meter.score(2, dist::Group(at::kCPU)).to_json();
  EXPECT_EQ(score["images"], 4);
  EXPECT_EQ(score["top1"], 25);
  EXPECT_EQ(score["top5"], 75);
  EXPECT_NEAR(score["loss"], falling.logsumexp(0).item<double>() + 2.5, 1e-6);
}

TEST(AccuracyMeter, CapsTopFiveAtTheClassesAndGivesANaNNoCredit) {
  eval::AccuracyMeter meter;
  meter.add(at::tensor({1.0F, 0.0F, NAN, 0.0F}).view({2, 2}), at::tensor({1L, 0L}));
  const eval::Score score = meter.score(0, dist::Group(at::kCPU));
  EXPECT_EQ(score.to_json()["top1"], 0);
  EXPECT_EQ(score.to_json()["top5"], 50);
  EXPECT_FALSE(score.is_finite());
}

TEST(Score, ReadsFromARowTheMetricsWithItsPrefix) {
  const io::MetricRow row{.fields = {{"images", 9}, {"top1", 50.0}, {"knn_top1", nullptr}, {"ema_knn_top1", 25.0}}};
  const auto text = [&](const char* prefix) {
    return eval::Score::from_row(row, prefix).value_or(eval::Score()).text();
  };
  EXPECT_EQ(text(""), "top-1 50.00%, embeddings that are not finite, on 9 images");
  EXPECT_EQ(text("ema_"), "kNN top-1 25.00%, on 9 images");
  EXPECT_FALSE(eval::Score::from_row(row, "other_").has_value());
}

}  // namespace
}  // namespace keel::test
