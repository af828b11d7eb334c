// How a command uses the machine: device, precision, threads and the size of a forward pass.
#pragma once

#include <cstdint>
#include <string>

#include "config/config.h"
#include "core/compute.h"

namespace keel::train {

/// Resolves launch.* and train.precision, and sets the process's threads. Throws InputError.
Compute claim_compute(const config::Config& config, std::int64_t default_threads);

std::int64_t loader_workers(const DataSettings& data);

/// train.micro_batch, or for `auto` a number that follows from the model alone, so that it is the same on any machine.
std::int64_t images_per_pass(const Settings& settings);

enum class Task : std::uint8_t { kInference, kTraining };

/// Refuses, before anything is allocated, a model or micro-batch that is certain not to fit in memory.
void check_memory(const config::Config& config, Task task, std::int64_t images);

}  // namespace keel::train
