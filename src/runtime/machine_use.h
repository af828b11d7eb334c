// How a command uses the machine: device, precision and threads.
#pragma once

#include <cstdint>
#include <string_view>

#include "config/config.h"
#include "core/compute.h"

namespace keel::train {

/// Resolves launch.threads and train.precision, and sets the process's threads, but leaves a GPU untouched.
/// `earlier_precision` is that of a run which is resumed or evaluated. Throws InputError.
Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision = {});

/// The same; then, on a GPU, chooses the model's kernels and opens the device. Requires settings that make a model.
Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision = {}, const ModelSettings* teacher = nullptr);

}  // namespace keel::train
