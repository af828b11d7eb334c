#pragma once

#include <cstring>

#include "card/card.h"
#include "support/emulator/emulator.h"

namespace keel::test {

/// As many multiprocessors as an H100, and a clock by which each byte of traffic takes a nanosecond.
inline card::Card emulated_card() {
  const auto copy = [](void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    emulator::usage().traffic_bytes += 2 * static_cast<std::int64_t>(bytes);
  };
  const auto seconds = [](const std::function<void()>& work) {
    emulator::usage() = {};
    work();
    return 1e-9 * static_cast<double>(emulator::usage().traffic_bytes);
  };
  return {
      .kernels = kernels::emulated::scan_kernels(),
      .architecture = 90,
      .multiprocessors = 132,
      .stream = emulator::stream_of(0),
      .allocate = [](std::size_t bytes) { return std::shared_ptr<void>(emulator::allocate(bytes), emulator::release); },
      .copy = copy,
      .seconds = seconds};
}

}  // namespace keel::test
