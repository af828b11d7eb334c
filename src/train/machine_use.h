// How a command uses the machine: device, precision, threads and the size of a forward pass.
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
                      std::string_view earlier_precision = {});

std::int64_t loader_workers(const DataSettings& data, const Compute& compute);

/// train.micro_batch, or for `auto` what fits a GPU's free memory. On the CPU it follows from the model alone, so
/// that it is the same on any machine.
std::int64_t images_per_pass(const Settings& settings, const Compute& compute);

enum class Task : std::uint8_t { kInference, kTraining };

/// Refuses, before anything is allocated, a model or micro-batch that is certain not to fit in memory.
void check_memory(const config::Config& config, const Compute& compute, Task task, std::int64_t images);

}  // namespace keel::train
