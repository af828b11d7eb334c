#include "profile/recording.h"

#include <torch/csrc/autograd/profiler_kineto.h>

#include <fstream>
#include <unordered_map>

#include "core/device.h"
#include "core/files.h"
#include "core/json.h"
#include "core/log.h"
#include "keel/error.h"

namespace keel::profile {
namespace {

namespace kineto = torch::autograd::profiler;

/// The first of libkineto's ActivityType, whose header not every LibTorch ships.
enum Activity : std::uint8_t { kHostOperator, kHostScope, kGpuScope, kGpuCopy, kGpuFill, kGpuKernel };

constexpr const char* kNeedsKineto = "Use a LibTorch with Kineto, as conda-forge's and PyTorch's own builds are.";

void wait_for(c10::Device device) {
  if (!device.is_cpu()) current_stream(device).synchronize();
}

std::vector<Event> host_events(const std::vector<kineto::KinetoEvent>& recorded) {
  std::unordered_map<std::uint64_t, std::int64_t> gpu_ns;
  for (const kineto::KinetoEvent& event : recorded) {
    if (event.activityType() < kGpuCopy || event.activityType() > kGpuKernel) continue;
    gpu_ns[event.linkedCorrelationId()] += static_cast<std::int64_t>(event.durationNs());
  }
  std::vector<Event> events;
  for (const kineto::KinetoEvent& event : recorded) {
    if (event.activityType() > kHostScope || event.isAsync()) continue;
    const auto launched = gpu_ns.extract(event.correlationId());
    events.push_back({.name = event.name(),
                      .overload = event.overload_name(),
                      .start_ns = static_cast<std::int64_t>(event.startNs()),
                      .end_ns = static_cast<std::int64_t>(event.endNs()),
                      .thread = event.startThreadId(),
                      .gpu_ns = launched ? launched.mapped() : 0,
                      .sequence = event.sequenceNr(),
                      .forward_thread = event.fwdThreadId()});
  }
  return events;
}

}  // namespace

Recording::Recording(c10::Device device) : device_(device) {
  kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
  config.experimental_config.capture_overload_names = true;
  std::set activities{kineto::ActivityType::CPU};
  if (device.is_cuda()) activities.insert(kineto::ActivityType::CUDA);
  if (kineto::profilerEnabled()) throw Error("another profiler is recording this thread.", "Use one at a time.");
  wait_for(device);
  try {
    kineto::prepareProfiler(config, activities);
    kineto::enableProfiler(config, activities);
  } catch (const c10::Error& error) {
    throw Error(fmt::format("LibTorch's profiler does not start: {}", first_line_of(error)), kNeedsKineto);
  }
  running_ = true;
}

Recording::~Recording() {
  try {
    if (running_) kineto::disableProfiler();
  } catch (const std::exception& error) {  // the failure that cut the recording short is the one to report
    log::write(log::Level::kDetail, first_line_of(error));
  }
}

std::vector<Event> Recording::stop() {
  wait_for(device_);
  running_ = false;
  result_ = kineto::disableProfiler();
  return host_events(result_->events());
}

// Kineto reports no failure to write, so what it has written is read back.
void Recording::save(const fs::path& file) {
  check_trace_file(file);
  const std::string partial = file.string() + std::string(AtomicFile::kSuffix);
  try {
    result_->save(partial);
  } catch (const c10::Error& error) {
    throw Error(fmt::format("cannot write {}: {}", file.string(), first_line_of(error)), kNeedsKineto);
  }
  std::error_code failure;
  if (nlohmann::json::accept(std::ifstream(partial))) {
    fs::rename(partial, file, failure);
    if (!failure) return;
  }
  for (const std::string& left : {partial, partial + ".tmp"}) fs::remove(left, failure);  // the second is Kineto's own
  throw Error(fmt::format("cannot write the whole of {}.", file.string()), "Free some space on that disk.");
}

void check_trace_file(const fs::path& file) {
  std::error_code unknown;
  if (path_exists(file) && !fs::is_regular_file(file, unknown)) {
    throw Error(fmt::format("cannot write {}, which is not a plain file.", file.string()), "Move it out of the way.");
  }
  const AtomicFile never_committed(file);
}

}  // namespace keel::profile
