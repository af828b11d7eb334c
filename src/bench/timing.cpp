// How the benchmarks time their work.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "bench/bench.h"
#include "core/device.h"
#include "core/progress.h"
#include "ops/accelerator.h"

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

LargeCopy::LargeCopy(c10::Device device) {
  constexpr std::int64_t kOnCpu = std::int64_t{128} << 20U, kOnGpu = std::int64_t{1024} << 20U;
  const std::int64_t bytes = device.is_cpu() ? kOnCpu : std::min(kOnGpu, free_memory_bytes(device) / 8);
  from_ = at::empty({bytes / 4}, at::device(device).dtype(at::kFloat)).fill_(1);
  to_ = from_.clone();
}

double LargeCopy::bandwidth(int rounds) const {
  return 2 * static_cast<double>(from_.nbytes()) / seconds_of([&] { to_.copy_(from_); }, rounds);
}

double LargeCopy::seconds_of(const std::function<void()>& work, int rounds) const {
  const c10::Device device = from_.device();
  work();
  std::vector<std::pair<DeviceTimestamp, DeviceTimestamp>> spans;
  for (int round = 0; round < rounds; ++round) {
    to_.copy_(from_);
    DeviceTimestamp start(device);
    work();
    spans.emplace_back(std::move(start), DeviceTimestamp(device));
  }
  if (!device.is_cpu()) current_stream(device).synchronize();
  double seconds = std::numeric_limits<double>::infinity();
  for (const auto& [start, end] : spans) seconds = std::min(seconds, start.seconds_until(end));
  return seconds;
}

Json copy_row(c10::Device device, double bandwidth) {
  return {{"case", "copy"},
          {"device", device.is_cpu() ? device.str() : ops::gpu_of(device).text()},
          {"gb_per_s", bandwidth / 1e9}};
}

}  // namespace keel::bench
