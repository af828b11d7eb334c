#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "kernels/gpu.h"

namespace keel::card {

/// A GPU, or the emulator.
struct Card {
  std::span<const kernels::ScanKernel> kernels;
  /// As in sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  void* stream = nullptr;
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;
  /// Queued, between any two places.
  std::function<void(void* to, const void* from, std::size_t bytes)> copy;
  /// Waits for what `work` queues, and returns how long the card took for it.
  std::function<double(const std::function<void()>& work)> seconds;
};

}  // namespace keel::card
