#include "support/emulator/devices.h"

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "support/emulator/emulator.h"

namespace keel::emulator {
namespace {

/// As cudaMalloc's. The same again is left free after each allocation, so that an overrun does not reach the next.
constexpr std::size_t kAlignment = 256;

struct Heap {
  std::mutex mutex;
  std::map<const void*, Allocation> allocations;
};

/// Never destroyed, since static tensors may be released after it would have been.
Heap& heap() {
  static Heap& heap = *new Heap;
  return heap;
}

thread_local int device_of_thread = 0;

}  // namespace

void* allocate(std::size_t bytes, int device) {
  auto* start = static_cast<std::byte*>(::operator new(bytes + kAlignment, std::align_val_t{kAlignment}));
  std::memset(start, 0xff, bytes);  // a NaN in every floating-point type
  const std::scoped_lock lock(heap().mutex);
  heap().allocations[start] = {.start = start, .bytes = bytes, .device = device};
  return start;
}

void release(void* memory) {
  const std::scoped_lock lock(heap().mutex);
  heap().allocations.erase(memory);
  ::operator delete(memory, std::align_val_t{kAlignment});
}

std::optional<Allocation> allocation_before(const void* address) {
  const std::scoped_lock lock(heap().mutex);
  const auto after = heap().allocations.upper_bound(address);
  if (after == heap().allocations.begin()) return std::nullopt;
  return std::prev(after)->second;
}

void set_device(int device) { device_of_thread = device; }
int current_device() { return device_of_thread; }

void* stream_of(int device) {
  static std::array<char, 64> streams;
  return &streams.at(device);
}

Usage& usage() {
  thread_local Usage usage;
  return usage;
}

}  // namespace keel::emulator
