#include "train/profiler.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "io/run_files.h"
#include "profile/scopes.h"

namespace keel::train {
namespace {

constexpr std::int64_t kWarmUpSteps = 2;

void warn_on_error(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    log::warn("--profile: {} {} The run goes on.", error.cause(), error.fix());
  }
}

fs::path trace_of(const io::RunFiles& files, const dist::Group& group) {
  return group.is_main_rank() ? files.folder() / "trace.json"
                              : files.rank_log(group.rank()).replace_extension("trace.json");
}

}  // namespace

std::int64_t steps_to_record(const memory::MemoryEstimate& estimate) {
  constexpr double kPerLayerAndPass = 4 * 0x1.0p20;  // LibTorch's events of VRWKV7, which has the most
  constexpr double kMostSteps = 3, kEnough = 0x1.0p30;
  const std::int64_t passes = estimate.plan.passes(estimate.work.share);
  const double step = kPerLayerAndPass * static_cast<double>(passes * estimate.work.stages.depth());
  const double spare = estimate.spare_on_host();
  if (step > spare) {
    const bool is_limit = estimate.budget.is_limit && estimate.work.compute.device.is_cpu();
    throw InputError(
        fmt::format("the profile of a step in {} needs about {}, and the plan leaves {}.",
                    count_of(passes, "micro-batch", "micro-batches"), format_bytes(step), format_bytes(spare)),
        fmt::format("{}{}.", is_limit ? "Leave out train.memory_limit" : "Free some of the host's memory",
                    passes > 1 ? ", or profile with a smaller train.batch_size" : ""));
  }
  return static_cast<std::int64_t>(std::clamp(std::min(spare, kEnough) / step, 1.0, kMostSteps));
}

Profiler::Profiler(const fs::path& folder, const dist::Group& group, Show show)
    : pending_(true),
      device_(group.device()),
      trace_(trace_of(io::RunFiles(folder), group)),
      show_(group.is_main_rank() ? std::move(show) : Show()) {}

void Profiler::fit_to(const memory::MemoryEstimate& estimate) {
  if (pending_) warn_on_error([&] { wanted_ = steps_to_record(estimate); });
  pending_ = wanted_ > 0;
}

bool Profiler::step(std::int64_t left, const std::function<bool()>& update) {
  if (pending_ && !recording_ && (warmed_ == kWarmUpSteps || left == 1)) start();
  if (!profile::within(profile::kStep, update)) return false;
  if (!pending_) recording_.reset();
  if (!recording_) {
    ++warmed_;
  } else if (++recorded_ == wanted_) {
    interrupt();
  }
  return true;
}

void Profiler::start() {
  warn_on_error([&] { recording_.emplace(device_); });
  pending_ = recording_.has_value();
}

void Profiler::interrupt() {
  if (!recording_) return;
  if (pending_ && recorded_ > 0) {
    pending_ = false;
    report(*recording_);
  }
  recording_.reset();
}

void Profiler::cancel() {
  if (pending_) log::warn("--profile: memory is short, so there is no profile; use a smaller train.micro_batch");
  pending_ = false;
}

void Profiler::finish() {
  interrupt();
  if (pending_) log::warn("--profile: the run has ended before an update was recorded, so there is no profile");
}

void Profiler::report(profile::Recording& recording) const {
  const profile::Summary summary = profile::summarise(recording.stop(), recorded_);
  for (const std::string& line : split(profile::to_text(summary), '\n')) {
    if (!line.empty()) log::write(log::Level::kDetail, line);
  }
  if (warmed_ == 0) log::warn("--profile: there was only one update to record, and a first update is slow");
  if (!device_.is_cpu() && summary.step.gpu_ms == 0) {
    log::warn("--profile: CUPTI has reported no kernel, so all times are the host's");
  }
  if (show_) warn_on_error([&] { show_(summary); });
  warn_on_error([&] {
    recording.save(trace_);
    log::info("trace: {}", trace_.string());
  });
}

}  // namespace keel::train
