#include "ops/kernel_check.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <algorithm>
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
#include "core/system/machine.h"
#include "core/text.h"
#include "ops/accelerator.h"

namespace keel::ops {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckResult, problem, error, nanoseconds, is_final, hung_for, is_offered)

namespace {

constexpr const char* kRequestVariable = "KEEL_KERNEL_CHECK";
constexpr std::string_view kStarted = "the check starts\n";

bool serves_checks = false;

/// What a child needs to find the case again, apart from the device.
Json case_as_json(const KernelCase& checked) {
  return Json::array({checked.entry->op.name, checked.kernel->name, checked.type, checked.head_size, checked.tokens});
}

KernelCase case_from_json(const nlohmann::json& facts, c10::Device device) {
  const Registration& entry = find_operator(facts.at(0).get<std::string>());
  const auto kernel = std::ranges::find(entry.op.gpu_kernels, facts.at(1).get<std::string>(), &Kernel::name);
  TORCH_CHECK(kernel != entry.op.gpu_kernels.end(), "the kernel is unknown");
  return {&entry, &*kernel, device, facts.at(2), facts.at(3), facts.at(4)};
}

std::optional<CheckResult> parse_result(std::string_view text) {
  try {
    return parse_json(text).get<CheckResult>();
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

/// The path within the user's cache.
fs::path results_folder(const Registration& entry, const Gpu& gpu) {
  if (entry.checked_per != CheckedPer::kLength) return "kernels";
  return fmt::format("kernels/{}-{:016x}", entry.op.name, hash_text(0, gpu.uuid));
}

/// A file per result, so that runs side by side need no lock. None if the user has no home.
std::optional<fs::path> result_file(const KernelCase& checked) {
  const Gpu& gpu = gpu_of(checked.device);
  const std::string key = fmt::format("{} {} {} {} {}", gpu.name, gpu.uuid, accelerator().platform.driver_text(),
                                      build_stamp(), to_line(case_as_json(checked)));
  const std::optional<fs::path> cache = user_cache_folder();
  if (!cache) return std::nullopt;
  return *cache / results_folder(*checked.entry, gpu) / fmt::format("{:016x}.json", hash_text(0, key));
}

std::optional<CheckResult> cached_result(const fs::path& file) {
  constexpr std::int64_t kMostBytes = 65536;
  try {
    return parse_result(read_file(file, kMostBytes));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

CheckResult check_in_child(const KernelCase& checked, double timeout_seconds) {
  constexpr double kSecondsToStart = 600;  // LibTorch may come over a slow network, and the driver may compile it
  const Json message = Json::array({checked.device.index(), case_as_json(checked)});
  ChildProcess child(ChildProcess::Role::kCheck, {fmt::format("{}={}", kRequestVariable, to_line(message))});
  child.wait(kSecondsToStart, kStarted);
  const bool started = child.output().find(kStarted) != std::string::npos;
  if (started) child.wait(timeout_seconds);

  std::string last_words;
  for (const std::string& line : split(child.output(), '\n')) {
    if (const auto result = parse_result(line)) return *result;
    if (!line.empty() && line + '\n' != kStarted) last_words = ", after " + excerpt(line);
  }
  const int signal = child.signal();
  const std::string end = (signal != 0 ? strsignal(signal) : "no answer") + last_words;
  const bool was_stopped = signal == SIGKILL || signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
  if (!started || was_stopped) return {.problem = fmt::format("could not be checked ({})", end), .is_final = false};
  if (child.has_ended()) return {.problem = fmt::format("crashed ({})", end)};
  return {.problem = fmt::format("hung for {:g} s (launch.kernel_timeout)", timeout_seconds),
          .hung_for = timeout_seconds};
}

}  // namespace

CheckResult check_kernel(const KernelCase& checked, double timeout_seconds, bool trust_cache) {
  const std::optional<fs::path> file = result_file(checked);
  if (file && trust_cache) {
    std::optional<CheckResult> cached = cached_result(*file);
    if (cached && (cached->hung_for == 0 || cached->hung_for >= timeout_seconds)) {
      if (!cached->passed()) cached->problem += ", as an earlier check found";
      return *cached;
    }
    log::info("checking {} before first use", checked.text());
  }
  CheckResult result = check_in_child(checked, timeout_seconds);
  if (!file || !result.is_final) return result;
  try {
    make_folder(file->parent_path());
    write_file(*file, to_line(nlohmann::json(result)));
  } catch (const Error& error) {
    log::info("the next run will check again: {}", error.cause());
  }
  return result;
}

void forget_results(const Registration& entry, c10::Device device) {
  std::error_code ignored;
  if (const auto cache = user_cache_folder()) fs::remove_all(*cache / results_folder(entry, gpu_of(device)), ignored);
}

const Kernel* fastest_passed(const std::vector<CheckedKernel>& checked) {
  constexpr double kClearlyLess = 0.8;  // other work on the card disturbs a timing, and the result is cached
  const CheckedKernel* fastest = nullptr;
  for (const CheckedKernel& each : checked) {
    if (!each.result.passed()) continue;
    if (fastest == nullptr || each.result.nanoseconds < kClearlyLess * fastest->result.nanoseconds) fastest = &each;
  }
  return fastest != nullptr ? fastest->kernel : nullptr;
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
  CheckResult result;
  bool started = false;
  try {
    const nlohmann::json message = parse_json(text);
    const Platform& platform = accelerator().platform;
    if (platform.gpus.empty()) throw platform.why_no_gpu();
    at::set_num_threads(1);
    const KernelCase checked = case_from_json(message.at(1), platform.gpus.at(message.at(0)).device);
    open_device(checked.device);
    result = checked.entry->check(checked, [&] {
      started = true;
      say(kStarted);
    });
  } catch (const std::exception& error) {
    result.is_final = started && !is_out_of_memory(error);
    result.problem = fmt::format("{} ({})", result.is_final ? "failed" : "could not be checked", first_line_of(error));
  }
  say(to_line(nlohmann::json(result)) + "\n");
  std::_Exit(0);  // the program's own `main` must not go on, and after a fault the driver may not shut down
}

}  // namespace keel::ops
