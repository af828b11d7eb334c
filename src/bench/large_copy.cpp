#include "bench/large_copy.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "core/device.h"
#include "ops/accelerator.h"

namespace keel::bench {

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
  std::vector<std::pair<Moment, Moment>> spans;
  for (int round = 0; round < rounds; ++round) {
    to_.copy_(from_);
    Moment start(device);
    work();
    spans.emplace_back(std::move(start), Moment(device));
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
