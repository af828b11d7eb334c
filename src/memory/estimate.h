// A run's memory plan with its workload and budget, as `keel plan` and the start-up log print it.
#pragma once

#include <string>

#include "core/json.h"
#include "memory/plan.h"

namespace keel::memory {

struct MemoryEstimate {
  Workload work;
  MemoryBudget budget;
  MemoryPlan plan;

  /// The host's memory that is left at the peak.
  [[nodiscard]] double spare_on_host() const;

  /// One line, for the log.
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] std::string table() const;
  [[nodiscard]] Json to_json() const;
};

}  // namespace keel::memory
