#include "core/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <vector>

#include "core/system/host_memory.h"

namespace keel {
namespace {

const c10::impl::DeviceGuardImplInterface& runtime_of(c10::Device device) {
  return *c10::impl::getDeviceGuardImpl(device.type());
}

}  // namespace

void open_device(c10::Device device) {
  at::globalContext().lazyInitDevice(device.type());
  runtime_of(device).setDevice(device);
}

c10::Stream current_stream(c10::Device device) { return runtime_of(device).getStream(device); }

std::int64_t free_memory_bytes(c10::Device device) {
  return static_cast<std::int64_t>(at::accelerator::getMemoryInfo(device.index()).first);
}

void release_cached_memory(c10::Device device) {
  if (!device.is_cpu()) at::accelerator::emptyCache();
}

std::int64_t peak_memory_bytes(c10::Device device) {
  if (device.is_cpu()) return host_memory().peak_bytes;
  constexpr auto kAllPools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return at::accelerator::getDeviceStats(device.index()).allocated_bytes[kAllPools].peak;
}

double seconds_on_device(c10::Device device, const std::function<void()>& work, int repeats) {
  std::vector<c10::Event> ends;
  for (int i = 0; i <= repeats; ++i) {
    work();
    ends.emplace_back(device.type(), c10::EventFlag::BACKEND_DEFAULT).record(current_stream(device));  // with a time
  }
  ends.back().synchronize();
  double milliseconds = std::numeric_limits<double>::infinity();
  for (int i = 0; i < repeats; ++i) milliseconds = std::min(milliseconds, ends[i].elapsedTime(ends[i + 1]));
  return milliseconds / 1e3;
}

DeviceTimestamp::DeviceTimestamp(c10::Device device) {
  if (!device.is_cpu()) event_.emplace(device.type(), c10::EventFlag::BACKEND_DEFAULT).record(current_stream(device));
}

double DeviceTimestamp::seconds_until(const DeviceTimestamp& later) const {
  if (event_ && later.event_) return event_->elapsedTime(*later.event_) / 1e3;
  return std::chrono::duration<double>(later.time_ - time_).count();
}

// LibTorch does not reuse a pinned block until the copies from it are done.
at::Tensor send(const at::Tensor& host, c10::Device device) {
  return device.is_cpu() ? host : host.pin_memory().to(device, host.scalar_type(), /*non_blocking=*/true);
}

CopyStream::CopyStream(c10::Device device) {
  if (!device.is_cpu()) stream_ = runtime_of(device).getStreamFromGlobalPool(device);
}

at::Tensor CopyStream::send(const at::Tensor& host) const {
  if (!stream_) return host;
  const c10::Device device = stream_->device();
  const c10::Stream reader = current_stream(device);
  const c10::StreamGuard guard(*stream_);
  at::Tensor sent = keel::send(host, device);
  c10::Event arrived(device.type());
  arrived.record(*stream_);
  arrived.block(reader);
  // The block belongs to this stream, which would otherwise refill it while the reader's work is still queued.
  runtime_of(device).recordDataPtrOnStream(sent.storage().data_ptr(), reader);
  return sent;
}

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return true;
  const std::string what = first_line_of(error);  // of LibTorch's CPU allocator, the driver, and cuBLAS or cuDNN
  return std::ranges::any_of(std::array{"allocate memory", "out of memory", "_ALLOC_FAILED"},
                             [&](const char* words) { return what.find(words) != std::string::npos; });
}

std::string first_line_of(const std::exception& error) {
  const auto* from_libtorch = dynamic_cast<const c10::Error*>(&error);
  const std::string_view what = from_libtorch != nullptr ? from_libtorch->what_without_backtrace() : error.what();
  return std::string(what.substr(0, what.find('\n')));
}

}  // namespace keel
