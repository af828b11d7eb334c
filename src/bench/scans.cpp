// `keel bench wkv`: the kernels of the scans, at the shape of a model.
#include <ATen/ops/randn.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <tuple>

#include "bench/bench.h"
#include "core/device.h"
#include "dist/launch/placement.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/patches.h"
#include "ops/accelerator.h"
#include "ops/kernel_check.h"
#include "ops/linear/matrix_product.h"
#include "runtime/devices.h"
#include "runtime/model_setup.h"

namespace keel::bench {
namespace {

struct Size {
  OperatorShape shape;
  Grid grid;
};

/// One operator at one shape.
struct Case {
  Case(const ops::Registration& entry, const Size& size, const Compute& compute)
      : op(&entry.op),
        shape(size.shape),
        example(ops::Example(entry.op, shape, ScanOrder::kRows, size.grid).to(compute.device, compute.precision)) {
    for (const at::Tensor& input : example.inputs) input.set_requires_grad(true);
  }

  [[nodiscard]] at::Tensor output() const {
    return run_operator(op->name, example.inputs, ScanOrder::kRows, example.call.grid);
  }
  void forward() const { std::ignore = output(); }
  void forward_and_backward() const { torch::autograd::grad({output()}, example.inputs, {example.grad_output}); }

  [[nodiscard]] Json row(const Kernel& kernel, double forward_seconds, double both_seconds) const {
    const auto token_heads = static_cast<double>(shape.batch * shape.tokens * shape.heads);
    const double operations = op->flops ? op->flops(shape.head_size) * token_heads : 0;
    return {{"case", op->name},
            {"kernels", ops::full_name(kernel)},
            {"precision", precision_name(example.inputs[0].scalar_type())},
            {"batch", shape.batch},
            {"tokens", shape.tokens},
            {"heads", shape.heads},
            {"head_size", shape.head_size},
            {"has_heads", op->state_sizes.empty()},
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

/// What to measure of one operator.
struct Subject {
  const ops::Registration* entry;
  std::vector<Size> sizes;
};

/// The shape of the model's first stage, and one with 16 times the tokens. On a GPU that has a small batch, as long
/// sequences do in practice. Each channel counts as a head.
std::vector<Size> sizes_to_measure(const config::Config& config, const Compute& compute, const Stage& stage) {
  constexpr std::int64_t kLongerSide = 4, kFewerOnGpu = 32;
  constexpr double kTensorsAlive = 24;
  const Grid grid = nn::grid_of(config.settings().model.image_size, stage.stride);
  const Grid large{kLongerSide * grid.rows, kLongerSide * grid.columns};
  const std::int64_t batch = batch_size(config, compute);
  const std::int64_t long_batch = compute.device.is_cpu() ? batch : std::max<std::int64_t>(batch / kFewerOnGpu, 1);
  const double bytes = kTensorsAlive * sizeof(float) * static_cast<double>(grid.tokens() * stage.width) *
                       static_cast<double>(std::max(batch, kLongerSide * kLongerSide * long_batch));
  refuse_unless_it_fits(bytes,
                        compute.device.is_cpu() ? usable_memory_bytes() : ops::gpu_of(compute.device).memory_bytes);
  return {{{batch, grid.tokens(), stage.width}, grid}, {{long_batch, large.tokens(), stage.width}, large}};
}

/// The model's operators without heads, at each of their state sizes. If it has none, all that take its heads.
std::vector<Subject> subjects_of(const config::Config& config, const Compute& compute) {
  ModelSettings model = config.settings().model;
  const Stage stage = models::Stages(model).all.front();
  std::vector<Subject> subjects;
  const auto add = [&](const ops::Registration* entry, const std::vector<std::int64_t>& head_sizes) {
    Subject& subject = subjects.emplace_back(Subject{entry, {}});
    for (const std::int64_t head_size : head_sizes) {
      for (Size size : sizes_to_measure(config, compute, stage)) {
        size.shape.head_size = head_size;
        if (entry->op.state_sizes.empty()) size.shape.heads /= head_size;
        subject.sizes.push_back(size);
      }
    }
  };
  for (const std::string& name : models::architecture_of(model).operators) {
    const ops::Registration& entry = ops::find_operator(name);
    if (!entry.op.state_sizes.empty()) add(&entry, entry.op.state_sizes);
  }
  if (!subjects.empty()) return subjects;
  model.width = stage.width;
  if (const auto problem = models::check_wkv_heads(model)) throw config.error(*problem);
  for (const ops::Registration* entry : ops::all_operators()) {
    const bool has_heads = entry->op.example && entry->op.state_sizes.empty();
    if (has_heads && entry->takes_head_size(model.head_size)) add(entry, {model.head_size});
  }
  return subjects;
}

/// The yardstick is the fastest true fp32 product that LibTorch has. Its default route, MKL, is far slower on some
/// CPUs.
std::vector<Json> measure_on_cpu(const std::vector<Subject>& subjects, const Compute& compute, int rounds) {
  constexpr std::int64_t kRows = 3136, kInner = 320, kColumns = 1280;
  std::vector<Case> cases;
  for (const auto& [entry, sizes] : subjects) {
    for (const Size& size : sizes) cases.emplace_back(*entry, size, compute);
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
    const ops::Registration& entry = ops::find_operator(cases[i].op->name);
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

std::vector<Json> measure_on_gpu(const config::Config& config, const std::vector<Subject>& subjects,
                                 const Compute& compute, int rounds) {
  std::vector<std::vector<ops::CheckedKernel>> passed;
  for (const auto& [entry, sizes] : subjects) {
    const std::int64_t head_size = entry->op.state_sizes.empty() ? sizes[0].shape.head_size : 0;
    passed.push_back(runtime::passing_kernels(config, {entry, nullptr, compute.device, compute.precision, head_size}));
  }
  open_device(compute.device);
  const double bandwidth = LargeCopy(compute.device).bandwidth(rounds);
  std::vector<Json> rows{copy_row(compute.device, bandwidth)};
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    const ops::Registration& entry = *subjects[i].entry;
    for (const Size& size : subjects[i].sizes) {
      const Case item(entry, size, compute);
      if (passed[i].empty()) rows.push_back(measure_kernel(item, entry.fallback, compute, bandwidth, rounds));
      for (const ops::CheckedKernel& each : passed[i]) {
        entry.choose(compute.device, ops::Choice{.kernels = {each.kernel}});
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
  runtime::check_model(config);
  const std::vector<Subject> subjects = subjects_of(config, compute);
  return device.is_cpu() ? measure_on_cpu(subjects, compute, rounds)
                         : measure_on_gpu(config, subjects, compute, rounds);
}

}  // namespace keel::bench
