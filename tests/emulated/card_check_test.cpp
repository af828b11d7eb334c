// The check that runs on a card, here on the emulator.
#include <gmock/gmock.h>

#include <cmath>
#include <sstream>

#include "card/check.h"
#include "card/operands.h"
#include "emulated/emulated_card.h"

namespace keel::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

const std::vector<card::Size> kSmall{{.batch = 2, .tokens = 16, .columns = 2, .width = 64}};

TEST(CardCheck, PassesTheKernelsAndFindsTheirShareOfTheBandwidth) {
  std::ostringstream out;
  EXPECT_TRUE(card::check_results(emulated_card(), kSmall, out));
  EXPECT_TRUE(card::measure_speed(emulated_card(), kSmall, 1024, out));
  EXPECT_THAT(out.str(), AllOf(ContainsRegex("wkv6 recurrent +fp16  passed"),
                               ContainsRegex("wkv4 chunked +fp16  passed"), Not(HasSubstr("FAILED"))));
  EXPECT_THAT(out.str(),
              ContainsRegex("wkv7 chunked +2 +16 +1 +64 +1 +0\\.045 +100% +0\\.070 +100% +100% +71%  passed"));
}

TEST(CardCheck, FailsAKernelThatScansTheWrongWay) {
  kernels::ScanKernel wrong = kernels::emulated::scan_kernels().back();
  wrong.forward = [](const kernels::ScanCall& call) {
    kernels::ScanCall turned = call;
    turned.shape.reversed = !call.shape.reversed;
    kernels::emulated::scan_kernels().back().forward(turned);
  };
  card::Card card = emulated_card();
  card.kernels = {&wrong, 1};
  std::ostringstream out;
  EXPECT_FALSE(card::check_results(card, kSmall, out));
  EXPECT_FALSE(card::measure_speed(card, kSmall, 1024, out));
  EXPECT_THAT(out.str(), ContainsRegex("wkv7 recurrent +fp32  FAILED"));
}

TEST(CardCheck, SaysWhatAnOldCardCannotRun) {
  card::Card card = emulated_card();
  card.architecture = 75;
  card.kernels = card.kernels.last(2);
  std::ostringstream out;
  EXPECT_TRUE(card::check_results(card, kSmall, out));
  EXPECT_THAT(out.str(), ContainsRegex("wkv7 chunked +not run: it needs sm_80"));
}

TEST(CardCheck, LeavesNoKernelOut) {
  kernels::ScanKernel unknown = kernels::emulated::scan_kernels().back();
  unknown.op = "wkv9";
  card::Card card = emulated_card();
  card.kernels = {&unknown, 1};
  std::ostringstream out;
  EXPECT_THROW(card::check_results(card, kSmall, out), std::logic_error);
}

TEST(CardCheck, MeasuresErrorsAgainstTheSizeOfEachTensor) {
  const card::Tensors expected{{"large", {30, -40}}, {"zero", {0, 0}}};
  const auto error = [&](const card::Tensors& actual, card::Norm norm) {
    return worst_of(actual, expected, norm).error;
  };
  EXPECT_DOUBLE_EQ(error({{"large", {30, -30}}}, card::Norm::kRms), 0.2);
  EXPECT_DOUBLE_EQ(error({{"large", {30, -30}}, {"zero", {0, 0.125}}}, card::Norm::kLargest), 0.25);
  EXPECT_DOUBLE_EQ(error({{"large", {30, -30}}, {"zero", {0, 0.5}}}, card::Norm::kLargest), 0.5);
  EXPECT_EQ(error({{"large", {NAN, -40}}, {"zero", {0, 0}}}, card::Norm::kLargest), INFINITY);
}

}  // namespace
}  // namespace keel::test
