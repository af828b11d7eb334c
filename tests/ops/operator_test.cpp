// Operators that a program registers.
#include "keel/operator.h"

#include "core/compute.h"
#include "ops/kernel_check.h"
#include "profile/recording.h"
#include "profile/scopes.h"
#include "profile/summary.h"
#include "support/messages.h"
#include "support/own_operator.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

ops::CheckResult check_cpu_kernel(const std::string& name) {
  const ops::Registration& entry = ops::find_operator(name);
  return entry.check({&entry, entry.kernel_in_use(at::kCPU, at::kFloat), at::kCPU, at::kFloat, 4}, [] {});
}

TEST(OwnOperator, RunsItsReferenceInFp32UnderAutocastAndHasARowInTheProfile) {
  register_operator(selective_operator("plain_scan"));
  const Tensors inputs{random_tensor({2, 5, 3}, 1), random_tensor({3, 4}, 2).requires_grad_(),
                       random_tensor({2, 5, 4}, 3)};
  const at::Tensor expected = selective_scan(inputs, {.shape = {.tokens = 5}})[0].to(at::kBFloat16);
  const Autocast autocast({.precision = at::kBFloat16});
  profile::Recording recording(at::kCPU);
  const at::Tensor y = profile::within(profile::kStep, [&] { return run_operator("plain_scan", inputs); });
  EXPECT_EQ(profile::to_json(profile::summarise(recording.stop(), 1))["kinds"]["plain_scan"]["calls"], 1);
  EXPECT_TRUE(y.requires_grad());
  EXPECT_TRUE(same_bits({{"y", y.detach()}}, {{"y", expected.detach()}}));
  EXPECT_EQ(check_cpu_kernel("plain_scan").problem, "");
  EXPECT_THAT(ops::kernels_in_use({"plain_scan"}, at::kCPU, at::kFloat), says("plain_scan kernels reference, "));
}

TEST(OwnOperator, FailsItsCheckWithAWrongGradient) {
  Operator op = selective_operator("wrong_scan");
  op.cpu_kernel = kernel_with_a_wrong_gradient();
  register_operator(op);
  EXPECT_THAT(check_cpu_kernel("wrong_scan").problem, says("at 99 tokens, the gradient of a is off by 1,"));
}

TEST(OwnOperator, TakesItsKernelOnlyAtTheHeadSizesThatItNames) {
  Operator op = selective_operator("sized_scan");
  op.head_sizes = {4};
  op.cpu_kernel =
      Kernel{.name = "first input", .forward = [](const Tensors& in, const auto&) { return Tensors{in[0]}; }};
  register_operator(op);
  for (const std::int64_t head_size : {4, 5}) {
    const Tensors inputs = ops::Example(op, {1, 3, 2, head_size}).inputs;
    EXPECT_EQ(run_operator("sized_scan", inputs).equal(inputs[0]), head_size == 4);
  }
}

TEST(OwnOperator, RefusesWhatDoesNotFit) {
  register_operator(selective_operator("strict_scan"));
  const at::Tensor x = random_tensor({2, 5, 3}, 1), a = random_tensor({3, 4}, 2);
  EXPECT_THAT(error_of<Error>([&] { run_operator("strict_scan", {x, a, x}); }), says("strict_scan: b is", "[B, T, N]"));
  EXPECT_THAT(error_of<Error>([&] { run_operator("strict_scan", {x}); }), says("given 1 input", "3"));
  EXPECT_THAT(error_of<Error>([&] { run_operator("strict", {x}); }), says("no operator is named", "register_operator"));
  EXPECT_THAT(error_of<Error>([&] { run_operator("attention", {}); }), says("its own function"));
  EXPECT_THAT(error_of<Error>([] { register_operator(selective_operator("wkv7")); }), says("already registered"));
  EXPECT_THAT(error_of<Error>([] { register_operator({.name = "bare"}); }), says("incomplete", "a reference"));
}

}  // namespace
}  // namespace keel::test
