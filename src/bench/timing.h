// How the benchmarks time their work.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "core/json.h"

namespace keel::bench {

struct Timing {
  double cpu_seconds = 0;
  double wall_seconds = 0;
};

/// The best time of each piece of work, after one call to warm up. They take turns for `rounds` rounds, so that a
/// change in the machine's load falls on all alike and their ratios hold.
std::vector<Timing> best_times(const std::vector<std::function<void()>>& works, int rounds);

/// The yardstick of kernels that are limited by memory: a copy on the device that is far larger than its caches.
class LargeCopy {
 public:
  explicit LargeCopy(c10::Device device);

  /// Bytes read and written per second.
  [[nodiscard]] double bandwidth(int rounds) const;

  /// The least time of `work` by the device's clock, in `rounds` calls after one to warm up. A copy goes before each.
  /// It evicts the operands from the cache, and keeps a GPU busy while the host launches the work.
  [[nodiscard]] double seconds_of(const std::function<void()>& work, int rounds) const;

 private:
  at::Tensor from_, to_;
};

Json copy_row(c10::Device device, double bandwidth);

}  // namespace keel::bench
