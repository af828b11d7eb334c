// Follows a GPU's progress. A host runs ahead of its GPU, so its own phase does not tell where the GPU hangs.
#pragma once

#include <c10/core/Device.h>

#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "dist/watchdog/heartbeat.h"

namespace keel::dist {

/// While it lives, the heartbeat's `gpu_beats` and `gpu_stage` follow the device. It never waits for the device.
class GpuWatch {
 public:
  /// The device must be open. With a `timeout`, which is for a process that no other watches, a GPU that finishes no
  /// work for that many seconds ends the process with a message.
  GpuWatch(c10::Device device, std::shared_ptr<Activity> activity, std::optional<double> timeout);
  ~GpuWatch();
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;

 private:
  std::shared_ptr<Activity> activity_;
  std::stop_source following_;
  std::future<void> followed_;
  std::jthread timer_;
};

}  // namespace keel::dist
