// The stage that plans a run's memory, and `keel plan`, which goes no further.
#pragma once

#include "dist/launch/placement.h"
#include "memory/estimate.h"
#include "train/resolve.h"

namespace keel::train {

/// This rank's plan. All ranks call it. Throws InputError if nothing fits.
memory::MemoryEstimate plan_run(const ResolvedRun& resolved, const dist::Group& group);

/// The plan of rank 0 of a new run on this machine. It builds no model, and does without a data set that is not there.
/// Throws InputError if the run would be refused, but only warns of a batch that the data cannot fill.
memory::MemoryEstimate estimate_run(config::Config config, const dist::RankRequest& request);

}  // namespace keel::train
