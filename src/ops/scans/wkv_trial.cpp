#include "ops/scans/wkv_trial.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/device.h"
#include "ops/accelerator.h"
#include "ops/scans/wkv_backend.h"
#include "ops/scans/wkv_example.h"

namespace keel::ops {
namespace {

using Forward = std::function<WkvPass(const kernels::Sequences& shape, at::TensorList inputs)>;

Forward on_cpu(int version) { return std::bind_front(wkv_on_cpu, version); }

/// The relative RMS error of the worst of the copies of `expected` that `actual` holds.
double worst_error(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor squares = actual.view({-1, expected.numel()}).sub(expected).square().sum(1);
  return squares.max().div(expected.square().sum()).sqrt().item<double>();
}

/// An example with its reference results, scanned by column and in reverse.
class Trial {
 public:
  /// Two images, whose last chunk is partial.
  static Trial batched(const GpuWkv& use, std::int64_t head_size, std::int64_t copies) {
    return {use, {2, 99, 2, head_size}, /*columns=*/11, copies};
  }
  /// One sequence, so long that a GPU kernel cuts it into segments.
  static Trial single(const GpuWkv& use, std::int64_t head_size) {
    return {use, {1, 437, 1, head_size}, /*columns=*/23, /*copies=*/1};
  }

  /// y, then the gradients.
  [[nodiscard]] Tensors run(const Forward& forward) const { return results(example_, forward); }

  /// Each copy of the batch is judged alone, so that one bad block among thousands shows.
  void judge(const Forward& forward, double tolerance, CheckResult& verdict) const {
    const Tensors actual = run(forward);
    for (std::size_t i = 0; i < actual.size() && verdict.problem.empty(); ++i) {
      at::Tensor expected = expected_[i].flatten().to(actual[i].device(), at::kFloat);
      if (actual[i].dim() == 2) expected = expected.mul(copies_);  // the gradient of u is a sum over them
      const double error = worst_error(actual[i], expected);
      verdict.error = std::max(verdict.error, error);
      if (error <= tolerance) continue;
      verdict.problem = fmt::format("answered wrongly: at {} tokens, {} is off by {:.2g}, and the limit is {:g}",
                                    example_.grad_y.size(1), i == 0 ? "y" : "a gradient", error, tolerance);
    }
  }

  [[nodiscard]] double token_heads() const {
    return static_cast<double>(example_.grad_y.numel()) / static_cast<double>(example_.grad_y.size(3));
  }

 private:
  Trial(const GpuWkv& use, at::IntArrayRef shape, std::int64_t columns, std::int64_t copies)
      : columns_(columns), copies_(copies) {
    const WkvExample rounded = WkvExample::random(use.version, shape).to(at::kCPU, use.type);
    expected_ = results(rounded.to(at::kCPU, at::kDouble), on_cpu(use.version));
    example_ = rounded.to(use.device, use.type, copies);
    // The driver loads or compiles LibTorch's code at its first use, which must not count as the kernel's time.
    worst_error(example_.grad_y, rounded.grad_y.flatten().to(use.device, at::kFloat));
  }

  [[nodiscard]] Tensors results(const WkvExample& example, const Forward& forward) const {
    const WkvPass pass = forward(sequences_of(example.grad_y, columns_, /*reversed=*/true), example.inputs);
    Tensors all = pass.backward(pass.saved, example.grad_y);
    all.insert(all.begin(), pass.y);
    return all;
  }

  std::int64_t columns_, copies_;
  WkvExample example_;
  Tensors expected_;
};

/// A load like that of training on such a card, in about a fiftieth of its memory.
std::int64_t copies_to_fill(const Gpu& gpu) {
  constexpr std::int64_t kCardBytesPerCopy = std::int64_t{128} * 1024 * 1024;
  return std::clamp<std::int64_t>(gpu.memory_bytes / kCardBytesPerCopy, 1, 512);
}

}  // namespace

CheckResult try_gpu_kernel(const GpuWkv& kernel, std::int64_t head_size, const std::function<void()>& on_start) {
  constexpr int kRepeats = 4;
  const kernels::WkvKernel& entry = find_kernel(kernel);
  const Forward forward = [&](const auto& shape, at::TensorList inputs) {
    return wkv_on_gpu(entry, shape, inputs, /*for_backward=*/true);
  };
  open_device(kernel.device);
  const Trial batched = Trial::batched(kernel, head_size, copies_to_fill(gpu_of(kernel.device)));
  const Trial single = Trial::single(kernel, head_size);
  on_start();

  CheckResult verdict;
  for (const Trial* trial : {&batched, &single}) {
    trial->judge(forward, entry.tolerance(element_of(kernel.type)), verdict);
    if (!verdict.problem.empty()) return verdict;
  }
  const double seconds = seconds_on_device(kernel.device, [&] { std::ignore = batched.run(forward); }, kRepeats);
  verdict.nanoseconds = 1e9 * seconds / batched.token_heads();
  return verdict;
}

CheckResult try_cpu_kernel(int version, std::int64_t head_size) {
  constexpr double kFp32Tolerance = 1e-5;
  CheckResult verdict;
  Trial::batched({.version = version}, head_size, /*copies=*/1).judge(on_cpu(version), kFp32Tolerance, verdict);
  return verdict;
}

}  // namespace keel::ops
