// The scans on a GPU, with each kernel that it runs.
#include "keel/wkv.h"

#include <c10/core/StreamGuard.h>
#include <spdlog/fmt/fmt.h>

#include "core/compute.h"
#include "core/device.h"
#include "gpu/fixtures.h"
#include "ops/kernel_check.h"
#include "ops/registry.h"
#include "support/messages.h"
#include "support/tensors.h"
#include "support/wkv_cases.h"

namespace keel::test {
namespace {

class GpuWkv : public OnGpu<> {
 protected:
  static WkvCase moved(WkvCase example, c10::Device to = device()) {
    for (auto& [name, tensor] : example.inputs) tensor = tensor.to(to);
    return example;
  }

  /// By the relative RMS error. Rounding the results alone costs 2e-4 in fp16 and 2e-3 in bf16.
  static void expect_from_each_kernel(const WkvCase& example, const NamedTensors& expected,
                                      ScanOrder order = ScanOrder::kRows, Grid grid = {}) {
    const std::map<c10::ScalarType, double> tolerances{{at::kFloat, 1e-5}, {at::kHalf, 2e-3}, {at::kBFloat16, 1e-2}};
    for (const c10::ScalarType type : precisions()) {
      const ops::Registration& entry = ops::find_operator(fmt::format("wkv{}", example.version));
      const std::vector<const Kernel*> kernels = entry.kernels_for(device(), type);
      for (const Kernel* kernel : kernels) {
        entry.choose(device(), ops::Choice{{kernel}});
        for (const auto& [name, result] : moved(example).run(type, order, grid)) {
          ASSERT_EQ(result.device(), device());
          const at::Tensor exact = expected.at(name).to(at::kDouble);
          const auto scale = exact.square().mean().item<double>();
          const auto error = result.cpu().sub(exact).square().mean().item<double>();
          EXPECT_LE(std::sqrt(error / (scale > 0 ? scale : 1)), tolerances.at(type))
              << name << " of " << kernel->name << " in " << precision_name(type);
        }
      }
      ASSERT_FALSE(kernels.empty());
      entry.choose(device(), std::nullopt);
    }
  }

