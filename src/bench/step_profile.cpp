#include "bench/step_profile.h"

#include <cmath>

#include "core/log.h"
#include "core/system/machine.h"
#include "profile/recording.h"
#include "profile/scopes.h"
#include "train/profiler.h"

namespace keel::bench {

void refuse_unwritable(const fs::path& trace) {
  constexpr const char* kOtherTrace = "Name another file with --trace.";
  if (trace.empty()) throw InputError("--trace is empty.", kOtherTrace);
  try {
    profile::check_trace_file(trace);
  } catch (const Error& error) {
    throw InputError(error.cause(), kOtherTrace);
  }
}

StepFigures with_profile(Json row, const train::MemoryEstimate& memory, const std::function<void()>& step,
                         const std::optional<fs::path>& trace) {
  const c10::Device device = memory.work.compute.device;
  const std::int64_t resident = peak_resident_bytes();  // before the profiler adds to it
  if (resident > 0 && device.is_cpu()) row["peak_resident_bytes"] = resident;
  std::optional<profile::Recording> recording;
  std::int64_t steps = 0;
  try {
    steps = train::steps_to_record(memory);
    recording.emplace(device);
  } catch (const Error& error) {
    if (trace) throw;
    log::warn("{} So operators are not counted. {}", error.cause(), error.fix());
    return {.row = std::move(row)};
  }
  if (!trace) steps = 1;
  for (std::int64_t i = 0; i < steps; ++i) profile::within(profile::kStep, step);
  profile::Summary summary = profile::summarise(recording->stop(), steps);
  if (trace) {
    recording->save(*trace);
    log::info("trace: {}", trace->string());
  }

  row["operator_calls"] = std::llround(summary.step.calls);
  if (device.is_cpu() || summary.step.gpu_ms > 0) {
    // The profiler slows a GPU's launches, but not its kernels. On the CPU, other load slows all of a step alike.
    const double step_ms = device.is_cpu() ? summary.step.host_ms : row.at("step_ms").get<double>();
    const double products_ms = summary.ms(summary.kinds[profile::kProducts]);
    row["matmul_ms"] = products_ms;
    row["matmul_share"] = products_ms / step_ms;
  } else {
    log::warn("CUPTI has reported no kernel, so the matrix products are not timed");
  }
  return {.row = std::move(row), .profile = std::move(summary)};
}

}  // namespace keel::bench
