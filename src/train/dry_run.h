// For the commands that describe a run without starting it.
#pragma once

#include "config/config.h"

namespace keel::train {

/// Lets model.weights fill in the open settings, or warns that they cannot be read, since a run outlives the weights
/// that it started from. Throws InputError if the settings make no model.
void settle_model(config::Config& config);

}  // namespace keel::train
