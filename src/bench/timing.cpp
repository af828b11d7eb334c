#include "bench/timing.h"

#include <algorithm>
#include <limits>

#include "core/progress.h"
#include "core/system/machine.h"

namespace keel::bench {

std::vector<Timing> best_times(const std::vector<std::function<void()>>& works, int rounds) {
  constexpr double kSecondsPerTurn = 0.05;  // short work is repeated within its turn
  constexpr double kNone = std::numeric_limits<double>::infinity();
  for (const auto& work : works) work();
  std::vector<Timing> best(works.size(), {.cpu_seconds = kNone, .wall_seconds = kNone});
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      for (const Stopwatch turn; turn.seconds() < kSecondsPerTurn;) {
        const double cpu_start = cpu_seconds();
        const Stopwatch wall;
        works[i]();
        best[i] = {.cpu_seconds = std::min(best[i].cpu_seconds, cpu_seconds() - cpu_start),
                   .wall_seconds = std::min(best[i].wall_seconds, wall.seconds())};
      }
    }
  }
  return best;
}

}  // namespace keel::bench
