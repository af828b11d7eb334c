#include "runtime/devices.h"

#include <ATen/Parallel.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "models/registry.h"
#include "ops/accelerator.h"
#include "ops/fused/fused.h"

namespace keel::train {
namespace {

double tokens_of(const ModelSettings& model) { return models::footprint(model, c10::kCPU, c10::kFloat).tokens; }

void warn_of_passing_over(const std::string& problem) {
  log::warn("{}, so it is passed over; keel doctor checks it again", problem);
}

/// The WKV kernels of one version that launch.kernels allows. Each is tried until it fails at a head size.
class WkvChecks {
 public:
  /// Throws InputError if there is no such kernel.
  WkvChecks(const config::Config& config, const Compute& compute, int version, const std::set<std::int64_t>& head_sizes)
      : gpu_(ops::gpu_of(compute.device)), code_(ops::accelerator().platform.code_for(gpu_)) {
    const LaunchSettings& launch = config.settings().launch;
    for (const ops::GpuWkv& kernel : ops::gpu_wkv_kernels(compute.device, version, compute.precision)) {
      if (launch.kernels != "auto" && launch.kernels != kernel.method) continue;
      ops::CheckedKernel& result = checked_.emplace_back();
      for (const std::int64_t size : head_sizes) {
        result = ops::check_kernel(kernel, size, {launch.kernel_timeout});
        if (result.verdict.problem.empty()) continue;
        problems_.push_back(fmt::format("{} {}", kernel.text(), result.verdict.problem));
        break;
      }
    }
    if (!checked_.empty()) return;
    throw config.error(
        {.key = "launch.kernels",
         .cause = fmt::format("is {}, but there is no such kernel for {} on {}, with code for sm_{}.", launch.kernels,
                              precision_name(compute.precision), gpu_.text(), code_),
         .fix = "Use launch.kernels=auto. The chunked kernels need bf16 and sm_80, the recurrent ones sm_70."});
  }

  [[nodiscard]] bool all_failed() const { return problems_.size() == checked_.size(); }
  [[nodiscard]] std::string failure() const {
    return fmt::format("no kernel passed its check on {}: {}", gpu_.text(), fmt::join(problems_, "; "));
  }

  /// The verdicts, with a warning for each kernel that failed. Throws InputError if all did.
  [[nodiscard]] const std::vector<ops::CheckedKernel>& report(const LaunchSettings& launch) const {
    if (all_failed()) {
      throw InputError(failure() + ".",
                       fmt::format("See that the GPU is free, and run keel doctor, which checks again. Or use {}.",
                                   launch.kernels == "auto" ? "launch.devices=cpu" : "launch.kernels=auto"));
    }
    if (gpu_.has_bf16() && code_ < kFirstWithBf16) {
      log::warn(
          "{} runs code for sm_{}, which has no chunked kernels; scripts/run.sh and scripts/install.sh build for the "
          "card",
          gpu_.text(), code_);
    }
    std::ranges::for_each(problems_, warn_of_passing_over);
    return checked_;
  }

