// Building the model that a config describes.
#pragma once

#include <memory>
#include <string>

#include "config/config.h"
#include "core/compute.h"
#include "keel/backbone.h"
#include "memory/plan.h"
#include "train/machine_use.h"

namespace keel::train {

/// Throws InputError, pointing to where the setting was given, if the settings make no model.
void check_model(const config::Config& config);

/// On the CPU, with initial values.
std::shared_ptr<Backbone> build_model(const config::Config& config, const MemoryPlan& plan = {});

/// Says what runs, and on what. Without model.classes, the head does not count.
void log_model(const Settings& settings, const Backbone& model, const Compute& compute);

}  // namespace keel::train
