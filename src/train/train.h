// A whole run, for `keel train` and `keel distill`. train.cpp goes through its stages, and trainer.cpp has the loop.
#pragma once

#include "train/trainer.h"

namespace keel::train {

/// Trains on labels or from distill.teacher, or resumes the run in `output`. All is checked before anything is written.
/// All ranks call it.
Outcome train_model(const config::Config& given, run::Changes changes, dist::Group& group, Profiler& profiler,
                    const run::CheckpointImporter& import_checkpoint);

}  // namespace keel::train
