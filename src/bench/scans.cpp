// `keel bench wkv`: the kernels of every operator that has an example.
#include <ATen/ops/randn.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "bench/bench.h"
#include "core/device.h"
#include "dist/launch/placement.h"
#include "models/registry.h"
#include "nn/patches.h"
#include "ops/accelerator.h"
#include "ops/kernel_check.h"
#include "ops/linear/matrix_product.h"
#include "runtime/devices.h"

namespace keel::bench {
namespace {

/// One operator at one shape.
struct Case {
  Case(const ops::Registration& entry, const OperatorShape& shape, const Compute& compute)
      : op(&entry.op), shape(shape), example(ops::Example(entry.op, shape).to(compute.device, compute.precision)) {
    for (const at::Tensor& input : example.inputs) input.set_requires_grad(true);
  }

  void forward() const { run_operator(op->name, example.inputs); }
  void forward_and_backward() const {
    torch::autograd::grad({run_operator(op->name, example.inputs)}, example.inputs, {example.grad_output});
  }

  [[nodiscard]] Json row(const Kernel& kernel, double forward_seconds, double both_seconds) const {
    const auto token_heads = static_cast<double>(shape.batch * shape.tokens * shape.heads);
    const double operations = op->flops ? op->flops(shape.head_size) * token_heads : 0;
    return {{"case", op->name},
            {"kernels", ops::full_name(kernel)},
            {"precision", precision_name(example.grad_output.scalar_type())},
            {"batch", shape.batch},
            {"tokens", shape.tokens},
            {"heads", shape.heads},
            {"head_size", shape.head_size},
            {"forward_ms", 1e3 * forward_seconds},
            {"forward_backward_ms", 1e3 * both_seconds},
            {"forward_gflops", operations / forward_seconds / 1e9},
            {"forward_backward_in_forwards", both_seconds / forward_seconds},
            {"forward_ns_per_token_head", 1e9 * forward_seconds / token_heads},
            {"forward_backward_ns_per_token_head", 1e9 * both_seconds / token_heads}};
  }

