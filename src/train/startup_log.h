// What a run says of itself before its first update.
#pragma once

#include "train/resolve.h"
#include "train/update_schedule.h"

namespace keel::train {

/// Logs the task, data, augmentation, batch, memory and learning rate, and the checkpoint from which the run goes on at
/// `step`.
void log_startup(const Start& start, const Task& task, const memory::MemoryEstimate& estimate,
                 const UpdateSchedule& schedule, const run::Progress& progress, const dist::Group& group);

}  // namespace keel::train
