#include "bench/doctor.h"

#include <spdlog/fmt/fmt.h>
#include <torch/version.h>

#include "core/device.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "dist/launch/placement.h"
#include "ops/accelerator.h"
#include "runtime/devices.h"
#include "runtime/model_setup.h"

namespace keel::bench {
namespace {

constexpr std::array kVersions{7, 6};

std::string size_text(std::int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }

class Doctor {
 public:
  Doctor(const config::Config& config, std::function<void(const Json&)> report)
      : config_(config), report_(std::move(report)), platform_(ops::accelerator().platform) {
    train::check_model(config);
    const std::int64_t given = config.settings().model.head_size;
    if (config.origin("model.head_size") != nullptr && ops::has_wkv_kernel(given)) head_sizes_ = {given};
  }

  void examine_build() const {
    std::string text = fmt::format("LibTorch {}, without CUDA", TORCH_VERSION);
    if (platform_.runtime > 0) {
      text = fmt::format("CUDA {}; Keel for {}; LibTorch {}{}", cuda_version_text(platform_.runtime),
                         platform_.keel.text(), TORCH_VERSION,
                         platform_.gpus.empty() ? "" : " for " + platform_.libtorch.text());
    }
    say("build", true, text, {{"libtorch", TORCH_VERSION}, {"cuda", platform_.runtime}});
    say("driver", true, platform_.driver_text(), {{"release", platform_.driver_release}, {"cuda", platform_.driver}});
    if (!platform_.gpus.empty()) return;
    const Error why = platform_.why_no_gpu();
    say("gpu", !platform_.has_driver() || gpus_are_hidden(), fmt::format("{} {}.", why.cause(), why.fix()));
  }

  void examine_cpu() const {
    say("cpu", true,
        fmt::format("{}, {}, WKV kernels {}", count_of(usable_cores(), "core"), size_text(usable_memory_bytes()),
                    ops::cpu_wkv_name()));
    for (const int version : kVersions) {
      for (const std::int64_t head_size : head_sizes_) {
        say_verdict({{.version = version, .method = "Highway"}, ops::try_cpu_kernel(version, head_size)}, head_size);
      }
    }
    examine_fused(c10::kCPU, {c10::kBFloat16, c10::kFloat});
  }

  void examine(const Gpu& gpu) const {
    const std::optional<Error> problem = platform_.why_unusable(gpu);
    say("gpu", !problem,
        problem ? fmt::format("{} {}.", problem->cause(), problem->fix())
                : fmt::format("{}, {} multiprocessors, runs Keel's code for sm_{}", gpu.text(), gpu.multiprocessors,
                              platform_.code_for(gpu)),
        {{"device", gpu.device.str()},
         {"name", gpu.name},
         {"architecture", gpu.architecture},
         {"memory_bytes", gpu.memory_bytes}});
    if (problem) return;
    const std::vector<c10::ScalarType> types = train::precisions_of(gpu.device);
    for (const int version : kVersions) {
      for (const c10::ScalarType type : types) {
        for (const std::int64_t head_size : head_sizes_) examine_kernels({gpu.device, version, type}, head_size);
      }
    }
    examine_fused(gpu.device, types);
    examine_attention(gpu.device, types.front());
  }

  void examine_memory(c10::Device device) const {
    try {
      open_device(device);
      const std::int64_t free = free_memory_bytes(device);
      say("memory", true, fmt::format("{} has {} free", device.str(), size_text(free)),
          {{"device", device.str()}, {"free_bytes", free}});
    } catch (const c10::Error& error) {
      say("memory", false, fmt::format("{} cannot be opened: {}", device.str(), first_line_of(error)),
          {{"device", device.str()}});
    }
  }

 private:
  [[nodiscard]] ops::CheckOptions afresh() const {
    return {.timeout_seconds = config_.settings().launch.kernel_timeout, .trust_cache = false};
  }

  void examine_fused(c10::Device device, const std::vector<c10::ScalarType>& types) const {
    using enum ops::FusedKernels::Part;
    const auto examine_one = [&](const ops::FusedKernels& kernels) {
      const ops::CheckResult verdict =
          device.is_cpu() ? ops::try_fused_kernels(kernels) : ops::check_kernel(kernels, afresh());
      say_verdict("fused", fmt::format("{}: {}", device.str(), kernels.text()), verdict,
                  {{"device", device.str()},
                   {"part", kernels.part == kUpdate ? "update" : "operators"},
                   {"precision", precision_name(kernels.type)}});
    };
    for (const c10::ScalarType type : types) examine_one({kOperators, device, type});
    examine_one({kUpdate, device});
  }

