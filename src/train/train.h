#pragma once

#include "config/config.h"
#include "dist/group.h"
#include "run/imported_checkpoint.h"
#include "train/outcome.h"
#include "train/profiler.h"

namespace keel::train {

enum class Changes : bool { kRefuse, kAllow };

/// Trains on labels or from distill.teacher, or resumes the run in `output`. All is checked before anything is written.
/// `changes` is what to do if a resumed run's settings or data would alter its result. All ranks call it.
Outcome train_model(config::Config config, Changes changes, dist::Group& group, Profiler& profiler,
                    const CheckpointImporter& import_checkpoint);

}  // namespace keel::train
