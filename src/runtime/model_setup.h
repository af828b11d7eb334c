// Checks the model that a config describes, and logs what runs.
#pragma once

#include "config/config.h"
#include "core/compute.h"
#include "keel/backbone.h"
#include "runtime/devices.h"

namespace keel::runtime {

/// Throws InputError, pointing to where the setting was given, if the settings make no model.
void check_model(const config::Config& config);

/// For commands that describe a run without starting it. Lets model.weights fill in the open settings, or warns that
/// they cannot be read, since a run outlives the weights that it started from. Then calls `check_model`.
void resolve_model(config::Config& config);

/// Says what runs, and on what. Without model.classes, the head does not count.
void log_model(const Settings& settings, const Backbone& model, const Compute& compute);

}  // namespace keel::runtime
