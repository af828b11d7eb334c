// An operator's example, and the check of a kernel against the reference on it.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <tuple>

#include "core/device.h"
#include "ops/accelerator.h"
#include "ops/kernel_check.h"

namespace keel::ops {

Example::Example(const Operator& op, const OperatorShape& shape, ScanOrder order, Grid grid) : op(&op) {
  const at::Generator generator = at::detail::createCPUGenerator(0);
  inputs = map_tensors(op.example(shape, generator), [](const at::Tensor& x) { return x.contiguous(); });
  call = prepare_call(op, inputs, order, grid);
  grad_output = at::empty(inputs[0].sizes()).normal_(0, 1, generator);
}

Example Example::to(c10::Device device, c10::ScalarType type, std::int64_t copies) const {
  const auto repeated = [&](const at::Tensor& x, c10::ScalarType its_type) {
    at::DimVector times(x.dim(), 1);
    times[0] = copies;
    return x.to(device, its_type).repeat(times);
  };
  Example moved = *this;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor& x = inputs[i];
    moved.inputs[i] =
        is_parameter(op->inputs[i]) ? x.to(device, type == at::kDouble ? type : at::kFloat) : repeated(x, type);
  }
  moved.grad_output = repeated(grad_output, output_type(*op, type));
  moved.call.shape.batch *= copies;
  return moved;
}

Tensors Example::run(const Kernel& kernel) const {
  if (kernel.backward) {
    const Tensors results = kernel.forward(inputs, call);
    const Tensors saved = concatenate(inputs, at::TensorList(results).slice(1));
    return concatenate({results.at(0)}, kernel.backward(saved, grad_output, call));
  }
  const Tensors leaves = map_tensors(inputs, [](const at::Tensor& x) { return x.detach().requires_grad_(); });
  const at::Tensor y = kernel.forward(leaves, call).at(0);
  return concatenate({y.detach()}, torch::autograd::grad({y}, leaves, {grad_output}));
}

CheckResult check_on_example(const KernelCase& checked, const std::function<void()>& on_start) {
  constexpr std::int64_t kGpuBytesPerCopy = std::int64_t{128} << 20U;  // so it takes about a fiftieth of the memory
  constexpr std::int64_t kChannels = 40;                               // a warp's, and some of another's
  constexpr int kRepeats = 4;
  const Operator& op = checked.entry->op;
  const c10::Device device = checked.device;
  struct Case {
    Example example;
    Tensors expected;
    std::int64_t copies;
  };
  const bool has_heads = op.state_sizes.empty();
  const std::vector<std::int64_t> sizes = has_heads ? std::vector{checked.head_size} : op.state_sizes;
  const auto make_case = [&](std::int64_t images, Grid grid, std::int64_t size, std::int64_t copies) {
    const OperatorShape shape{images, grid.tokens(), has_heads ? images : kChannels, size};
    const Example rounded = Example(op, shape, ScanOrder::kColumnsReversed, grid).to(at::kCPU, checked.type);
    const Case made{rounded.to(device, checked.type, copies), rounded.to(at::kCPU, at::kDouble).run(op.reference),
                    copies};
    // The driver loads or compiles LibTorch's code at its first use, which must not count as the kernel's time.
    CheckResult().compare(made.example.grad_output, rounded.grad_output, 0, "");
    return made;
  };
  const std::int64_t memory = device.is_cpu() ? 0 : gpu_of(device).memory_bytes;
  std::vector cases{make_case(2, {9, 11}, sizes.front(), std::clamp<std::int64_t>(memory / kGpuBytesPerCopy, 1, 512)),
                    make_case(1, {19, 23}, sizes.front(), 1)};
  for (std::size_t i = 1; i < sizes.size(); ++i) cases.push_back(make_case(1, {5, 7}, sizes[i], 1));
  on_start();

  CheckResult result;
  for (const auto& [example, expected, copies] : cases) {
    const Tensors actual = example.run(*checked.kernel);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const bool is_summed = i > 0 && is_parameter(op.inputs[i - 1]);  // over the copies
      const std::string what = i == 0 ? "y" : "the gradient of " + op.inputs[i - 1].name;
      result.compare(actual.at(i), is_summed ? expected[i].mul(copies) : expected[i],
                     tolerance_of(*checked.kernel, checked.type),
                     fmt::format("at {} tokens, {}", example.call.shape.tokens, what));
      if (!result.passed()) return result;
    }
  }
  if (device.is_cpu()) return result;
  const Example& timed = cases.front().example;
  const double seconds = seconds_on_device(device, [&] { std::ignore = timed.run(*checked.kernel); }, kRepeats);
  const std::int64_t token_heads = timed.inputs[0].numel() / (has_heads ? checked.head_size : 1);
  result.nanoseconds = 1e9 * seconds / static_cast<double>(token_heads);
  return result;
}

}  // namespace keel::ops
