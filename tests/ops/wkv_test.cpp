#include "keel/wkv.h"

#include "core/compute.h"
#include "support/messages.h"
#include "support/wkv_cases.h"

namespace keel::test {
namespace {

TEST(WkvOperator, NamesTheTensorThatDoesNotFit) {
  const at::Tensor x = random_tensor({2, 6, 1, 32}, 0);
  const at::Tensor narrow = x.narrow(3, 0, 16);
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, narrow, x, x, x); }), says("wkv7: k is fp32 [2, 6, 1, 16]", "r is"));
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, x, x.to(at::kBFloat16), x, x); }), says("v is bf16"));
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, x, x, x, {}); }), says("b is undefined"));
  EXPECT_THAT(error_of<Error>([&] { wkv6(x, x, x, x, x); }), says("wkv6: u is", "[H, N]"));
  EXPECT_THAT(error_of<Error>([&] { wkv6(x.narrow(1, 0, 0), x, x, x, x[0][0]); }), says("T >= 1"));
  EXPECT_THAT(error_of<Error>([&] { wkv6(narrow, narrow, narrow, narrow, narrow[0][0]); }), says("32 or 64"));
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, x, x, x, x, ScanOrder::kColumns, {.rows = 2, .columns = 2}); }),
              says("the grid is 2 x 2"));
}

TEST(WkvOperator, TakesTensorsOfAnyStridesAndAlignment) {
  for (const int version : {4, 6, 7}) {
    expect_the_same_bits_in_any_layout(WkvCase::random(version, {2, 9, 3, 32}));
  }
}

TEST(WkvOperator, TakesAnEmptyBatch) {
  for (const int version : {4, 6}) {
    const WkvCase example = WkvCase::random(version, {0, 4, 1, 32});
    const NamedTensors results = example.run(at::kFloat);
    EXPECT_EQ(results.at("y").sizes(), example.inputs.at("v").sizes());
    EXPECT_EQ(results.at("grad_u").count_nonzero().item<int>(), 0);
  }
}

TEST(WkvOperator, RefusesASecondDerivativeRatherThanLeaveItOut) {
  const at::Tensor x = random_tensor({1, 4, 1, 32}, 1).requires_grad_();
  const at::Tensor y = wkv6(x, x, x, x, x[0][0]).sum();
  EXPECT_THAT(error_of<Error>([&] { y.backward({}, true, /*create_graph=*/true); }), says("no second derivative"));
}

TEST(WkvOperator, FollowsAutocast) {
  const WkvCase example = WkvCase::random(7, {1, 4, 1, 32});
  const at::Tensor expected = example.run(at::kBFloat16).at("y");
  const Autocast autocast({.precision = at::kBFloat16});
  EXPECT_TRUE(same_bits({{"y", example.run(at::kFloat).at("y")}}, {{"y", expected}}));
}

}  // namespace
}  // namespace keel::test
