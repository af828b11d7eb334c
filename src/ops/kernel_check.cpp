#include "ops/kernel_check.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/device.h"
#include "core/files.h"
#include "core/json.h"
#include "core/log.h"
#include "core/random.h"
#include "core/system/child.h"
#include "core/system/user_cache.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::ops {
namespace {

constexpr const char* kRequestVariable = "KEEL_KERNEL_CHECK";
constexpr std::string_view kStarted = "the trial starts\n";

bool serves_checks = false;

/// What a child is to try.
struct Request {
  c10::Device device;
  /// As a message names it.
  std::string text;
  /// For `try_request`.
  Json facts;
};

CheckResult try_request(const nlohmann::json& facts, c10::Device device, const std::function<void()>& on_start) {
  if (facts.contains("attention")) {
    return try_attention({device, facts.at("type"), facts.at("attention")}, {facts.at("head_size"), facts.at("tokens")},
                         on_start);
  }
  if (facts.contains("part")) return try_fused_kernels({facts.at("part"), device, facts.at("type")}, on_start);
  return try_gpu_kernel({device, facts.at("version"), facts.at("type"), facts.at("method")}, facts.at("head_size"),
                        on_start);
}

std::string to_text(const CheckResult& verdict) {
  return to_line({{"problem", verdict.problem},
                  {"error", std::min(verdict.error, 1e30)},  // JSON has no infinity
                  {"nanoseconds", verdict.nanoseconds},
                  {"is_final", verdict.is_final},
                  {"hung_for", verdict.hung_for},
                  {"is_offered", verdict.is_offered}});
}

std::optional<CheckResult> read_verdict(std::string_view text) {
  const nlohmann::json row = parse_json(text);
  try {
    return CheckResult{row.at("problem"),  row.at("error"),    row.at("nanoseconds"),
                       row.at("is_final"), row.at("hung_for"), row.at("is_offered")};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

/// Any rebuild of the program or the library changes this.
std::string build_stamp() {
  Dl_info library{};
  const bool found = dladdr(kRequestVariable, &library) != 0;
  std::string stamp = TORCH_VERSION;
  std::error_code ignored;
  for (const char* file : {"/proc/self/exe", found ? library.dli_fname : ""}) {
    stamp += fmt::format(" {} {}", fs::file_size(file, ignored),
                         fs::last_write_time(file, ignored).time_since_epoch().count());
  }
  return stamp;
}

/// Within the cache.
fs::path attention_folder(const Gpu& gpu) { return fmt::format("kernels/attention-{:016x}", hash_text(0, gpu.uuid)); }

/// A file per verdict, so that runs side by side need no lock. None if the user has no home.
std::optional<fs::path> verdict_file(const Request& request) {
  const Gpu& gpu = gpu_of(request.device);
  const std::string key = fmt::format("{} {} {} {} {}", gpu.name, gpu.uuid, accelerator().platform.driver_text(),
                                      build_stamp(), to_line(request.facts));
  const std::optional<fs::path> cache = user_cache_folder();
  if (!cache) return std::nullopt;
  const fs::path folder = request.facts.contains("attention") ? attention_folder(gpu) : "kernels";
  return *cache / folder / fmt::format("{:016x}.json", hash_text(0, key));
}

std::optional<CheckResult> cached_verdict(const fs::path& file) {
  constexpr std::int64_t kMostBytes = 65536;
  try {
    return read_verdict(read_file(file, kMostBytes));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void cache_verdict(const fs::path& file, const CheckResult& verdict) {
  try {
    make_folder(file.parent_path());
    write_file(file, to_text(verdict));
  } catch (const Error& error) {
    log::info("the next run will check again: {}", error.cause());
  }
}

CheckResult try_in_child(const Request& request, const CheckOptions& options) {
  constexpr double kSecondsToStart = 600;  // LibTorch may come over a slow network, and the driver may compile it
  const Json message = Json::array({request.device.index(), request.facts});
  Child child(Child::Role::kTrial, {fmt::format("{}={}", kRequestVariable, to_line(message))});
  child.wait(kSecondsToStart, kStarted);
  const bool started = child.output().find(kStarted) != std::string::npos;
  if (started) child.wait(options.timeout_seconds);

  std::string last_words;
  for (const std::string& line : split(child.output(), '\n')) {
    if (const auto verdict = read_verdict(line)) return *verdict;
    if (!line.empty() && line + '\n' != kStarted) last_words = ", after " + excerpt(line);
  }
  const int signal = child.signal();
  const std::string end = (signal != 0 ? strsignal(signal) : "no answer") + last_words;
  const bool was_stopped = signal == SIGKILL || signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
  if (!started || was_stopped) return {.problem = fmt::format("could not be checked ({})", end), .is_final = false};
  if (child.has_ended()) return {.problem = fmt::format("crashed ({})", end)};
  return {.problem = fmt::format("hung for {:g} s (launch.kernel_timeout)", options.timeout_seconds),
          .hung_for = options.timeout_seconds};
}

CheckResult verdict_on(const Request& request, const CheckOptions& options) {
  const std::optional<fs::path> file = verdict_file(request);
  if (file && options.trust_cache) {
    std::optional<CheckResult> cached = cached_verdict(*file);
    if (cached && (cached->hung_for == 0 || cached->hung_for >= options.timeout_seconds)) {
      if (!cached->problem.empty()) cached->problem += ", as an earlier check found";
      return *cached;
    }
    log::info("checking {} before first use", request.text);
  }
  const CheckResult verdict = try_in_child(request, options);
  if (file && verdict.is_final) cache_verdict(*file, verdict);
  return verdict;
}

}  // namespace

CheckedKernel check_kernel(const GpuWkv& kernel, std::int64_t head_size, const CheckOptions& options) {
  const Json facts{
      {"version", kernel.version}, {"type", kernel.type}, {"method", kernel.method}, {"head_size", head_size}};
  return {kernel, verdict_on({kernel.device, kernel.text(), facts}, options)};
}

CheckResult check_kernel(const FusedKernels& kernels, const CheckOptions& options) {
  const Json facts{{"part", kernels.part}, {"type", kernels.type}};
  return verdict_on({kernels.device, kernels.text(), facts}, options);
}

CheckResult check_kernel(const GpuAttention& kernel, AttentionShape shape, const CheckOptions& options) {
  const Json facts{
      {"attention", kernel.method}, {"type", kernel.type}, {"head_size", shape.head_size}, {"tokens", shape.tokens}};
  return verdict_on({kernel.device, kernel.text(), facts}, options);
}

void forget_attention_results(c10::Device device) {
  std::error_code ignored;
  if (const auto cache = user_cache_folder()) fs::remove_all(*cache / attention_folder(gpu_of(device)), ignored);
}

const CheckedKernel* fastest_passed(const std::vector<CheckedKernel>& checked) {
  constexpr double kClearlyLess = 0.8;  // other work on the card disturbs a timing, and the verdict is kept
  const CheckedKernel* fastest = nullptr;
  for (const CheckedKernel& each : checked) {
    if (!each.verdict.problem.empty()) continue;
    if (fastest == nullptr || each.verdict.nanoseconds < kClearlyLess * fastest->verdict.nanoseconds) {
      fastest = &each;
    }
  }
  return fastest;
}

bool can_check_kernels() { return serves_checks; }

void serve_kernel_check() {
  serves_checks = true;
  const char* text = std::getenv(kRequestVariable);
  if (text == nullptr) return;
  const auto say = [](std::string_view line) {
    fmt::print("\n{}", line);  // the driver may have left a line open
    std::fflush(stdout);
  };
  CheckResult verdict;
  bool started = false;
  try {
    const nlohmann::json message = parse_json(text);
    const Platform& platform = accelerator().platform;
    if (platform.gpus.empty()) throw platform.why_no_gpu();
    at::set_num_threads(1);
    verdict = try_request(message.at(1), platform.gpus.at(message.at(0)).device, [&] {
      started = true;
      say(kStarted);
    });
  } catch (const std::exception& error) {
    verdict.is_final = started && !is_out_of_memory(error);
    verdict.problem =
        fmt::format("{} ({})", verdict.is_final ? "failed" : "could not be checked", first_line_of(error));
  }
  say(to_text(verdict) + "\n");
  std::_Exit(0);  // the program's own `main` must not go on, and after a fault the driver may not shut down
}

}  // namespace keel::ops
