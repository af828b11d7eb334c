#pragma once

#include <functional>
#include <vector>

namespace keel::bench {

struct Timing {
  double cpu_seconds = 0;
  double wall_seconds = 0;
};

/// The best time of each piece of work, after one call to warm up. They take turns for `rounds` rounds, so that a
/// change in the machine's load falls on all alike and their ratios hold.
std::vector<Timing> best_times(const std::vector<std::function<void()>>& works, int rounds);

}  // namespace keel::bench