  /// At the model's shape, or else at that of the usual ViTs.
  void examine_attention(c10::Device device, c10::ScalarType type) const {
    const ops::AttentionShape shape =
        train::attention_shape(config_.settings().model).value_or(ops::AttentionShape{.head_size = 64, .tokens = 197});
    ops::forget_attention_results(device);
    for (const ops::GpuAttention& kernel : ops::gpu_attention_kernels(device, type)) {
      const ops::CheckResult verdict = ops::check_kernel(kernel, shape, afresh());
      const std::string tried =
          fmt::format("{}, heads of {}, {} tokens: {}", device.str(), shape.head_size, shape.tokens, kernel.text());
      const Json more{
          {"device", device.str()}, {"precision", precision_name(type)},     {"head_size", shape.head_size},
          {"tokens", shape.tokens}, {"method", ops::name_of(kernel.method)}, {"offered", verdict.is_offered}};
      if (verdict.is_offered) {
        say_verdict("attention", tried, verdict, more);
      } else {
        say("attention", true, tried + " is not offered by LibTorch", more);
      }
    }
  }

  void examine_kernels(const ops::GpuWkv& use, std::int64_t head_size) const {
    std::vector<ops::CheckedKernel> checked;
    for (const ops::GpuWkv& kernel : ops::gpu_wkv_kernels(use.device, use.version, use.type)) {
      say_verdict(checked.emplace_back(ops::check_kernel(kernel, head_size, afresh())), head_size);
    }
    if (use.type != train::precisions_of(use.device).front()) return;
    const ops::CheckedKernel* fastest = ops::fastest_passed(checked);
    const ops::GpuWkv& choice = fastest != nullptr ? fastest->kernel : use;
    say("choice", fastest != nullptr,
        fmt::format("{}: auto takes {}", label(use, head_size),
                    fastest != nullptr ? choice.method : "the CPU's kernels, since none passed"),
        facts(choice, head_size));
  }

  static std::string label(const ops::GpuWkv& use, std::int64_t head_size) {
    return fmt::format("{}, WKV{}, {}, heads of {}", use.device.str(), use.version, precision_name(use.type),
                       head_size);
  }

  static Json facts(const ops::GpuWkv& kernel, std::int64_t head_size) {
    return {{"device", kernel.device.str()},
            {"version", kernel.version},
            {"precision", precision_name(kernel.type)},
            {"head_size", head_size},
            {"method", kernel.method}};
  }

  void say_verdict(const ops::CheckedKernel& checked, std::int64_t head_size) const {
    const auto& [kernel, verdict] = checked;
    say_verdict("kernel", fmt::format("{}: {}", label(kernel, head_size), kernel.method), verdict,
                facts(kernel, head_size));
  }

  void say_verdict(std::string_view subject, std::string_view tried, const ops::CheckResult& verdict, Json more) const {
    std::string result =
        verdict.problem.empty() ? fmt::format("passed, with an error of {:.1e}", verdict.error) : verdict.problem;
    if (verdict.problem.empty()) more["error"] = verdict.error;
    if (verdict.nanoseconds > 0) {
      result += fmt::format(", in {:.3g} ns per token and head", verdict.nanoseconds);
      more["ns_per_token_head"] = verdict.nanoseconds;
    }
    say(subject, verdict.problem.empty(), fmt::format("{} {}", tried, result), more);
  }

  void say(std::string_view subject, bool ok, const std::string& text, const Json& more = Json::object()) const {
    Json row{{"subject", subject}, {"ok", ok}, {"text", text}};
    row.update(more);
    report_(row);
  }

  const config::Config& config_;
  std::function<void(const Json&)> report_;
  const Platform& platform_;
  std::vector<std::int64_t> head_sizes_{32, 64};
};

}  // namespace

void examine_machine(const config::Config& config, const std::function<void(const Json& row)>& report) {
  const Doctor doctor(config, report);
  doctor.examine_build();
  doctor.examine_cpu();
  for (const Gpu& gpu : dist::named_gpus(config, dist::platform_for(config))) doctor.examine(gpu);
}

void examine_memory(const config::Config& config, const std::function<void(const Json& row)>& report) {
  const Doctor doctor(config, report);
  const Platform& platform = dist::platform_for(config);
  for (const Gpu& gpu : dist::named_gpus(config, platform)) {
    if (!platform.why_unusable(gpu)) doctor.examine_memory(gpu.device);
  }
}

}  // namespace keel::bench
