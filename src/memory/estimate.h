// A run's memory plan with all that it rests on, as `keel plan` and the start of a run state it.
#pragma once

#include <string>

#include "core/json.h"
#include "memory/plan.h"

namespace keel::train {

struct MemoryEstimate {
  Workload work;
  MemoryBudget budget;
  MemoryPlan plan;

  /// What the room has beyond the peak.
  [[nodiscard]] double spare_on_host() const;

  /// One line, for the log.
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] std::string table() const;
  [[nodiscard]] Json to_json() const;
};

}  // namespace keel::train
