// The memory plan of a run.
#pragma once

#include "dist/launch/placement.h"
#include "memory/estimate.h"
#include "train/tasks/task.h"

namespace keel::train {

/// For the rank that writes the checkpoints. `task` is null if there is no data to look at.
Workload workload_of(const Settings& settings, const Compute& compute, std::int64_t ranks, const Task* task,
                     const Teacher* teacher);

/// For rank 0 of a new run on this machine. It builds no model, and does without a data set that is not there.
/// Throws InputError if the run would be refused, but only warns of a batch that the data cannot fill.
MemoryEstimate estimate_run(config::Config config, const dist::Demand& demand);

}  // namespace keel::train
