// What may differ between a checkpoint and the command that resumes it.
#pragma once

#include "run/run_folder.h"
#include "train/train.h"
#include "train/update_schedule.h"

namespace keel::train {

/// Throws InputError for another model or other classes, and for any change to the result that is not allowed or that
/// no update is left to show. Logs the others. `now` describes the run as the command has it.
void check_changes(const Checkpoint& resumed, const io::Description& now, const UpdateSchedule& schedule,
                   Changes changes);

}  // namespace keel::train
