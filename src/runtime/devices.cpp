#include "runtime/devices.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/device.h"
#include "core/log.h"
#include "models/registry.h"
#include "ops/accelerator.h"
#include "ops/fused/fused.h"

namespace keel::runtime {
namespace {

/// What the checks of one operator's kernels found.
struct Checks {
  std::vector<ops::CheckedKernel> passed;
  std::vector<std::string> problems;
  /// The uses for which LibTorch offers none of the kernels that passed.
  std::vector<ops::KernelCase> unserved;
};

/// Whether launch.kernels names one of this operator's kernels.
bool is_named(const LaunchSettings& launch, const ops::Registration& entry) {
  return std::ranges::count(entry.op.gpu_kernels, launch.kernels, &Kernel::name) > 0;
}

/// Checks each kernel that launch.kernels allows, for each use until it fails. Timed kernels are all checked, so that
/// the fastest can be chosen. Any other is checked only for the uses that no earlier kernel takes.
Checks run_checks(const config::Config& config, std::vector<ops::KernelCase> uses) {
  const LaunchSettings& launch = config.settings().launch;
  const ops::KernelCase first = uses.front();
  const bool has_name = is_named(launch, *first.entry);
  Checks checks{.unserved = uses};
  for (const Kernel* kernel : first.entry->kernels_for(first.device, first.type)) {
    if (has_name && launch.kernels != kernel->name) continue;
    ops::CheckResult result;
    std::vector<ops::KernelCase> declined;
    for (auto use = uses.begin(); use != uses.end() && result.passed(); ++use) {
      use->kernel = kernel;
      result = ops::check_kernel(*use, launch.kernel_timeout);
      if (!result.passed()) checks.problems.push_back(fmt::format("{} {}", use->text(), result.problem));
      if (!result.is_offered) declined.push_back(*use);
    }
    if (!result.passed() || declined.size() == uses.size()) continue;
    checks.passed.push_back({kernel, result});
    checks.unserved = declined;
    if (first.entry->checked_per != ops::CheckedPer::kHeadSize) uses = declined;
  }
  const Gpu& gpu = ops::gpu_of(first.device);
  const int code = ops::accelerator().platform.code_for(gpu);
  if (has_name && checks.passed.empty() && checks.problems.empty()) {
    throw config.error(
        {.key = "launch.kernels",
         .cause = fmt::format("is {}, but there is no such kernel for {} on {}, with code for sm_{}.", launch.kernels,
                              precision_name(first.type), gpu.text(), code),
         .fix = "Use launch.kernels=auto. The chunked kernels need bf16 and sm_80, the recurrent ones sm_70."});
  }
  const bool lacks_chunked = std::ranges::any_of(first.entry->op.gpu_kernels, [&](const Kernel& kernel) {
    return kernel.name == "chunked" && !ops::supports(kernel, first.device, first.type);
  });
  if (lacks_chunked && !checks.passed.empty() && gpu.has_bf16() && code < kFirstWithBf16) {
    log::warn(
        "{} runs code for sm_{}, which has no chunked kernels; scripts/run.sh and scripts/install.sh build for the "
        "card",
        gpu.text(), code);
  }
  return checks;
}

void warn_of_failed_kernel(const std::string& problem) {
  log::warn("{}, so it is passed over; keel doctor checks it again", problem);
}

std::string failure_of_all(const Checks& checks, c10::Device device) {
  return fmt::format("no kernel passed its check on {}: {}", ops::gpu_of(device).text(),
                     fmt::join(checks.problems, "; "));
}

void require_one_to_pass(const Checks& checks, const LaunchSettings& launch, c10::Device device) {
  if (!checks.passed.empty() || checks.problems.empty()) return;
  throw InputError(failure_of_all(checks, device) + ".",
                   fmt::format("See that the GPU is free, and run keel doctor, which checks again. Or use {}.",
                               launch.kernels == "auto" ? "launch.devices=cpu" : "launch.kernels=auto"));
}

void warn_of_cpu_fallback(const ops::Registration& entry, const Checks& checks, const Compute& compute) {
  if (checks.problems.empty()) {
    log::warn("{} has no kernel for {} on {}, so it runs on the CPU, between copies, which is slow", entry.op.label,
              precision_name(compute.precision), ops::gpu_of(compute.device).text());
    return;
  }
  log::warn(
      "{}. So {} runs on the CPU, between copies, which is slow; see that the GPU is free, and run keel "
      "doctor, which checks again",
      failure_of_all(checks, compute.device), entry.op.family);
}

/// Gives the operator the kernels that pass their check for these models, or else its fallback.
void choose_for(const ops::Registration& entry, const config::Config& config, const std::vector<ModelSettings>& models,
                Compute& compute) {
  std::vector<ops::KernelCase> uses;
  for (const ModelSettings& model : models) {
    if (const auto use = use_by(model, entry, compute)) uses.push_back(*use);
  }
  if (uses.empty()) return;
  const LaunchSettings& launch = config.settings().launch;
  const Checks checks = run_checks(config, uses);
  if (is_named(launch, entry)) require_one_to_pass(checks, launch, compute.device);

  ops::Choice choice;
  for (const ops::CheckedKernel& each : checks.passed) choice.kernels.push_back(each.kernel);
  if (entry.checked_per == ops::CheckedPer::kHeadSize && !checks.passed.empty()) {
    choice.kernels = {ops::fastest_passed(checks.passed)};
  }
  for (const ops::KernelCase& use : checks.unserved) choice.fallback_head_sizes.insert(use.head_size);
  entry.choose(compute.device, choice);

  if (checks.unserved.empty()) {
    std::ranges::for_each(checks.problems, warn_of_failed_kernel);
  } else if (entry.fallback_text.empty() && entry.op.cpu_kernel) {
    compute.threads = launch.threads.value_or(compute.cores);
    at::set_num_threads(static_cast<int>(compute.threads));
    warn_of_cpu_fallback(entry, checks, compute);
  } else if (checks.problems.empty()) {
    const bool is_by_length = entry.checked_per == ops::CheckedPer::kLength;
    if (is_by_length) ops::warn_of_no_kernel(entry, compute.device, checks.unserved.front().head_size);
  } else {
    std::for_each(checks.problems.begin(), checks.problems.end() - 1, warn_of_failed_kernel);
    log::warn("{}, so {} take over, with more time and memory; keel doctor checks again", checks.problems.back(),
              entry.fallback_text);
  }
}

/// Checks every kernel that the model and the teacher, if there is one, would run on the GPU, and passes over those
/// that fail, with a warning. Throws InputError only if launch.kernels names one of those.
void choose_kernels(const config::Config& config, const ModelSettings* teacher, Compute& compute) {
  if (!ops::can_check_kernels()) return;
  std::vector models{config.settings().model};
  if (teacher != nullptr) models.push_back(*teacher);
  for (const ops::Registration* entry : ops::all_operators()) choose_for(*entry, config, models, compute);
  compute.is_fused = ops::has_fused_kernels(compute.device);
}

/// Under `auto` the precision named `earlier`, if the device has it, else the device's fastest. Throws InputError.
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

}  // namespace

std::vector<c10::ScalarType> precisions_of(c10::Device device) {
  if (device.is_cpu()) return {c10::kFloat, c10::kBFloat16};
  if (ops::gpu_of(device).has_bf16()) return {c10::kBFloat16, c10::kHalf, c10::kFloat};
  return {c10::kHalf, c10::kFloat};
}

std::vector<ops::CheckedKernel> passing_kernels(const config::Config& config, const ops::KernelCase& use) {
  const Checks checks = run_checks(config, {use});
  require_one_to_pass(checks, config.settings().launch, use.device);
  std::ranges::for_each(checks.problems, warn_of_failed_kernel);
  return checks.passed;
}

std::optional<ops::KernelCase> use_by(const ModelSettings& model, const ops::Registration& entry,
                                      const Compute& compute) {
  const c10::ScalarType type = entry.checked_per == ops::CheckedPer::kDevice ? c10::kFloat : compute.precision;
  ops::KernelCase use{.entry = &entry, .device = compute.device, .type = type};
  if (entry.serves_every_model()) return use;
  const bool calls_it = std::ranges::count(models::architecture_of(model).operators, entry.op.name) > 0;
  if (calls_it && !entry.op.state_sizes.empty()) return use;
  if (!calls_it || !entry.takes_head_size(model.head_size)) return std::nullopt;
  use.head_size = model.head_size;
  const double tokens = models::footprint(model, c10::kCPU, c10::kFloat).tokens;
  if (entry.checked_per == ops::CheckedPer::kLength) use.tokens = std::llround(tokens);
  return use;
}

Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision) {
  // Beside a GPU, the host's only parallel work is a few small copies in each step. After each of them OpenMP's team
  // would spin for longer than the step takes, on the cores of the loader.
  const std::int64_t threads = device.is_cpu() ? cores : 1;
  const Compute compute{.device = device,
                        .precision = choose_precision(config, device, earlier_precision),
                        .threads = config.settings().launch.threads.value_or(threads),
                        .cores = cores};
  at::set_num_threads(static_cast<int>(compute.threads));
  return compute;
}

Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision, const ModelSettings* teacher) {
  Compute compute = choose_compute(config, device, cores, earlier_precision);
  if (compute.device.is_cpu()) return compute;
  choose_kernels(config, teacher, compute);
  open_device(compute.device);
  compute.free_bytes = free_memory_bytes(compute.device);
  at::globalContext().setAllowTF32CuBLAS(config.settings().train.tf32);
  at::globalContext().setAllowTF32CuDNN(config.settings().train.tf32);
  // Where cuBLAS splits a long sum, it may otherwise round each part to 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  return compute;
}

}  // namespace keel::runtime
