#include "ops/fused/fused_trial.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "core/compute.h"
#include "core/device.h"
#include "ops/accelerator.h"
#include "ops/fused/fused_example.h"
#include "ops/update/update_example.h"

namespace keel::ops {
namespace {

/// Keeps the worst relative RMS error, and the first result that is beyond the tolerance.
class Evaluator {
 public:
  explicit Evaluator(double tolerance) : tolerance_(tolerance) {}

  void compare(const at::Tensor& actual, const at::Tensor& expected, std::string_view where, std::string_view what) {
    constexpr double kLeastNorm = 1e-30;
    const double error = actual.cpu().to(at::kDouble).sub(expected).norm().item<double>() /
                         std::max(expected.norm().item<double>(), kLeastNorm);
    verdict_.error = std::max(verdict_.error, error);
    if (error <= tolerance_ || !verdict_.problem.empty()) return;
    verdict_.problem = fmt::format("answered wrongly: in {}, {} is off by {:.2g}, and the limit is {:g}", where, what,
                                   error, tolerance_);
  }

  [[nodiscard]] const CheckResult& verdict() const { return verdict_; }

 private:
  double tolerance_;
  CheckResult verdict_;
};

/// Every variant of every operator, in two shapes. One has many blocks, with several rows in a warp. The other has
/// heads of 64, and rows that span warps, whose sums go through shared memory.
std::vector<FusedExample> examples_for_trial(c10::Device device) {
  const unsigned images = device.is_cpu() ? 2 : std::bit_ceil(static_cast<unsigned>(gpu_of(device).multiprocessors));
  const FusedExample::Shape tall{.batch = images, .grid = {.rows = 4, .columns = 7}, .width = 32, .head_size = 32};
  const FusedExample::Shape wide{.batch = 2, .grid = {.rows = 3, .columns = 2}, .width = 320, .head_size = 64};
  std::vector<FusedExample> examples;
  for (const Fused op : all_fused()) {
    for (const FusedExample::Shape& shape : {tall, wide}) {
      for (FusedExample& example : fused_examples(op, shape)) examples.push_back(std::move(example));
    }
  }
  return examples;
}

CheckResult try_operators(const FusedKernels& kernels, const std::function<void()>& on_start) {
  const std::vector<FusedExample> examples = examples_for_trial(kernels.device);
  std::vector<Tensors> expected;
  expected.reserve(examples.size());
  for (const FusedExample& example : examples) expected.push_back(example.results(run_composed, at::kCPU, at::kDouble));
  // The driver loads or compiles LibTorch's code at its first use, which must not count as the kernels' time.
  std::ignore = examples.front().results(run_composed, kernels.device, kernels.type);
  on_start();

  // A few roundings to the type: backward starts from some of forward's rounded results.
  Evaluator evaluator(kernels.type == at::kFloat ? 1e-5 : (kernels.type == at::kHalf ? 2.5e-3 : 2e-2));
  for (std::size_t i = 0; i < examples.size() && evaluator.verdict().problem.empty(); ++i) {
    const Tensors actual = examples[i].results(run_fused, kernels.device, kernels.type);
    for (std::size_t n = 0; n < actual.size(); ++n) {
      evaluator.compare(actual[n], expected[i].at(n), name_of(examples[i].op), fmt::format("result {}", n));
    }
  }
  return evaluator.verdict();
}

CheckResult try_update(c10::Device device, const std::function<void()>& on_start) {
  constexpr double kTolerance = 1e-5;                       // fp32 sums in another order
  const std::vector<std::int64_t> sizes{5, 64, 17001, 35};  // the third has two pieces
  const std::vector<UpdateExample> examples = UpdateExample::all(device, sizes);
  const std::vector<UpdateExample> twins = UpdateExample::all(at::kCPU, sizes);
  on_start();

  Evaluator evaluator(kTolerance);
  for (std::size_t i = 0; i < examples.size() && evaluator.verdict().problem.empty(); ++i) {
    const NamedTensors actual = examples[i].results_of(run_update);
    for (const auto& [name, expected] : twins[i].results_of(run_composed_update)) {
      evaluator.compare(actual.at(name), expected, examples[i].name, name);
    }
  }
  return evaluator.verdict();
}

}  // namespace

std::string FusedKernels::text() const {
  return part == Part::kUpdate ? "the fused update" : fmt::format("the fused operators for {}", precision_name(type));
}

void FusedKernels::pass_over() const {
  part == Part::kUpdate ? use_update_kernel(device, false) : use_fused_kernels(device, false);
}

CheckResult try_fused_kernels(const FusedKernels& kernels, const std::function<void()>& on_start) {
  if (!kernels.device.is_cpu()) open_device(kernels.device);
  if (kernels.part == FusedKernels::Part::kUpdate) return try_update(kernels.device, on_start);
  return try_operators(kernels, on_start);
}

std::string fused_kernels_in_use(c10::Device device) {
  return fmt::format("operators {}, update {}", has_fused_kernels(device) ? "fused" : "composed",
                     update_kernel_in_use(device) ? "fused" : "composed");
}

}  // namespace keel::ops
