// The vectorised kernels against the references, on every SIMD target that this processor runs.
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <cmath>

#include "kernels/cpu/targets.h"
#include "support/files.h"
#include "support/tensors.h"
#include "support/wkv4_extremes.h"
#include "support/wkv_cases.h"

namespace keel::test {
namespace {

namespace cpu = kernels::cpu;

/// PyTorch's own fp32 is within 8e-7 of the reference tensors.
constexpr double kFp32 = 1e-5;
/// The inputs are exact in bf16 and the sums are fp32, so only the results are rounded: by up to 2^-8.
constexpr double kBf16 = 4e-3;

class WkvCpu : public testing::TestWithParam<int> {
 protected:
  static void expect_on_each_target(const WkvCase& example, const NamedTensors& expected,
                                    ScanOrder order = ScanOrder::kRows, Grid grid = {}, double fp32 = kFp32) {
    for (const cpu::Target& target : cpu::available_targets()) {
      const cpu::ScopedTarget scope(target);
      EXPECT_TRUE(all_near(example.run(at::kFloat, order, grid), expected, fp32)) << target.name << ", fp32";
      EXPECT_TRUE(all_near(example.run(at::kBFloat16, order, grid), expected, kBf16)) << target.name << ", bf16";
    }
  }

  static void expect_the_reference(const WkvCase& example, double fp32 = kFp32) {
    expect_on_each_target(example, example.run(at::kDouble), ScanOrder::kRows, {}, fp32);
  }

  static void expect_the_reference_at_the_extremes_of_wkv4() {
    constexpr std::int64_t kTokens = 196, kWidth = 37;
    for (const Wkv4Extreme& extreme : kWkv4Extremes) {
      SCOPED_TRACE(extreme.name);
      WkvCase example = WkvCase::random(4, {2, kTokens, 1, kWidth});
      example.inputs["k"] = random_tensor({2, kTokens, kWidth}, 1, extreme.low_k, extreme.high_k);
      example.inputs["w"] = random_tensor({kWidth}, 2, extreme.low_w, extreme.high_w);
      example.inputs.at("u").mul_(extreme.bonus);
      expect_the_reference(example, extreme.tolerance);
    }
  }
};

TEST_P(WkvCpu, MatchesTheOriginalOperator) {
  const fs::path file = reference_file(fmt::format("golden/wkv{}.safetensors", GetParam()));
  KEEL_SKIP_WITHOUT(file);
  const NamedTensors all = read_tensors(file);
  for (int number = 0; number < (GetParam() == 4 ? 4 : 8); ++number) {
    SCOPED_TRACE(fmt::format("case {}", number));
    const WkvCase example{.version = GetParam(), .inputs = under_prefix(all, fmt::format("case{}.", number))};
    EXPECT_TRUE(all_near(example.run(at::kDouble), example.inputs, 2e-7));  // the files are rounded to fp32
    expect_on_each_target(example, example.inputs);
  }
}

TEST_P(WkvCpu, MatchesTheReferenceAtAnyLength) {
  for (const std::int64_t head_size : {32, 64}) {
    for (const std::int64_t tokens : {1, 2, 3, 15, 16, 17, 33, 196, 197, 257}) {
      SCOPED_TRACE(fmt::format("T = {}, N = {}", tokens, head_size));
      expect_the_reference(WkvCase::random(GetParam(), {2, tokens, 2, head_size}));
    }
  }
}

TEST_P(WkvCpu, MatchesTheReferenceOnAVeryLongSequence) {
  // WKV4's sums hardly decay, so their rounding grows with T.
  expect_the_reference(WkvCase::random(GetParam(), {1, 16384, 1, 32}), GetParam() == 4 ? 3e-5 : kFp32);
}

TEST_P(WkvCpu, MatchesTheReferenceInEveryScanOrder) {
  for (const Grid grid :
       {Grid{.rows = 3, .columns = 7}, Grid{.rows = 1, .columns = 5}, Grid{.rows = 5, .columns = 1}}) {
    const WkvCase example = WkvCase::random(GetParam(), {2, grid.tokens(), 3, 32});
    for (const ScanOrder order : {ScanOrder::kRowsReversed, ScanOrder::kColumns, ScanOrder::kColumnsReversed}) {
      SCOPED_TRACE(fmt::format("{} x {}, order {}", grid.rows, grid.columns, static_cast<int>(order)));
      expect_on_each_target(example, example.run(at::kDouble, order, grid), order, grid);
    }
  }
}

TEST_P(WkvCpu, MatchesTheReferenceAtTheExtremesOfDecay) {
  if (GetParam() == 4) return expect_the_reference_at_the_extremes_of_wkv4();
  std::vector<std::pair<double, double>> ranges{{-0.55, -0.5}, {-30, -20}};
  if (GetParam() == 6) ranges.insert(ranges.end(), {{-1, 0}, {0.5, 2}, {-10, std::log(100)}, {-3, 200}});
  for (const auto& [low, high] : ranges) {
    SCOPED_TRACE(fmt::format("w from {} to {}", low, high));
    expect_the_reference(WkvCase::random(GetParam(), {1, 196, 2, 32}, low, high));
  }
}

TEST_P(WkvCpu, GivesAnImageTheSameBitsInAnyBatchAndOnAnyNumberOfThreads) {
  const WkvCase three = WkvCase::random(GetParam(), {3, 20, 2, 32});
  at::set_num_threads(4);
  NamedTensors together = three.run(at::kFloat);
  const auto is_parameter = [](const auto& named) { return named.second.dim() < 3; };
  std::erase_if(together, is_parameter);  // a sum over the batch
  at::set_num_threads(1);
  for (std::int64_t image = 0; image < 3; ++image) {
    const auto one_image = [&](NamedTensors tensors) {
      for (auto& [name, tensor] : tensors) tensor = tensor.dim() < 3 ? tensor : tensor.narrow(0, image, 1);
      return tensors;
    };
    NamedTensors alone = WkvCase{.version = GetParam(), .inputs = one_image(three.inputs)}.run(at::kFloat);
    std::erase_if(alone, is_parameter);
    EXPECT_TRUE(same_bits(alone, one_image(together)));
  }
}

TEST_P(WkvCpu, NeverHidesANaN) {
  for (const cpu::Target& target : cpu::available_targets()) {
    const cpu::ScopedTarget scope(target);
    for (const char letter : WkvCase{.version = GetParam()}.letters()) {
      const WkvCase example = WkvCase::random(GetParam(), {1, 5, 1, 32});
      const at::Tensor values = example.inputs.at({letter}).view(-1);
      values[values.size(0) / 2].fill_(NAN);
      EXPECT_TRUE(example.run(at::kFloat).at("y").isnan().any().item<bool>()) << target.name << ", " << letter;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Version, WkvCpu, testing::Values(4, 6, 7), testing::PrintToStringParamName());

TEST(Wkv6Cpu, ReadsOnlyItsNeighboursAtALogDecayOfMinus100) {
  const WkvCase example = WkvCase::random(6, {1, 40, 1, 32}, std::log(100), std::log(100));
  NamedTensors results = example.run(at::kFloat);
  // The true gradient of w is about 1e-42, which fp32 cannot hold.
  EXPECT_LT(results.extract("grad_w").mapped().abs().max().item<double>(), 1e-30);
  EXPECT_TRUE(all_near(results, example.run(at::kDouble), kFp32));
}

}  // namespace
}  // namespace keel::test
