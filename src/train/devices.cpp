#include "train/devices.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "config/value.h"
#include "core/log.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::train {
namespace {

[[noreturn]] void refuse_devices(const config::Config& config, const std::string& but, const std::string& fix) {
  throw config.error({.key = "launch.devices",
                      .cause = fmt::format("is {}, but {}", excerpt(config.settings().launch.devices), but),
                      .fix = fix});
}

std::string or_cpu(const Error& problem) { return problem.fix() + ", or use launch.devices=cpu."; }

c10::Device first_usable(const Platform& platform) {
  for (const Gpu& gpu : platform.gpus) {
    if (platform.why_unusable(gpu)) continue;
    if (platform.gpus.size() > 1) {
      log::info("{} GPUs are visible, and Keel uses one: {} (launch.devices)", platform.gpus.size(), gpu.device.str());
    }
    return gpu.device;
  }
  if (!gpus_are_hidden() && (platform.runtime > 0 || platform.has_driver())) {
    const auto unusable = platform.gpus.empty() ? std::nullopt : platform.why_unusable(platform.gpus.front());
    const Error problem = unusable ? *unusable : platform.why_no_gpu();
    log::warn("computing on the CPU, because {} {}", problem.cause(), or_cpu(problem));
  }
  return c10::kCPU;
}

}  // namespace

std::vector<Gpu> named_gpus(const config::Config& config) {
  const std::string& devices = config.settings().launch.devices;
  if (devices == "cpu") return {};
  const Platform& platform = ops::accelerator().platform;
  if (devices == "auto") return platform.gpus;
  std::vector<Gpu> named;
  for (const std::string& item : split(devices, ',')) {
    std::string name = lowercase(trim(item));
    if (name == "cuda") name = "0";  // as PyTorch and Keel's own log name them
    if (name.starts_with("cuda:")) name.erase(0, name.find(':') + 1);
    const std::int64_t index = config::parse_integer(name).value_or(-1);
    if (index < 0) {
      refuse_devices(config, "must be auto, cpu or a GPU's index.", "For the first GPU, use launch.devices=0.");
    }
    if (platform.gpus.empty()) refuse_devices(config, platform.why_no_gpu().cause(), or_cpu(platform.why_no_gpu()));
    if (index >= std::ssize(platform.gpus)) {
      refuse_devices(config, fmt::format("the last visible GPU is {}.", platform.gpus.back().text()),
                     "Use launch.devices=0. The indices count from 0, among the GPUs of CUDA_VISIBLE_DEVICES.");
    }
    named.push_back(platform.gpus[index]);
  }
  return named;
}

c10::Device choose_device(const config::Config& config) {
  if (config.settings().launch.devices == "auto") return first_usable(ops::accelerator().platform);
  const std::vector<Gpu> gpus = named_gpus(config);
  if (gpus.empty()) return c10::kCPU;
  const Gpu& gpu = gpus.front();
  if (gpus.size() > 1) {
    refuse_devices(config, "a run uses one GPU.", fmt::format("Use launch.devices={}, or cpu.", gpu.device.index()));
  }
  if (const auto problem = ops::accelerator().platform.why_unusable(gpu)) {
    refuse_devices(config, problem->cause(), or_cpu(*problem));
  }
  return gpu.device;
}

c10::ScalarType choose_precision(const config::Config& config, c10::Device device, std::string_view earlier) {
  std::vector types{c10::kFloat, c10::kBFloat16};  // the default first
  if (!device.is_cpu()) {
    types = {c10::kHalf, c10::kFloat};
    if (ops::gpu_of(device).has_bf16()) types.insert(types.begin(), c10::kBFloat16);
  }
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

std::vector<ops::CheckedKernel> check_kernels(const config::Config& config, const Compute& compute, int wkv_version) {
  const Settings& settings = config.settings();
  const LaunchSettings& launch = settings.launch;
  const Gpu& gpu = ops::gpu_of(compute.device);
  std::vector<ops::CheckedKernel> checked;
  std::vector<std::string> problems;
  for (const ops::GpuWkv& kernel : ops::gpu_wkv_kernels(compute.device, wkv_version, compute.precision)) {
    if (launch.kernels != "auto" && launch.kernels != kernel.method) continue;
    checked.push_back(ops::check_kernel(kernel, {settings.model.head_size, launch.kernel_timeout}));
    const std::string& problem = checked.back().verdict.problem;
    if (!problem.empty()) problems.push_back(fmt::format("{} {}", kernel.text(), problem));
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
    log::warn("{} runs code for sm_{}, which has no chunked kernels; scripts/run.sh builds for the card", gpu.text(),
              code);
  }
  for (const std::string& problem : problems) {
    log::warn("{}, so it is passed over; keel doctor checks it again", problem);
  }
  return checked;
}

}  // namespace keel::train
