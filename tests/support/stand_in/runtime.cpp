// What stands for the CUDA runtime: devices, streams and events, as LibTorch sees them.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <unistd.h>

#include <array>

#include "support/emulator/emulator.h"
#include "support/stand_in/memory.h"
#include "support/stand_in/streams.h"

namespace keel::stand_in {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

Device this_device() { return {kType, static_cast<DeviceIndex>(emulator::current_device())}; }
Device resolved(Device device) { return device.has_index() ? device : this_device(); }
void make_context(Device device) { counts.contexts |= 1 << device.index(); }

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
  [[nodiscard]] Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, resolved(device));
  }
  [[nodiscard]] Stream getStreamFromGlobalPool(Device device, bool /*urgent*/) const override {
    static std::atomic<int> taken;
    return Stream(Stream::UNSAFE, resolved(device), 1 + (taken++ % kPooledStreams));
  }
  [[nodiscard]] Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(), std::exchange(streams_.at(stream.device_index()), stream.id()));
  }
  void recordDataPtrOnStream(const c10::DataPtr& block, const Stream& stream) const override {
    if (stream.id() == 0) ++counts.recorded_blocks;
    record_stream(block, stream);
  }

  void record(void** event, const Stream& stream, DeviceIndex /*index*/, c10::EventFlag /*flag*/) const override {
    throw_if_faulted();
    static std::atomic<int> shortages = options().value("event_shortages", 0);  // outside the main thread
    TORCH_CHECK(gettid() == getpid() || shortages-- <= 0, "CUDA error: out of memory");
    if (*event == nullptr) *event = new Recorded;
    *static_cast<Recorded*>(*event) = record_event(stream);
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Recorded*>(event);
  }
  void block(void* event, const Stream& stream) const override {
    if (stream.id() == 0) ++counts.stream_waits;
    if (!drops("stream waits")) wait_on_stream(stream, recorded(event));
  }
  double elapsedTime(void* start, void* end, DeviceIndex /*index*/) const override {
    TORCH_CHECK(recorded(start).has_passed() && recorded(end).has_passed(), "CUDA error: device not ready");
    return static_cast<double>(recorded(end).microseconds - recorded(start).microseconds) / 1e3;
  }

  bool queryEvent(void* event) const override { return query(recorded(event)); }
  [[nodiscard]] bool queryStream(const Stream& stream) const override { return query(*record_event(stream)); }

  void synchronizeEvent(void* event) const override {
    ++counts.waits;
    wait_for(recorded(event));
  }
  void synchronizeStream(const Stream& stream) const override {
    ++counts.waits;
    wait_for(*record_event(stream));
  }
  void synchronizeDevice(DeviceIndex index) const override {
    ++counts.waits;
    wait_for_device(resolved({kType, index}).index());
  }

 private:
  using Recorded = std::shared_ptr<const Event>;

  static const Event& recorded(void* event) { return **static_cast<Recorded*>(event); }

  static bool query(const Event& event) {
    throw_if_faulted();
    reach_when_idle(event);
    return event.has_passed();
  }

  static inline thread_local std::array<c10::StreamId, kDevices> streams_{};
};

Runtime runtime;

struct Hooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(DeviceIndex index) const override { return (counts.contexts & 1 << index) != 0; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
} hooks;

const bool kHasRuntime = [] {
  setenv("CUDA_VISIBLE_DEVICES", "none", /*replace=*/1);  // or LibTorch would pin memory for a real GPU
  c10::register_privateuse1_backend("standin");
  c10::impl::registerDeviceGuard(kType, &runtime);
  c10::SetAllocator(kType, &device_allocator());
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
