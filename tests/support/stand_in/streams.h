// The stand-in's streams. Work waits in them until the host waits for it, and then only what that wait needs is run.
// So whatever relies on an order that no event enforces meets another order.
#pragma once

#include <c10/core/Stream.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "support/stand_in/stand_in.h"

namespace keel::stand_in {

/// Of each device: the default stream, which is 0, those of the pool, and that of the collectives.
inline constexpr int kPooledStreams = 4;
inline constexpr int kCollectiveStream = kPooledStreams + 1;
inline constexpr int kStreams = kCollectiveStream + 1;

/// For each stream of each device, a number of its tasks.
using Position = std::array<std::int64_t, std::size_t{kDevices} * kStreams>;

struct Event {
  [[nodiscard]] bool has_passed() const { return microseconds >= 0; }

  /// All that comes before it.
  Position position{};
  /// When its stream got there.
  std::atomic<std::int64_t> microseconds = -1;
};

/// Runs as late as it can, on any thread. It must hold addresses, not a device's tensors, or it would hide an early
/// free. If it throws, so does the next wait. A stream that is full first runs some of its work, as a card's does.
void enqueue(c10::Stream stream, std::function<void()> work);

/// Runs as early as it can: at once when the stream's earlier work is done. It must not call this header's functions.
void when_reached(c10::Stream stream, std::function<void()> note);

/// Until all the work that any stream now has is done.
void keep_for_queued_work(const std::shared_ptr<void>& memory);

std::shared_ptr<const Event> record_event(c10::Stream stream);

/// Holds the stream's later work back, and not the host.
void wait_on_stream(c10::Stream stream, const Event& event);

// The host's waits. They are not counted here.
void wait_for(const Event& event);
void wait_for_device(c10::DeviceIndex device);

/// For an event that somebody expects without waiting for it: a thread runs the work once the host queues no more.
void reach_when_idle(const Event& event);

}  // namespace keel::stand_in
