#include "keel/wkv.h"

#include <ATen/ops/randn.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <map>

#include "bench/bench.h"
#include "bench/large_copy.h"
#include "bench/timing.h"
#include "core/device.h"
#include "core/system/machine.h"
#include "dist/launch/placement.h"
#include "models/checks.h"
#include "nn/patches.h"
#include "ops/accelerator.h"
#include "ops/linear/matrix_product.h"
#include "ops/scans/wkv_example.h"
#include "runtime/devices.h"
#include "runtime/machine_use.h"

namespace keel::bench {
namespace {

using Shape = std::vector<std::int64_t>;

/// The yardstick: the fastest true fp32 product that LibTorch has. Its default route, MKL, is far slower on some CPUs.
class MatrixProduct {
 public:
  static constexpr std::int64_t kRows = 3136, kInner = 320, kColumns = 1280;

  [[nodiscard]] static std::string route() { return ops::has_one_dnn() ? "oneDNN" : "at::linear"; }
  void operator()() const { ops::matrix_product(x_, w_.t(), {}, ops::Fp32Route::kOneDnn); }

 private:
  at::Tensor x_ = at::randn({kRows, kInner}), w_ = at::randn({kColumns, kInner});
};

/// One operator at one shape.
class Case {
 public:
  Case(int version, const Shape& shape, const Compute& compute)
      : version_(version),
        shape_(shape),
        compute_(compute),
        example_(ops::WkvExample::random(version, shape).to(compute.device, compute.precision)) {
    for (const at::Tensor& input : example_.inputs) input.set_requires_grad(true);
  }

  [[nodiscard]] at::Tensor forward() const {
    const std::vector<at::Tensor>& x = example_.inputs;
    return version_ == 7 ? wkv7(x[0], x[1], x[2], x[3], x[4], x[5]) : wkv6(x[0], x[1], x[2], x[3], x[4]);
  }

  void forward_and_backward() const { torch::autograd::grad({forward()}, example_.inputs, {example_.grad_y}); }

  [[nodiscard]] Json row(const std::string& kernels, double forward_seconds, double both_seconds) const {
    const auto token_heads = static_cast<double>(shape_[0] * shape_[1] * shape_[2]);
    const double operations = (version_ == 7 ? 9 : 10) * static_cast<double>(shape_[3] * shape_[3]) * token_heads;
    return {{"case", fmt::format("wkv{}", version_)},
            {"kernels", kernels},
            {"precision", precision_name(compute_.precision)},
            {"batch", shape_[0]},
            {"tokens", shape_[1]},
            {"heads", shape_[2]},
            {"head_size", shape_[3]},
            {"forward_ms", 1e3 * forward_seconds},
            {"forward_backward_ms", 1e3 * both_seconds},
            {"forward_gflops", operations / forward_seconds / 1e9},
            {"forward_backward_in_forwards", both_seconds / forward_seconds},
            {"forward_ns_per_token_head", 1e9 * forward_seconds / token_heads},
            {"forward_backward_ns_per_token_head", 1e9 * both_seconds / token_heads}};
  }

 private:
  int version_;
  Shape shape_;
  Compute compute_;
  ops::WkvExample example_;
};

/// The model's, and one with 16 times the tokens. On a GPU that has a small batch, as long sequences do in practice.
std::vector<Shape> shapes_to_measure(const config::Config& config, const Compute& compute) {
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

std::vector<Json> measure_on_cpu(const std::vector<Shape>& shapes, const Compute& compute, int rounds) {
  std::vector<Case> cases;
  for (const int version : {7, 6}) {
    for (const Shape& shape : shapes) cases.emplace_back(version, shape, compute);
  }
  const MatrixProduct product;
  std::vector<std::function<void()>> works{product};
  for (const Case& item : cases) {
    works.emplace_back([&] { std::ignore = item.forward(); });
    works.emplace_back([&] { item.forward_and_backward(); });
  }
  const std::vector<Timing> timings = best_times(works, rounds);
  const auto seconds = [&](std::size_t i) {
    return compute.threads == 1 ? timings[i].cpu_seconds : timings[i].wall_seconds;
  };

  const double gflops = 2.0 * MatrixProduct::kRows * MatrixProduct::kInner * MatrixProduct::kColumns / seconds(0) / 1e9;
  std::vector<Json> rows{Json{{"case", "matmul"},
                              {"route", MatrixProduct::route()},
                              {"precision", "fp32"},
                              {"threads", compute.threads},
                              {"gflops", gflops}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    Json& row = rows.emplace_back(cases[i].row(ops::cpu_wkv_name(), seconds(1 + (2 * i)), seconds(2 + (2 * i))));
    row.update({{"share_of_matmul", row["forward_gflops"].get<double>() / gflops}, {"threads", compute.threads}});
  }
  return rows;
}

Json measure_kernel(const ops::GpuWkv& kernel, const Shape& shape, const Case& item, double bandwidth, int rounds) {
  ops::use_wkv_kernel(kernel);
  const double forward = seconds_on_device(kernel.device, [&] { std::ignore = item.forward(); }, rounds);
  const double both = seconds_on_device(kernel.device, [&] { item.forward_and_backward(); }, rounds);
  const ops::WkvTraffic traffic = ops::wkv_traffic(kernel, shape);
  const std::int64_t both_bytes = traffic.forward + traffic.backward;
  Json row = item.row(kernel.method, forward, both);
  row.update({{"forward_bytes", traffic.forward},
              {"forward_backward_bytes", both_bytes},
              {"forward_share_of_copy", static_cast<double>(traffic.forward) / forward / bandwidth},
              {"forward_backward_share_of_copy", static_cast<double>(both_bytes) / both / bandwidth}});
  return row;
}

std::vector<Json> measure_on_gpu(const config::Config& config, const std::vector<Shape>& shapes, const Compute& compute,
                                 int rounds) {
  std::map<int, std::vector<ops::CheckedKernel>> checked;
  for (const int version : {7, 6}) {
    checked[version] = train::check_kernels(config, compute, version, {config.settings().model.head_size});
  }
  open_device(compute.device);
  const double bandwidth = LargeCopy(compute.device).bandwidth(rounds);
  std::vector<Json> rows{copy_row(compute.device, bandwidth)};
  for (const int version : {7, 6}) {
    for (const Shape& shape : shapes) {
      const Case item(version, shape, compute);
      for (const auto& [kernel, verdict] : checked[version]) {
        if (verdict.problem.empty()) rows.push_back(measure_kernel(kernel, shape, item, bandwidth, rounds));
      }
    }
  }
  return rows;
}

}  // namespace

std::vector<Json> measure_wkv(const config::Config& config, int rounds) {
  const c10::Device device = dist::first_device(config);
  const Compute compute = train::choose_compute(config, device, cores_beside(device));
  const std::vector<Shape> shapes = shapes_to_measure(config, compute);
  return compute.device.is_cpu() ? measure_on_cpu(shapes, compute, rounds)
                                 : measure_on_gpu(config, shapes, compute, rounds);
}

}  // namespace keel::bench
