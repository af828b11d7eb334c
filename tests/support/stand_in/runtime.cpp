// What stands for the CUDA runtime: devices, streams, events and memory. Work is done when its call returns.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <mutex>
#include <set>

#include "support/emulator/emulator.h"
#include "support/stand_in/stand_in.h"

namespace keel::stand_in {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

Device this_device() { return {kType, static_cast<DeviceIndex>(emulator::current_device())}; }
Device resolved(Device device) { return device.has_index() ? device : this_device(); }
void make_context(Device device) { counts.contexts |= 1 << device.index(); }

/// An event is the time at which it was recorded.
class Runtime final : public c10::impl::DeviceGuardImplInterface {
 public:
  [[nodiscard]] c10::DeviceType type() const override { return kType; }
  [[nodiscard]] DeviceIndex deviceCount() const noexcept override { return kDevices; }
  [[nodiscard]] Device getDevice() const override { return this_device(); }
  void uncheckedSetDevice(Device device) const noexcept override { emulator::set_device(resolved(device).index()); }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < kDevices, "invalid device ordinal");
    uncheckedSetDevice(device);
    make_context(this_device());
  }
  [[nodiscard]] Device exchangeDevice(Device device) const override {
    const Device old = this_device();
    setDevice(device);
    return old;
  }

  [[nodiscard]] Stream getStream(Device device) const override {
    return Stream(Stream::UNSAFE, resolved(device), streams_.at(resolved(device).index()));
  }
  [[nodiscard]] Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  [[nodiscard]] Stream getStreamFromGlobalPool(Device device, bool /*urgent*/) const override {
    return Stream(Stream::UNSAFE, device, 1);
  }
  [[nodiscard]] Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(), std::exchange(streams_.at(stream.device_index()), stream.id()));
  }
  void recordDataPtrOnStream(const c10::DataPtr& /*block*/, const Stream& stream) const override {
    if (stream.id() == 0) ++counts.recorded_blocks;
  }

  void record(void** event, const Stream& /*stream*/, DeviceIndex /*index*/, c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new std::int64_t;
    time_of(*event) = counts.microseconds;
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override { delete &time_of(event); }
  void block(void* /*event*/, const Stream& stream) const override {
    if (stream.id() == 0) ++counts.stream_waits;
  }
  bool queryEvent(void* /*event*/) const override { return true; }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    return static_cast<double>(time_of(end) - time_of(start)) / 1e3;
  }

  void synchronizeEvent(void* /*event*/) const override { ++counts.waits; }
  void synchronizeStream(const Stream& /*stream*/) const override { ++counts.waits; }
  void synchronizeDevice(DeviceIndex /*index*/) const override { ++counts.waits; }

 private:
  static std::int64_t& time_of(void* event) { return *static_cast<std::int64_t*>(event); }

  static inline thread_local std::array<c10::StreamId, kDevices> streams_{};
};

struct Block {
  void* data;
  std::size_t bytes;
  DeviceIndex index;
};

class DeviceMemory final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const Device device = this_device();
    make_context(device);
    const auto [free, total] = getMemoryInfo(device.index());
    const double allowed = allowed_share * options().value("share_left_by_others", 1.0) * static_cast<double>(total);
    TORCH_CHECK_WITH(OutOfMemoryError, static_cast<double>(total - free + bytes) <= allowed, "CUDA out of memory.");
    const std::scoped_lock lock(mutex_);
    used_.at(device.index()).increase(bytes);
    auto* block = new Block{emulator::allocate(bytes, device.index()), bytes, device.index()};
    return {block->data, block, release, device};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  std::pair<std::size_t, std::size_t> getMemoryInfo(DeviceIndex index) override {
    return {memory_bytes() - getDeviceStats(index).allocated_bytes[0].current, memory_bytes()};
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    const std::scoped_lock lock(mutex_);
    return {.allocated_bytes = {used_.at(index)}};
  }

  // There is no cache.
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*block*/, Stream /*stream*/) override {}
  void resetAccumulatedStats(DeviceIndex index) override { used_.at(index).reset_accumulated(); }
  void resetPeakStats(DeviceIndex index) override { used_.at(index).reset_peak(); }

 private:
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const std::scoped_lock lock(mutex_);
    used_.at(block->index).decrease(block->bytes);
    emulator::release(block->data);
  }

  static inline std::mutex mutex_;
  static inline std::array<c10::CachingAllocator::Stat, kDevices> used_;
};

class PinnedMemory final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    make_context(this_device());
    const std::scoped_lock lock(mutex_);
    void* data = ::operator new(bytes);
    blocks_.insert(data);
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  static bool holds(const void* data) {
    const std::scoped_lock lock(mutex_);
    return blocks_.contains(data);
  }

 private:
  static void release(void* data) {
    throw_if_faulted();  // LibTorch records an event here
    const std::scoped_lock lock(mutex_);
    blocks_.erase(data);
    ::operator delete(data);
  }

  static inline std::mutex mutex_;
  static inline std::set<const void*> blocks_;
};

Runtime runtime;
DeviceMemory device_memory;
PinnedMemory pinned_memory;

struct Hooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(DeviceIndex index) const override { return (counts.contexts & 1 << index) != 0; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override { return PinnedMemory::holds(data); }
} hooks;

const bool kHasRuntime = [] {
  setenv("CUDA_VISIBLE_DEVICES", "none", /*replace=*/1);  // or LibTorch would pin memory for a real GPU
  c10::register_privateuse1_backend("standin");
  c10::impl::registerDeviceGuard(kType, &runtime);
  c10::SetAllocator(kType, &device_memory);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  return true;
}();

}  // namespace

void throw_if_faulted() {
  constexpr int kIllegalAddress = 700;
  if (!has_faulted) return;
  throw c10::AcceleratorError({}, kIllegalAddress, "CUDA error: an illegal memory access was encountered\nAdvice");
}

}  // namespace keel::stand_in
