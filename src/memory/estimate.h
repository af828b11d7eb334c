// A run's memory plan with all that it rests on, as `keel plan` and the start of a run state it.
#pragma once

#include <string>

#include "core/json.h"
#include "dist/launch/placement.h"
#include "memory/plan.h"
#include "train/task.h"

namespace keel::train {

/// For the rank that writes the checkpoints. `task` is null if there is no data to look at.
Workload workload_of(const Settings& settings, const Compute& compute, std::int64_t ranks, const Task* task,
                     const Teacher* teacher);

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

/// For rank 0 of a new run on this machine. It builds no model, and does without a data set that is not there.
/// Throws InputError if the run would be refused, but only warns of a batch that the data cannot fill.
MemoryEstimate estimate_run(config::Config config, const dist::Demand& demand);

}  // namespace keel::train
