// The precision, the threads and the GPU kernels that the settings come to on a device.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "core/compute.h"
#include "core/system/platform.h"
#include "ops/kernel_check.h"

namespace keel::runtime {

/// Resolves launch.threads and train.precision, and sets the process's threads, but leaves a GPU untouched.
/// `earlier_precision` is that of a run which is resumed or evaluated. Throws InputError.
Compute choose_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                       std::string_view earlier_precision = {});

/// Calls `choose_compute`, and on a GPU also chooses the kernels and opens the device. The settings must make a model.
Compute claim_compute(const config::Config& config, c10::Device device, std::int64_t cores,
                      std::string_view earlier_precision = {}, const ModelSettings* teacher = nullptr);

/// The precisions that the device has, its default first.
std::vector<c10::ScalarType> precisions_of(c10::Device device);

/// The kernels of a scan that launch.kernels allows and that pass their check, with a warning for each that fails.
/// Throws InputError if all fail.
std::vector<ops::CheckedKernel> passing_kernels(const config::Config& config, const ops::KernelCase& use);

/// The sizes at which the model calls the operator, or none if it does not call it. No kernel is set.
std::optional<ops::KernelCase> use_by(const ModelSettings& model, const ops::Registration& entry,
                                      const Compute& compute);

}  // namespace keel::runtime
