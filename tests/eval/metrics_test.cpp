#include "eval/metrics.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <cmath>

#include "eval/multi_label_meter.h"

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

// The expected values in the next two tests are those of scikit-learn 1.10.

TEST(AccuracyMeter, GivesTheBalancedAccuracyAndMacroF1OfScikitLearn) {
  // Classes 2 and 4 are only predicted, and class 5 is neither predicted nor a label.
  eval::AccuracyMeter meter;
  for (std::int64_t i = 0; i < 61; ++i) {
    const std::int64_t label = std::vector{0, 0, 0, 0, 1, 1, 3}[((i * i) + (i / 3)) % 7];
    std::int64_t predicted = i % 3 == 0 ? i / 3 % 5 : label;
    if (label == 3 && i % 2 == 0) predicted = 0;
    meter.add(at::arange(6).eq(predicted).to(at::kFloat).unsqueeze(0), at::tensor({label}));
  }
  const Json score = meter.score(0, dist::Group(at::kCPU)).to_json();
  EXPECT_NEAR(score["top1"], 72.13114754098361, 1e-9);
  EXPECT_NEAR(score["balanced_accuracy"], 55, 1e-9);
  EXPECT_NEAR(score["macro_f1"], 33.29411764705882, 1e-9);
}

/// Many logits are equal, and nine images have no label. The last three classes are no labels, and the very last is
/// never predicted.
eval::Score score_of_tied_logits(double threshold, std::int64_t most_bytes) {
  eval::MultiLabelMeter meter(6, threshold, most_bytes);
  for (std::int64_t i = 0; i < 61; ++i) {
    std::vector<float> logits(6, -9);
    std::vector<std::int64_t> labels(5, -1);
    for (std::int64_t c = 0; c < 5; ++c) {
      if (c < 3 && ((i * i) + (3 * i * c) + c) % 7 < 2) labels[c] = c;
      const auto noise = static_cast<float>((((7 * i) + (13 * c) + (i * i * c)) % 11) - 6);
      logits[c] = (noise / 2) + (labels[c] == c ? 1.5F : 0);
    }
    meter.add(at::tensor(logits).unsqueeze(0), at::tensor(labels).unsqueeze(0));
  }
  return meter.score(0, dist::Group(at::kCPU));
}

TEST(MultiLabelMeter, GivesTheMetricsOfScikitLearnFromMemoryAndFromAFile) {
  for (const std::int64_t most_bytes : {eval::MultiLabelMeter::kMostBytes, std::int64_t{400}}) {
    const eval::Score score = score_of_tied_logits(0.5, most_bytes);
    EXPECT_EQ(score.metrics.front().name, "map");
    EXPECT_NEAR(score.labels.at(1).average_precision, 60.3136629452419, 1e-9);
    const Json figures = score.to_json();
    EXPECT_EQ(figures["images"], 61);
    EXPECT_NEAR(figures["map"], (69.48709361113454 + 60.3136629452419 + 79.86689952634225) / 3, 1e-9);
    EXPECT_NEAR(figures["macro_f1"], 34.913159340944205, 1e-9);
    EXPECT_NEAR(figures["micro_f1"], 45.132743362831856, 1e-9);
    EXPECT_NEAR(figures["loss"], 0.6092331584770381, 1e-9);
    const Json strict = score_of_tied_logits(0.8, most_bytes).to_json();
    EXPECT_NEAR(strict["macro_f1"], 31.447552447552446, 1e-9);
    EXPECT_NEAR(strict["micro_f1"], 45.28301886792453, 1e-9);
  }
}

TEST(MultiLabelMeter, IsFiniteWithoutAnyLabelButNotAfterANaN) {
  eval::MultiLabelMeter meter(2, eval::kDefaultThreshold);
  meter.add(at::tensor({-1.0F, -2.0F}).unsqueeze(0), at::tensor({-1L}).unsqueeze(0));
  EXPECT_TRUE(meter.score(0, dist::Group(at::kCPU)).is_finite());
  meter.add(at::tensor({NAN, 1.0F}).unsqueeze(0), at::tensor({0L}));
  EXPECT_FALSE(meter.score(0, dist::Group(at::kCPU)).is_finite());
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
