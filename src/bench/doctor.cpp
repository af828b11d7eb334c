// What `keel doctor` checks.
#include <ATen/ops/full.h>
#include <spdlog/fmt/fmt.h>
#include <torch/version.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "bench/bench.h"
#include "core/device.h"
#include "core/progress.h"
#include "dist/launch/placement.h"
#include "ops/accelerator.h"
#include "runtime/devices.h"
#include "runtime/model_setup.h"

namespace keel::bench {
namespace {

using ops::CheckedPer;
using Report = std::function<void(const Json&)>;

Json finding(std::string_view subject, bool ok, const std::string& text, const Json& fields = Json::object()) {
  Json row{{"subject", subject}, {"ok", ok}, {"text", text}};
  row.update(fields);
  return row;
}

void examine_build(const Platform& platform, const Report& report) {
  std::string text = fmt::format("LibTorch {}, without CUDA", TORCH_VERSION);
  if (platform.runtime > 0) {
    text = fmt::format("CUDA {}; Keel for {}; LibTorch {}{}", cuda_version_text(platform.runtime), platform.keel.text(),
                       TORCH_VERSION, platform.gpus.empty() ? "" : " for " + platform.libtorch.text());
  }
  report(finding("build", true, text, {{"libtorch", TORCH_VERSION}, {"cuda", platform.runtime}}));
  report(finding("driver", true, platform.driver_text(),
                 {{"release", platform.driver_release}, {"cuda", platform.driver}}));
  if (!platform.gpus.empty()) return;
  const Error why = platform.why_no_gpu();
  report(finding("gpu", !platform.has_driver() || gpus_are_hidden(), fmt::format("{} {}.", why.cause(), why.fix())));
}

/// The types and sizes at which to check an operator's kernels.
std::vector<ops::KernelCase> uses_to_check(const config::Config& config, const ops::Registration& entry,
                                           c10::Device device) {
  const ModelSettings& model = config.settings().model;
  std::vector types = device.is_cpu() ? std::vector{c10::kBFloat16, c10::kFloat} : runtime::precisions_of(device);
  std::vector<std::int64_t> head_sizes{0};
  if (entry.checked_per == CheckedPer::kLength) {  // at the model's shape, or else at that of the usual ViTs
    const ops::KernelCase usual{&entry, nullptr, device, types.front(), /*head_size=*/64, /*tokens=*/197};
    return {runtime::use_by(model, entry, {.device = device, .precision = usual.type}).value_or(usual)};
  }
  if (entry.checked_per == CheckedPer::kHeadSize) {
    head_sizes = entry.op.head_sizes.empty() ? std::vector<std::int64_t>{32, 64} : entry.op.head_sizes;
    if (config.origin("model.head_size") != nullptr && entry.takes_head_size(model.head_size)) {
      head_sizes = {model.head_size};
    }
    if (!entry.op.state_sizes.empty()) head_sizes = {0};
    if (device.is_cpu()) types = {c10::kFloat};
  }
  if (entry.checked_per == CheckedPer::kDevice) types = {c10::kFloat};
  std::vector<ops::KernelCase> uses;
  for (const c10::ScalarType type : types) {
    for (const std::int64_t head_size : head_sizes) uses.push_back({&entry, nullptr, device, type, head_size});
  }
  return uses;
}

/// The start of a row about a kernel: its subject, the words before the result, and its fields.
Json row_about(const ops::KernelCase& use) {
  const Operator& op = use.entry->op;
  const std::string device = use.device.str(), method = use.kernel != nullptr ? use.kernel->name : "";
  Json fields{{"device", device}, {"operator", op.name}, {"precision", precision_name(use.type)}, {"method", method}};
  if (use.entry->serves_every_model()) {
    fields["part"] = op.name;
    return finding("fused", true, fmt::format("{}: {}", device, use.text()), fields);
  }
  fields["head_size"] = use.head_size;
  if (use.entry->checked_per == CheckedPer::kLength) {
    fields["tokens"] = use.tokens;
    return finding(op.name, true,
                   fmt::format("{}, heads of {}, {} tokens: {}", device, use.head_size, use.tokens, use.text()),
                   fields);
  }
  const std::string number = op.name.substr(op.name.find_last_not_of("0123456789") + 1);
  if (!number.empty()) fields["version"] = std::strtoll(number.c_str(), nullptr, 10);
  const std::string heads = op.state_sizes.empty() ? fmt::format(", heads of {}", use.head_size) : "";
  return finding("kernel", true,
                 fmt::format("{}, {}, {}{}: {}", device, op.label, precision_name(use.type), heads, method), fields);
}

Json row_about(const ops::KernelCase& use, const ops::CheckResult& result) {
  Json row = row_about(use);
  std::string outcome = result.is_offered ? result.problem : "is not offered by LibTorch";
  if (use.entry->checked_per == CheckedPer::kLength) row["offered"] = result.is_offered;
  if (outcome.empty()) {
    outcome = fmt::format("passed, with an error of {:.1e}", result.error);
    row["error"] = result.error;
  }
  if (result.nanoseconds > 0) {
    outcome += fmt::format(", in {:.3g} ns per token and {}", result.nanoseconds,
                           use.entry->op.state_sizes.empty() ? "head" : "channel");
    row["ns_per_token_head"] = result.nanoseconds;
  }
  row.update({{"ok", result.passed()}, {"text", row["text"].get<std::string>() + " " + outcome}});
  return row;
}

/// What launch.kernels=auto makes of those results.
Json choice_row(ops::KernelCase use, const std::vector<ops::CheckedKernel>& checked) {
  const std::string start = row_about({use.entry, nullptr, use.device, use.type, use.head_size})["text"];
  const std::string& fallback = use.entry->fallback_text;
  use.kernel = ops::fastest_passed(checked);
  const std::string taken = use.kernel != nullptr
                                ? use.kernel->name
                                : (fallback.empty() ? "the CPU's kernels" : fallback) + ", since none passed";
  Json row = row_about(use);
  row.update(finding("choice", use.kernel != nullptr, start + "auto takes " + taken));
  return row;
}

/// Checks every kernel of every operator afresh: on the CPU in this process, and on a GPU in a child.
void examine_kernels(const config::Config& config, c10::Device device, const Report& report) {
  const double timeout = config.settings().launch.kernel_timeout;
  for (const ops::Registration* entry : ops::all_operators()) {
    if (!device.is_cpu() && entry->checked_per == CheckedPer::kLength) ops::forget_results(*entry, device);
    for (ops::KernelCase use : uses_to_check(config, *entry, device)) {
      std::vector<ops::CheckedKernel> checked;
      for (const Kernel* kernel : entry->kernels_for(device, use.type)) {
        use.kernel = kernel;
        checked.push_back({kernel, device.is_cpu() ? entry->check(use, [] {})
                                                   : ops::check_kernel(use, timeout, /*trust_cache=*/false)});
        report(row_about(use, checked.back().result));
      }
      const bool is_timed = !device.is_cpu() && entry->checked_per == CheckedPer::kHeadSize && !checked.empty();
      if (is_timed && use.type == runtime::precisions_of(device).front()) report(choice_row(use, checked));
    }
  }
}

}  // namespace

void examine_machine(const config::Config& config, const Report& report) {
  runtime::check_model(config);
  const Platform& platform = ops::accelerator().platform;
  examine_build(platform, report);
  report(finding("cpu", true,
                 fmt::format("{}, {}, WKV kernels {} {}", count_of(usable_cores(), "core"),
                             format_bytes(static_cast<double>(usable_memory_bytes())), ops::kHighway,
                             ops::instruction_set_in_use())));
  examine_kernels(config, c10::kCPU, report);
  for (const Gpu& gpu : dist::named_gpus(config, dist::platform_for(config))) {
    const std::optional<Error> problem = platform.why_unusable(gpu);
    report(finding("gpu", !problem,
                   problem ? fmt::format("{} {}.", problem->cause(), problem->fix())
                           : fmt::format("{}, {} multiprocessors, runs Keel's code for sm_{}", gpu.text(),
                                         gpu.multiprocessors, platform.code_for(gpu)),
                   {{"device", gpu.device.str()},
                    {"name", gpu.name},
                    {"architecture", gpu.architecture},
                    {"memory_bytes", gpu.memory_bytes}}));
    if (!problem) examine_kernels(config, gpu.device, report);
  }
}

void examine_memory(const config::Config& config, const Report& report) {
  const Platform& platform = dist::platform_for(config);
  for (const Gpu& gpu : dist::named_gpus(config, platform)) {
    if (platform.why_unusable(gpu)) continue;
    const std::string device = gpu.device.str();
    try {
      open_device(gpu.device);
      const std::int64_t free = free_memory_bytes(gpu.device);
      report(finding("memory", true, fmt::format("{} has {} free", device, format_bytes(static_cast<double>(free))),
                     {{"device", device}, {"free_bytes", free}}));
    } catch (const c10::Error& error) {
      report(finding("memory", false, fmt::format("{} cannot be opened: {}", device, first_line_of(error)),
                     {{"device", device}}));
    }
  }
}

Json examine_all_reduce(const dist::Group& group, double timeout) {
  constexpr std::int64_t kBytes = std::int64_t{25} << 20U;  // the largest bucket
  constexpr int kRounds = 6;                                // of which the first connects
  const c10::Device device = group.device();
  if (!device.is_cpu()) open_device(device);
  const auto gpu_watch = group.watch_gpu(timeout);
  const double ranks = group.world_size();
  // A plain sum over one rank would leave NCCL nothing to do, and be right without it.
  const bool halves = ranks == 1 && group.backend_name() == "NCCL";
  double seconds = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) {
    const at::Tensor values = at::full({kBytes / 4}, group.rank() + 1, at::device(device).dtype(at::kFloat));
    values[0].item();  // waits for the device
    group.barrier();
    const Stopwatch clock;
    group.all_reduce(values, halves ? std::optional(0.5) : std::nullopt);
    values[0].item();
    seconds = std::min(seconds, clock.seconds());
    if (values.eq(halves ? 0.5 : ranks * (ranks + 1) / 2).all().item<bool>()) continue;
    throw Error(fmt::format("the all-reduce gave a wrong sum on {}.", device.str()),
                "On one machine, try NCCL_P2P_DISABLE=1; if that helps, turn PCIe ACS or the IOMMU off.");
  }
  // What each link must carry in a ring, which is comparable between numbers of ranks.
  const double gb_per_s = 2 * (ranks - 1) / ranks * kBytes / seconds / 1e9;
  std::string remark = halves ? ", in its kernel for one rank, which scales the values" : "";
  if (ranks > 1) remark = fmt::format(", which is {:.3g} GB/s on each link", gb_per_s);
  const std::string text =
      fmt::format("an all-reduce of {} over {} with {} takes {:.3g} ms{}", format_bytes(kBytes),
                  count_of(group.world_size(), "rank"), group.backend_name(), 1e3 * seconds, remark);
  return finding("ranks", true, text,
                 {{"ranks", group.world_size()},
                  {"transport", group.backend_name()},
                  {"bytes", kBytes},
                  {"ms", 1e3 * seconds},
                  {"gb_per_s", gb_per_s}});
}

}  // namespace keel::bench
