// What a run says of itself before its first update.
#pragma once

#include "memory/estimate.h"
#include "train/tasks/task.h"
#include "train/update_schedule.h"

namespace keel::train {

/// Its teacher, data, augmentation, batch, memory and rate. `teacher` is null in a run without one.
void log_startup(const MemoryEstimate& memory, const Task& task, const Teacher* teacher, const UpdateSchedule& schedule,
                 const dist::Group& group);

}  // namespace keel::train