  const Operator* op;
  OperatorShape shape;
  ops::Example example;
};

using Operators = std::vector<const ops::Registration*>;

/// The model's shape, and one with 16 times the tokens. On a GPU that has a small batch, as long sequences do in
/// practice.
std::vector<OperatorShape> shapes_to_measure(const config::Config& config, const Compute& compute) {
  constexpr std::int64_t kLonger = 16, kFewerOnGpu = 32;
  constexpr double kTensorsAlive = 24;
  const ModelSettings& model = config.settings().model;
  if (const auto problem = models::check_wkv_heads(model)) throw config.error(*problem);
  const std::int64_t tokens = nn::grid_of(model.image_size, model.patch_size).tokens();
  const std::int64_t batch = batch_size(config, compute);
  const std::int64_t long_batch = compute.device.is_cpu() ? batch : std::max<std::int64_t>(batch / kFewerOnGpu, 1);
  const double bytes = kTensorsAlive * sizeof(float) * static_cast<double>(tokens * model.width) *
                       static_cast<double>(std::max(batch, kLonger * long_batch));
  refuse_unless_it_fits(bytes,
                        compute.device.is_cpu() ? usable_memory_bytes() : ops::gpu_of(compute.device).memory_bytes);
  const std::int64_t heads = model.width / model.head_size;
  return {{batch, tokens, heads, model.head_size}, {long_batch, kLonger * tokens, heads, model.head_size}};
}

/// The yardstick is the fastest true fp32 product that LibTorch has. Its default route, MKL, is far slower on some
/// CPUs.
std::vector<Json> measure_on_cpu(const Operators& operators, const std::vector<OperatorShape>& shapes,
                                 const Compute& compute, int rounds) {
  constexpr std::int64_t kRows = 3136, kInner = 320, kColumns = 1280;
  std::vector<Case> cases;
  for (const ops::Registration* entry : operators) {
    for (const OperatorShape& shape : shapes) cases.emplace_back(*entry, shape, compute);
  }
  const at::Tensor x = at::randn({kRows, kInner}), weight = at::randn({kColumns, kInner});
  std::vector<std::function<void()>> works{[&] { ops::matrix_product(x, weight.t(), {}, ops::Fp32Route::kOneDnn); }};
  for (const Case& item : cases) {
    works.emplace_back([&] { item.forward(); });
    works.emplace_back([&] { item.forward_and_backward(); });
  }
  const std::vector<Timing> timings = best_times(works, rounds);
  const auto seconds = [&](std::size_t i) {
    return compute.threads == 1 ? timings[i].cpu_seconds : timings[i].wall_seconds;
  };

  const double gflops = 2.0 * kRows * kInner * kColumns / seconds(0) / 1e9;
  std::vector<Json> rows{Json{{"case", "matmul"},
                              {"route", ops::has_one_dnn() ? "oneDNN" : "at::linear"},
                              {"precision", "fp32"},
                              {"threads", compute.threads},
                              {"gflops", gflops}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const ops::Registration& entry = *operators[i / shapes.size()];
    const Kernel* kernel = entry.kernel_in_use(compute.device, compute.precision);
    Json& row = rows.emplace_back(
        cases[i].row(kernel != nullptr ? *kernel : entry.fallback, seconds(1 + (2 * i)), seconds(2 + (2 * i))));
    row.update({{"share_of_matmul", row["forward_gflops"].get<double>() / gflops}, {"threads", compute.threads}});
  }
  return rows;
}

Json measure_kernel(const Case& item, const Kernel& kernel, const Compute& compute, double bandwidth, int rounds) {
  const double forward = seconds_on_device(compute.device, [&] { item.forward(); }, rounds);
  const double both = seconds_on_device(compute.device, [&] { item.forward_and_backward(); }, rounds);
  const auto traffic =
      kernel.traffic ? kernel.traffic(compute.device, compute.precision, item.shape) : Kernel::Traffic();
  const std::int64_t both_bytes = traffic.forward + traffic.backward;
  Json row = item.row(kernel, forward, both);
  row.update({{"forward_bytes", traffic.forward},
              {"forward_backward_bytes", both_bytes},
              {"forward_share_of_copy", static_cast<double>(traffic.forward) / forward / bandwidth},
              {"forward_backward_share_of_copy", static_cast<double>(both_bytes) / both / bandwidth}});
  return row;
}

std::vector<Json> measure_on_gpu(const config::Config& config, const Operators& operators,
                                 const std::vector<OperatorShape>& shapes, const Compute& compute, int rounds) {
  std::vector<std::vector<ops::CheckedKernel>> passed;
  for (const ops::Registration* entry : operators) {
    passed.push_back(
        runtime::passing_kernels(config, {entry, nullptr, compute.device, compute.precision, shapes[0].head_size}));
  }
  open_device(compute.device);
  const double bandwidth = LargeCopy(compute.device).bandwidth(rounds);
  std::vector<Json> rows{copy_row(compute.device, bandwidth)};
  for (std::size_t i = 0; i < operators.size(); ++i) {
    for (const OperatorShape& shape : shapes) {
      const Case item(*operators[i], shape, compute);
      if (passed[i].empty()) rows.push_back(measure_kernel(item, operators[i]->fallback, compute, bandwidth, rounds));
      for (const ops::CheckedKernel& each : passed[i]) {
        operators[i]->choose(compute.device, ops::Choice{.kernels = {each.kernel}});
        rows.push_back(measure_kernel(item, *each.kernel, compute, bandwidth, rounds));
      }
    }
  }
  return rows;
}

}  // namespace

std::vector<Json> measure_wkv(const config::Config& config, int rounds) {
  const c10::Device device = dist::first_device(config);
  const Compute compute = runtime::choose_compute(config, device, cores_beside(device));
  const std::vector<OperatorShape> shapes = shapes_to_measure(config, compute);
  Operators operators = ops::all_operators();
  std::erase_if(operators, [&](const ops::Registration* entry) {
    return !entry->op.example || !entry->takes_head_size(shapes[0].head_size);
  });
  return device.is_cpu() ? measure_on_cpu(operators, shapes, compute, rounds)
                         : measure_on_gpu(config, operators, shapes, compute, rounds);
}

}  // namespace keel::bench
