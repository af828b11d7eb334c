#include "profile/summary.h"

#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include "core/compute.h"
#include "keel/error.h"
#include "ops/linear/products.h"
#include "profile/recording.h"
#include "profile/scopes.h"

namespace keel::profile {
namespace {

constexpr std::int64_t kMs = 1'000'000;

Event span(const std::string& name, std::int64_t start_ms, std::int64_t end_ms, Event rest = {}) {
  rest.name = name;
  rest.start_ns = start_ms * kMs;
  rest.end_ns = end_ms * kMs;
  return rest;
}

Summary recorded(const auto& work) {
  Recording recording(c10::kCPU);
  within(kStep, work);
  return summarise(recording.stop(), 1);
}

TEST(ProfileSummary, DividesTheMeanStepAmongItsPhasesAndLeavesOutTheRest) {
  const Summary summary =
      summarise({span(kStep, 0, 100), span(kData, 0, 10), span(kForward, 10, 30), span(kBackward, 30, 90),
                 span(kRecompute, 40, 50), span("keel::add_norm", 42, 46), span(kLastBucket, 70, 71),
                 span(kUpdate, 90, 96), span("aten::mm", 110, 190), span(kStep, 200, 220), span(kForward, 200, 220),
                 span(kStep, 300, 310), span(kData, 300, 310)},
                2);
  EXPECT_EQ(summary.step.host_ms, 60);
  const std::map<Part, double> expected{{Part::kDataWait, 5},      {Part::kForwardPass, 20}, {Part::kBackwardPass, 20},
                                        {Part::kRecomputation, 5}, {Part::kAllReduce, 10},   {Part::kUpdating, 3},
                                        {Part::kRest, 2}};
  ASSERT_EQ(summary.parts.size(), expected.size());
  for (const auto& [part, ms] : expected) EXPECT_EQ(summary.parts.at(part).host_ms, ms);
  EXPECT_EQ(summary.step.calls, 0.5);
  EXPECT_EQ(summary.parts.at(Part::kBackwardPass).calls, 0.5);
  EXPECT_FALSE(summary.kinds.contains(kProducts));
}

TEST(ProfileSummary, GivesAGpusKernelsToTheOperatorAndThePhaseThatLaunchedThem) {
  const Summary summary = summarise({span(kStep, 0, 10), span(kForward, 0, 4), span("aten::clone", 1, 3),
                                     span("aten::copy_", 1, 2, {.gpu_ns = 7 * kMs}), span(kBackward, 4, 10),
                                     span("keel::wkv7_backward", 5, 6, {.thread = 2, .gpu_ns = 20 * kMs}),
                                     span("record_param_comms", 7, 8, {.thread = 2, .gpu_ns = 3 * kMs})},
                                    1);
  EXPECT_EQ(summary.step.calls, 2);
  const Json row = to_json(summary);
  EXPECT_EQ(row["gpu_ms"], 30);
  EXPECT_EQ(row["operators"]["aten::clone"]["gpu_ms"], 7);
  EXPECT_EQ(row["kinds"]["wkv"]["gpu_ms"], 20);
  EXPECT_EQ(row["phases"]["backward"]["gpu_ms"], 20);
  EXPECT_EQ(row["phases"]["all_reduce"]["gpu_ms"], 3);
  EXPECT_NE(to_text(summary).find("GPU ms"), std::string::npos);
}

TEST(ProfileRecording, CountsNoViewAllocationOrWrapperAndNothingWithinAnOperator) {
  const at::Tensor x = at::ones({2, 4, 4});
  const Summary summary = recorded([&] {
    at::linear(x, x[0]).transpose(0, 1).contiguous().view(-1).detach();  // mm, clone
    x.new_empty({3}).unsqueeze_(0);
    within("keel::add_norm", [&] { return x.relu().sum(); });
  });
  EXPECT_EQ(summary.step.calls, 3);
  for (const Kind kind : {kProducts, kFused, kOther}) EXPECT_EQ(summary.kinds.at(kind).calls, 1);
}

TEST(ProfileRecording, CountsTheCastsOfAutocast) {
  const at::Tensor x = at::ones({4, 4});
  const Autocast autocast({.precision = at::kBFloat16});
  const Summary summary = recorded([&] { x.mm(x); });
  EXPECT_EQ(summary.operators.at("aten::_to_copy").calls, 2);
  EXPECT_EQ(summary.step.calls, 3);
}

TEST(ProfileRecording, KeepsAttentionsProductsApartInBothPasses) {
  const at::Tensor x = at::ones({4, 4}).requires_grad_();
  const Summary summary = recorded([&] { within("attention", [&] { return x.mm(x); }).mm(x).mm(x).sum().backward(); });
  EXPECT_EQ(summary.kinds.at(kProducts).calls, 6);  // each product makes two in backward
  EXPECT_GE(summary.kinds.at(kAttention).calls, 3);
}

TEST(ProfileRecording, CountsAllOfKeelsAttentionAsAttention) {
  const at::Tensor x = at::ones({1, 4, 197, 32}).requires_grad_();
  const Summary summary = recorded([&] { ops::attention(x, x, x).sum().backward(); });
  EXPECT_FALSE(summary.kinds.contains(kProducts));
  EXPECT_GE(summary.kinds.at(kAttention).calls, 2);
}

TEST(ProfileRecording, RefusesASecondAtOnceAndEndsWithItsScope) {
  {
    const Recording first(c10::kCPU);
    EXPECT_THROW(Recording{c10::kCPU}, Error);
  }
  EXPECT_EQ(recorded([] { at::ones({1}); }).step.calls, 1);
}

}  // namespace
}  // namespace keel::profile
