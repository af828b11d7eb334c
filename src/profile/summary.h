// Where the time of a step goes. docs/performance.md has the method.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "profile/event.h"
#include "profile/operators.h"

namespace keel::profile {

/// kRecomputation is a part of kBackwardPass. The others add up to the step.
enum class Part : std::uint8_t {
  kDataWait,
  kForwardPass,
  kRankWait,
  kBackwardPass,
  kRecomputation,
  kAllReduce,
  kUpdating,
  kRest,
};

/// The mean over the steps.
struct Cost {
  double host_ms = 0;
  double gpu_ms = 0;
  /// Of operators that compute, and that no other such has called.
  double calls = 0;
};

struct Summary {
  /// By the GPU's clock if it has been heard from, and else by the host's.
  [[nodiscard]] double ms(const Cost& cost) const { return step.gpu_ms > 0 ? cost.gpu_ms : cost.host_ms; }

  std::int64_t steps = 0;
  Cost step;
  /// Those that occurred.
  std::map<Part, Cost> parts;
  std::map<Kind, Cost> kinds;
  /// Each with what it has called, so no time stands twice.
  std::map<std::string, Cost> operators;
};

/// Of the first `steps` scopes named kStep, or of all if there are fewer. Whatever lies outside them is left out.
Summary summarise(std::vector<Event> events, std::int64_t steps);

}  // namespace keel::profile
