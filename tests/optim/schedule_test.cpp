#include "optim/schedule.h"

#include <gtest/gtest.h>

#include "config/config.h"

namespace keel::test {
namespace {

/// Ten epochs of ten updates, two of them warm-up, at a peak rate of 1.
void expect_rates(std::vector<std::string> overrides, const std::map<std::int64_t, double>& rates) {
  overrides.insert(overrides.begin(), {"optimizer.lr=1", "optimizer.lr_reference_batch=null", "schedule.min_lr=0.2",
                                       "schedule.warmup_epochs=2", "schedule.warmup_lr=0.1"});
  const optim::Schedule schedule(config::Config({}, overrides).settings(), 10, 100);
  for (const auto& [update, rate] : rates) EXPECT_NEAR(schedule.rate(update), rate, 1e-12) << "update " << update;
}

TEST(Schedule, WarmsUpWithoutLagThenFollowsACosine) {
  expect_rates({}, {{0, 0.1}, {1, 0.145}, {10, 0.55}, {20, 1}, {60, 0.6}, {100, 0.2}, {120, 0.2}});
  expect_rates({"schedule.warmup_prefix=false"}, {{10, 0.55}, {50, 0.6}, {100, 0.2}});
  expect_rates({"schedule.warmup_epochs=0"}, {{0, 1}, {50, 0.6}});
  expect_rates({"schedule.warmup_epochs=0.5"}, {{4, 0.82}, {5, 1}});
}

TEST(Schedule, FallsLinearlyToAHundredth) {
  expect_rates({"schedule.name=linear"}, {{20, 1}, {60, 0.505}, {100, 0.01}});
}

TEST(Schedule, DropsInSteps) {
  expect_rates({"schedule.name=step", "schedule.decay_epochs=3"}, {{29, 1}, {30, 0.1}, {59, 0.1}, {60, 0.01}});
  expect_rates({"schedule.name=multistep", "schedule.milestones=8,4", "schedule.decay_rate=0.5"},
               {{39, 1}, {40, 0.5}, {79, 0.5}, {80, 0.25}});
}

TEST(Schedule, ScalesEveryRateByTheBatch) {
  expect_rates({"optimizer.lr_reference_batch=512", "train.batch_size=1024"}, {{0, 0.2}, {20, 2}, {100, 0.4}});
}

}  // namespace
}  // namespace keel::test
