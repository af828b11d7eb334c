// Checks that a run's recipe does what its user means, and fits a preset, which is written for a large data set and a
// long run, to the run at hand.
#pragma once

#include <cstdint>
#include <optional>

#include "config/config.h"

namespace keel::train {

/// Throws InputError for fine-tuning without weights, and for a key on the command line that the run's other settings
/// leave without effect.
void check_new_run(const config::Config& config);

/// Lets a run that began under an earlier form of its preset go on with that form, under the same command.
void keep_earlier_recipe(config::Config& config, const Settings& resumed);

/// Fits the batch to that many training images, the warm-up to the run's length, and the final rate to the peak, and
/// logs each change. A short run also gets more rows of metrics. A value with which the run has come this far stays.
/// Throws InputError where the user's own values do not fit.
void fit_recipe(config::Config& config, std::int64_t images, std::int64_t ranks,
                const std::optional<Settings>& resumed);

}  // namespace keel::train
