// What may differ between a checkpoint and the command that resumes it.
#pragma once

#include "run/checkpoint.h"

namespace keel::run {

/// What to do if a resumed run's settings or data would alter its result.
enum class Changes : bool { kRefuse, kAllow };

/// Throws InputError for another model or other classes, and for any change to the result that is not allowed or that
/// no update is left to show. Logs the others. `now` describes the run as the command has it.
void check_changes(const Checkpoint& resumed, const io::Description& now, std::int64_t updates_left, Changes changes);

}  // namespace keel::run
