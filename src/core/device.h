// Work on an accelerator, through the interfaces that LibTorch has for any kind of device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>

namespace keel {

/// Sets the current device of this thread. Call it before any other use of a GPU, which would make a context on the
/// first.
void open_device(c10::Device device);

c10::Stream current_stream(c10::Device device);

std::int64_t free_memory_bytes(c10::Device device);
/// Gives a GPU the memory that LibTorch holds for later tensors. cuBLAS and the driver cannot take it from there.
void release_cached_memory(c10::Device device);
/// The most that this process's tensors have held at once, on a GPU or the CPU. Does not wait for the device.
std::int64_t peak_memory_bytes(c10::Device device);

/// The least time that `work` takes on the current stream, by the device's own clock, in `repeats` calls after one to
/// warm up. They are queued without a pause, which hides the time of launching.
double seconds_on_device(c10::Device device, const std::function<void()>& work, int repeats);

/// The time at which the work queued so far is done: now on the CPU, and a timing event on a GPU.
class DeviceTimestamp {
 public:
  explicit DeviceTimestamp(c10::Device device);

  /// Requires that the device has passed both.
  [[nodiscard]] double seconds_until(const DeviceTimestamp& later) const;

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
  std::optional<c10::Event> event_;
};

/// A host tensor on the device, by way of pinned memory, so that nothing waits. `host` must not change afterwards.
at::Tensor send(const at::Tensor& host, c10::Device device);

/// Sends tensors on a stream of its own, beside the work that the device still has queued.
class CopyStream {
 public:
  explicit CopyStream(c10::Device device);

  /// The result is ready for later work on the current stream.
  [[nodiscard]] at::Tensor send(const at::Tensor& host) const;

 private:
  std::optional<c10::Stream> stream_;  // none on the CPU
};

/// Whether the host or a device has run out of memory.
bool is_out_of_memory(const std::exception& error);

/// What `error` says, on one line and without a stack trace.
std::string first_line_of(const std::exception& error);

}  // namespace keel
