// LibTorch's profiler, Kineto.
#pragma once

#include <c10/core/Device.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "profile/summary.h"

namespace torch::autograd::profiler {
struct ProfilerResult;
}  // namespace torch::autograd::profiler

namespace keel::profile {

/// Records this thread and its backward passes, and on a GPU their kernels, until `stop` or its own end.
class Recording {
 public:
  /// Throws Error if the profiler does not start.
  explicit Recording(c10::Device device);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Waits for the device. Call it once.
  [[nodiscard]] std::vector<Event> stop();

  /// Writes a Chrome trace, whole or not at all. Call it once, after `stop`. Throws Error.
  void save(const std::filesystem::path& file);

 private:
  c10::Device device_;
  bool running_ = false;
  std::unique_ptr<torch::autograd::profiler::ProfilerResult> result_;
};

/// Throws Error if `save` could not write there. Leaves nothing behind.
void check_trace_file(const std::filesystem::path& file);

}  // namespace keel::profile
