#include "keel/wkv.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <spdlog/fmt/fmt.h>
#include <torch/csrc/autograd/autograd.h>

#include "bench/bench.h"
#include "bench/timing.h"
#include "core/machine.h"
#include "core/text.h"
#include "models/checks.h"
#include "nn/patches.h"
#include "ops/wkv_choice.h"
#include "train/machine_use.h"

namespace keel::bench {
namespace {

constexpr std::int64_t kLonger = 16;

/// The yardstick: the fastest true fp32 product that LibTorch has. Its default route, MKL, is far slower on some CPUs.
class MatrixProduct {
 public:
  static constexpr std::int64_t kRows = 3136, kInner = 320, kColumns = 1280;

  explicit MatrixProduct(c10::Device device)
      : x_(at::randn({kRows, kInner}, device)), w_(at::randn({kColumns, kInner}, device)) {
    if (device.is_cpu()) one_dnn_ = c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  }

  [[nodiscard]] std::string route() const { return one_dnn_ ? "oneDNN" : "at::linear"; }

  void operator()() const {
    if (!one_dnn_) {
      at::linear(x_, w_);
      return;
    }
    std::vector<c10::IValue> arguments{x_, w_, c10::IValue(), "none", c10::List<std::optional<at::Scalar>>(), ""};
    one_dnn_->callBoxed(arguments);
  }

 private:
  at::Tensor x_, w_;
  std::optional<c10::OperatorHandle> one_dnn_;
};

/// One operator on inputs in the ranges that a model gives it.
class Case {
 public:
  Case(int version, const std::vector<std::int64_t>& shape, const Compute& compute) : version_(version), shape_(shape) {
    const at::Tensor w = (at::rand(shape) * -5.5) - 0.5;
    const at::Tensor key = at::randn(shape);
    const at::Tensor kappa = key / key.norm(2, {-1}, /*keepdim=*/true);
    inputs_ = {at::randn(shape), w, at::randn(shape), at::randn(shape)};
    if (version == 7) inputs_.insert(inputs_.end(), {-kappa, kappa * at::rand(shape)});
    for (at::Tensor& input : inputs_) input = input.to(compute.device, compute.precision);
    if (version == 6) inputs_.push_back(at::randn({shape[2], shape[3]}, compute.device));
    for (const at::Tensor& input : inputs_) input.set_requires_grad(true);
    grad_y_ = at::randn(shape).to(compute.device, compute.precision);
  }

  [[nodiscard]] at::Tensor forward() const {
    const std::vector<at::Tensor>& x = inputs_;
    return version_ == 7 ? wkv7(x[0], x[1], x[2], x[3], x[4], x[5]) : wkv6(x[0], x[2], x[3], x[1], x[4]);
  }

  void forward_and_backward() const { torch::autograd::grad({forward()}, inputs_, {grad_y_}); }

  [[nodiscard]] Json row(double forward_seconds, double both_seconds, double matmul_gflops) const {
    const auto token_heads = static_cast<double>(shape_[0] * shape_[1] * shape_[2]);
    const double operations = (version_ == 7 ? 9 : 10) * static_cast<double>(shape_[3] * shape_[3]) * token_heads;
    const double gflops = operations / forward_seconds / 1e9;
    return {{"case", fmt::format("wkv{}", version_)},
            {"batch", shape_[0]},
            {"tokens", shape_[1]},
            {"heads", shape_[2]},
            {"head_size", shape_[3]},
            {"forward_ms", 1e3 * forward_seconds},
            {"forward_backward_ms", 1e3 * both_seconds},
            {"forward_gflops", gflops},
            {"share_of_matmul", gflops / matmul_gflops},
            {"forward_backward_in_forwards", both_seconds / forward_seconds},
            {"forward_ns_per_token_head", 1e9 * forward_seconds / token_heads},
            {"forward_backward_ns_per_token_head", 1e9 * both_seconds / token_heads}};
  }

 private:
  int version_;
  std::vector<std::int64_t> shape_;
  std::vector<at::Tensor> inputs_;
  at::Tensor grad_y_;
};

std::vector<Case> make_cases(const config::Config& config, const Compute& compute) {
  constexpr double kTensorsAlive = 24;
  const ModelSettings& model = config.settings().model;
  if (const auto problem = models::check_wkv_heads(model)) throw config.error(*problem);
  const std::int64_t tokens = nn::grid_of(model.image_size, model.patch_size).tokens();
  const double bytes = kTensorsAlive * sizeof(float) * static_cast<double>(kLonger * tokens * model.width) *
                       static_cast<double>(batch_size(config));
  if (bytes > static_cast<double>(usable_memory_bytes())) {
    throw InputError(fmt::format("this benchmark needs about {} of memory, which is more than the machine has.",
                                 format_bytes(bytes)),
                     "Lower train.batch_size, model.image_size or model.width.");
  }
  std::vector<Case> cases;
  for (const int version : {7, 6}) {
    for (const std::int64_t length : {tokens, kLonger * tokens}) {
      cases.emplace_back(
          version, std::vector{batch_size(config), length, model.width / model.head_size, model.head_size}, compute);
    }
  }
  return cases;
}

}  // namespace

std::vector<Json> measure_wkv(const config::Config& config, int rounds) {
  const Compute compute = train::claim_compute(config, kDefaultThreads);
  const std::vector<Case> cases = make_cases(config, compute);
  const MatrixProduct product(compute.device);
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
                              {"route", product.route()},
                              {"precision", "fp32"},
                              {"threads", compute.threads},
                              {"gflops", gflops}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    Json& row = rows.emplace_back(cases[i].row(seconds(1 + (2 * i)), seconds(2 + (2 * i)), gflops));
    row.update({{"kernels", ops::wkv_kernel_name(compute.device)},
                {"precision", precision_name(compute.precision)},
                {"threads", compute.threads}});
  }
  return rows;
}

}  // namespace keel::bench
