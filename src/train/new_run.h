// Refuses settings with which a new run could start, but would not do what its user means.
#pragma once

#include "config/config.h"

namespace keel::train {

/// Throws InputError for fine-tuning without weights, and for a key on the command line that the run's other settings
/// leave without effect.
void check_new_run(const config::Config& config);

}  // namespace keel::train