  static void expect_the_goldens(int version, int cases) {
    const fs::path file = reference_file(fmt::format("golden/wkv{}.safetensors", version));
    KEEL_SKIP_WITHOUT(file);
    const NamedTensors all = read_tensors(file);
    for (int number = 0; number < cases; ++number) {
      SCOPED_TRACE(fmt::format("case {}", number));
      const NamedTensors tensors = under_prefix(all, fmt::format("case{}.", number));
      expect_from_each_kernel({.version = version, .inputs = tensors}, tensors);
    }
  }
};

TEST_F(GpuWkv, MatchesTheGoldensOfWkv4) { expect_the_goldens(4, 4); }
TEST_F(GpuWkv, MatchesTheGoldensOfWkv6) { expect_the_goldens(6, 8); }
TEST_F(GpuWkv, MatchesTheGoldensOfWkv7) { expect_the_goldens(7, 7); }  // the eighth breaks its contract for w

TEST_F(GpuWkv, MatchesTheReferenceInEveryScanOrder) {
  constexpr Grid kGrid{.rows = 3, .columns = 6};
  for (const int version : {4, 6, 7}) {
    const WkvCase example = WkvCase::random(version, {2, kGrid.tokens(), 2, 32});
    for (const auto order :
         {ScanOrder::kRows, ScanOrder::kRowsReversed, ScanOrder::kColumns, ScanOrder::kColumnsReversed}) {
      expect_from_each_kernel(example, example.run(at::kDouble, order, kGrid), order, kGrid);
    }
  }
}

TEST_F(GpuWkv, MatchesTheReferenceOnALongSequence) {
  for (const int version : {4, 6, 7}) {
    const WkvCase example = WkvCase::random(version, {1, 450, 1, 32});
    expect_from_each_kernel(example, example.run(at::kDouble));
  }
}

TEST_F(GpuWkv, TakesTensorsOfAnyStridesAndAlignment) {
  for (const int version : {4, 6, 7}) {
    expect_the_same_bits_in_any_layout(moved(WkvCase::random(version, {2, 5, 2, 32})));
  }
}

TEST_F(GpuWkv, TakesAnEmptyBatch) {
  for (const int version : {4, 6}) {
    const WkvCase example = moved(WkvCase::random(version, {0, 4, 1, 32}));
    const NamedTensors results = example.run(at::kFloat);
    EXPECT_EQ(results.at("y").sizes(), example.inputs.at("v").sizes());
    EXPECT_EQ(results.at("grad_u").cpu().count_nonzero().item<int>(), 0);
  }
}

TEST_F(GpuWkv, GivesTheSameOutputWhenNoBackwardPassWillFollow) {
  for (const c10::ScalarType type : precisions()) {
    const WkvCase example = moved(WkvCase::random(7, {1, 20, 1, 32}));
    const auto x = [&](const char* name) { return example.inputs.at(name).to(type); };
    const at::Tensor y = wkv7(x("r"), x("w"), x("k"), x("v"), x("a"), x("b"));
    EXPECT_TRUE(same_bits({{"y", y}}, {{"y", example.run(type).at("y")}}));
  }
}

// The emulator shuffles its threads, and a card has an order of its own at each launch.
TEST_F(GpuWkv, GivesTheSameBitsAtEachRunOfEveryScan) {
  for (const char* name : {"selective_scan", "wkv4", "wkv6", "wkv7"}) {
    const ops::Registration& entry = ops::find_operator(name);
    const OperatorShape shape =
        entry.op.state_sizes.empty() ? OperatorShape{1, 272, 1, 32} : OperatorShape{1, 272, 21, 1};
    const c10::ScalarType type = precisions().back();
    const ops::Example example = ops::Example(entry.op, shape, ScanOrder::kRows, {16, 17}).to(device(), type);
    const std::vector<const Kernel*> kernels = entry.kernels_for(device(), type);
    ASSERT_FALSE(kernels.empty()) << name;
    for (const Kernel* kernel : kernels) {
      const Tensors first = example.run(*kernel), second = example.run(*kernel);
      for (std::size_t i = 0; i < first.size(); ++i) {
        EXPECT_TRUE(same_bits({{name, first[i]}}, {{name, second[i]}})) << kernel->name << ", result " << i;
      }
    }
  }
}

TEST_F(GpuWkv, RunsBackwardWithTheKernelOfItsForwardPass) {
  const c10::ScalarType type = precisions().back();
  const ops::Registration& entry = ops::find_operator("wkv7");
  const WkvCase example = moved(WkvCase::random(7, {1, 20, 1, 32}));
  const auto x = [&](const char* name) { return example.inputs.at(name).to(type); };
  const at::Tensor r = x("r").requires_grad_();
  const at::Tensor y = wkv7(r, x("w"), x("k"), x("v"), x("a"), x("b"));
  entry.choose(device(), ops::Choice{{entry.kernels_for(device(), type).back()}});
  y.backward(x("grad_y"));
  entry.choose(device(), std::nullopt);
  EXPECT_TRUE(same_bits({{"r", r.grad()}}, {{"r", example.run(type).at("grad_r")}}));
}

// On a card, a kernel on another stream would start while the products still held its inputs back.
TEST_F(GpuWkv, RunsOnTheCurrentStream) {
  const std::int64_t side = device().is_cuda() ? 8192 : 8;
  const at::Tensor square = random_tensor({side, side}, 1).to(device());
  const c10::StreamGuard guard(c10::impl::getDeviceGuardImpl(device().type())->getStreamFromGlobalPool(device()));
  for (const double round : {0, 1}) {  // the first may wait for code to load
    const WkvCase example = WkvCase::random(7, {2, 20, 1, 32}, -6, -1 - round);
    WkvCase late = moved(example);
    at::Tensor zero = square;
    for (int i = 0; i < 8; ++i) zero = zero.matmul(square).mul(0);

    for (auto& [name, tensor] : late.inputs) tensor = tensor.add(zero[0][0]);
    EXPECT_TRUE(all_near(late.run(at::kFloat), example.run(at::kDouble), 1e-5));
  }
}

TEST_F(GpuWkv, NamesWhatItCannotTake) {
  const at::Tensor x = random_tensor({1, 2, 1, 32}, 0).to(device());
  const auto refusal = [](const at::Tensor& all) {
    return error_of<Error>([&] { wkv7(all, all, all, all, all, all); });
  };
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, x.cpu(), x, x, x); }),
              says("k is", "on cpu", device().str(), "one device"));
  EXPECT_THAT(error_of<Error>([&] { wkv6(x, x, x, x, x[0][0].cpu()); }), says("u is", "on cpu", "one device"));
  EXPECT_THAT(refusal(x.to(at::kDouble)), says("no kernel for fp64", "Only the CPU"));
  EXPECT_THAT(refusal(x.narrow(3, 0, 16)), says("no kernel", "32 or 64"));
  EXPECT_THAT(refusal(x.expand({std::int64_t{1} << 31, 2, 1, 32})), says("within 2^30"));
}

TEST_F(GpuWkv, RunsOnTheGpuOfItsTensorsAndNeverMixesTwo) {
  if (gpus().size() < 2) GTEST_SKIP() << "it needs a second GPU";
  const c10::Device first = gpus().front().device;
  const c10::DeviceGuard elsewhere(first);
  const WkvCase example = WkvCase::random(7, {1, 5, 1, 32});
  EXPECT_TRUE(all_near(moved(example).run(at::kFloat), example.run(at::kDouble), 1e-5));
  EXPECT_EQ(c10::impl::getDeviceGuardImpl(first.type())->getDevice(), first);

  const at::Tensor x = example.inputs.at("r").to(device());
  EXPECT_THAT(error_of<Error>([&] { wkv7(x, x, x, x.to(first), x, x); }), says("v is", first.str(), device().str()));
}

}  // namespace
}  // namespace keel::test
