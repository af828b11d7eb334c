#include "train/devices.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "ops/accelerator.h"

namespace keel::train {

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
  const LaunchSettings& launch = config.settings().launch;
  const Gpu& gpu = ops::gpu_of(compute.device);
  std::vector<ops::CheckedKernel> checked;
  std::vector<std::string> problems;
  for (const ops::GpuWkv& kernel : ops::gpu_wkv_kernels(compute.device, wkv_version, compute.precision)) {
    if (launch.kernels != "auto" && launch.kernels != kernel.method) continue;
    ops::CheckedKernel& result = checked.emplace_back();
    for (const std::int64_t size : head_sizes) {
      result = ops::check_kernel(kernel, size, {launch.kernel_timeout});
      if (result.verdict.problem.empty()) continue;
      problems.push_back(fmt::format("{} {}", kernel.text(), result.verdict.problem));
      break;
    }
  }
  if (checked.empty()) {
    throw config.error(
        {.key = "launch.kernels",
         .cause = fmt::format("is {}, but there is no such kernel for {} on {}, with code for sm_{}.", launch.kernels,
                              precision_name(compute.precision), gpu.text(), ops::accelerator().platform.code_for(gpu)),
         .fix = "Use launch.kernels=auto. The chunked kernels need bf16 and sm_80, the recurrent ones sm_70."});
  }
  if (problems.size() == checked.size()) {
    throw InputError(fmt::format("no kernel passed its check on {}: {}.", gpu.text(), fmt::join(problems, "; ")),
                     fmt::format("See that the GPU is free, and run keel doctor, which checks again. Or use {}.",
                                 launch.kernels == "auto" ? "launch.devices=cpu" : "launch.kernels=auto"));
  }
  if (const int code = ops::accelerator().platform.code_for(gpu); gpu.has_bf16() && code < kFirstWithBf16) {
    log::warn(
        "{} runs code for sm_{}, which has no chunked kernels; scripts/run.sh and scripts/install.sh build for the "
        "card",
        gpu.text(), code);
  }
  for (const std::string& problem : problems) {
    log::warn("{}, so it is passed over; keel doctor checks it again", problem);
  }
  return checked;
}

void check_fused_kernels(const LaunchSettings& launch, const Compute& compute) {
  using enum ops::FusedKernels::Part;
  if (!ops::can_check_kernels()) return;
  for (const ops::FusedKernels& kernels :
       {ops::FusedKernels{kOperators, compute.device, compute.precision}, ops::FusedKernels{kUpdate, compute.device}}) {
    const std::string problem = ops::check_kernel(kernels, {launch.kernel_timeout}).problem;
    if (problem.empty()) continue;
    kernels.pass_over();
    log::warn("{} {}, so LibTorch's operators take over, with more time and memory; keel doctor checks again",
              kernels.text(), problem);
  }
}

}  // namespace keel::train
