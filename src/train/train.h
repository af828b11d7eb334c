#pragma once

#include "config/config.h"
#include "train/outcome.h"

namespace keel::train {

enum class Changes : bool { kRefuse, kAllow };

/// Trains a classifier, or resumes the run in `output`. Everything is checked before anything is written.
/// `changes` is what to do if a resumed run's settings or data would alter its result.
Outcome train_classifier(config::Config config, Changes changes);

}  // namespace keel::train