 private:
  const Gpu& gpu_;
  int code_;
  std::vector<ops::CheckedKernel> checked_;
  std::vector<std::string> problems_;
};

void choose_wkv(const config::Config& config, std::vector<ModelSettings> users, int version, Compute& compute) {
  std::erase_if(users, [&](const ModelSettings& model) { return wkv_version(model) != version; });
  if (users.empty()) return;
  std::set<std::int64_t> head_sizes;
  for (const ModelSettings& model : users) head_sizes.insert(model.head_size);
  const LaunchSettings& launch = config.settings().launch;
  const WkvChecks checks(config, compute, version, head_sizes);
  if (!checks.all_failed() || launch.kernels != "auto") {
    ops::use_wkv_kernel(ops::fastest_passed(checks.report(launch))->kernel);
    return;
  }
  ops::use_wkv_kernel({compute.device, version, compute.precision, ops::kWkvThroughCpu});
  compute.threads = launch.threads.value_or(compute.cores);
  at::set_num_threads(static_cast<int>(compute.threads));
  const ModelSettings& model = users.front();
  const std::int64_t sequences = model.depth * (model.width / model.head_size);
  const double seconds =
      ops::cpu_wkv_seconds(version, model.head_size) * tokens_of(model) * static_cast<double>(sequences);
  log::warn(
      "{}. So WKV runs on the CPU, between copies, and by itself holds training below about {:.0f} images/s; see that "
      "the GPU is free, and run keel doctor, which checks again",
      checks.failure(), std::ceil(static_cast<double>(compute.threads) / seconds));
}

void choose_fused(const LaunchSettings& launch, Compute& compute) {
  using enum ops::FusedKernels::Part;
  for (const ops::FusedKernels& kernels :
       {ops::FusedKernels{kOperators, compute.device, compute.precision}, ops::FusedKernels{kUpdate, compute.device}}) {
    const std::string problem = ops::check_kernel(kernels, {launch.kernel_timeout}).problem;
    if (problem.empty()) continue;
    kernels.pass_over();
    log::warn("{} {}, so LibTorch's operators take over, with more time and memory; keel doctor checks again",
              kernels.text(), problem);
  }
  compute.is_fused = ops::has_fused_kernels(compute.device);
}

/// Each shape gets the first kernel that LibTorch offers for it, unless that fails at any shape that is still open.
void choose_attention(const LaunchSettings& launch, const std::vector<ModelSettings>& users, const Compute& compute) {
  std::vector<ops::AttentionShape> unsettled;
  for (const ModelSettings& model : users) {
    if (const auto shape = attention_shape(model)) unsettled.push_back(*shape);
  }
  if (unsettled.empty()) return;
  ops::AttentionChoice choice;
  std::vector<std::string> problems;
  for (const ops::GpuAttention& kernel : ops::gpu_attention_kernels(compute.device, compute.precision)) {
    std::vector<ops::AttentionShape> declined;
    std::string problem;
    for (auto shape = unsettled.begin(); shape != unsettled.end() && problem.empty(); ++shape) {
      const ops::CheckResult verdict = ops::check_kernel(kernel, *shape, {launch.kernel_timeout});
      problem = verdict.problem;
      if (!verdict.is_offered) declined.push_back(*shape);
    }
    if (!problem.empty()) {
      problems.push_back(fmt::format("{} {}", kernel.text(), problem));
    } else if (declined.size() < unsettled.size()) {
      choice.methods.insert(kernel.method);
      unsettled = declined;
    }
  }
  for (const ops::AttentionShape& shape : unsettled) choice.plain_head_sizes.insert(shape.head_size);
  ops::use_attention(choice);
  if (!unsettled.empty() && problems.empty()) {
    ops::warn_of_unfused_attention(compute.device, unsettled.front().head_size);
  }
  for (const std::string& problem : problems) {
    if (unsettled.empty() || &problem != &problems.back()) {
      warn_of_passing_over(problem);
    } else {
      log::warn("{}, so plain products take over, with more time and memory; keel doctor checks again", problem);
    }
  }
}

}  // namespace

std::vector<c10::ScalarType> precisions_of(c10::Device device) {
  if (device.is_cpu()) return {c10::kFloat, c10::kBFloat16};
  if (ops::gpu_of(device).has_bf16()) return {c10::kBFloat16, c10::kHalf, c10::kFloat};
  return {c10::kHalf, c10::kFloat};
}

c10::ScalarType choose_precision(const config::Config& config, c10::Device device, std::string_view earlier) {
  const std::vector<c10::ScalarType> types = precisions_of(device);
  const std::string& given = config.settings().train.precision;
  const auto found = std::ranges::find(types, given == "auto" ? earlier : given, precision_name);
  if (found != types.end()) return *found;
  if (given == "auto") return types.front();
  if (device.is_cpu()) {
    throw config.error({.key = "train.precision",
                        .cause = "is fp16, which needs a GPU, and the device is the CPU.",
                        .fix = "Use train.precision=bf16 or fp32."});
  }
  throw config.error(
      {.key = "train.precision",
       .cause = fmt::format("is bf16, which needs sm_80 or later, and the device is {}.", ops::gpu_of(device).text()),
       .fix = "Use train.precision=fp16, which auto picks on this card, or fp32."});
}

std::vector<ops::CheckedKernel> check_kernels(const config::Config& config, const Compute& compute, int wkv_version,
                                              const std::set<std::int64_t>& head_sizes) {
  return WkvChecks(config, compute, wkv_version, head_sizes).report(config.settings().launch);
}

int wkv_version(const ModelSettings& model) {
  for (const int version : {6, 7}) {
    if (std::ranges::count(models::operators_of(model), fmt::format("wkv{}", version)) > 0) return version;
  }
  return 0;
}

std::optional<ops::AttentionShape> attention_shape(const ModelSettings& model) {
  if (std::ranges::count(models::operators_of(model), "attention") == 0) return std::nullopt;
  return ops::AttentionShape{.head_size = model.head_size, .tokens = std::llround(tokens_of(model))};
}

void choose_kernels(const config::Config& config, const ModelSettings* teacher, Compute& compute) {
  if (!ops::can_check_kernels()) return;
  std::vector users{config.settings().model};
  if (teacher != nullptr) users.push_back(*teacher);
  for (const int version : {6, 7}) choose_wkv(config, users, version, compute);
  choose_fused(config.settings().launch, compute);
  choose_attention(config.settings().launch, users, compute);
}

}  // namespace keel::train
