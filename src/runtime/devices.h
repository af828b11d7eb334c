// The precision and the GPU kernels that the settings come to on a device.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "core/compute.h"
#include "core/system/platform.h"
#include "ops/kernel_check.h"

namespace keel::train {

/// Those that the device has, its default first.
std::vector<c10::ScalarType> precisions_of(c10::Device device);

/// Under `auto` the precision named `earlier`, if the device has it, else the device's fastest. Throws InputError.
c10::ScalarType choose_precision(const config::Config& config, c10::Device device, std::string_view earlier = {});

/// The kernels of a scan that launch.kernels allows and that pass their check, with a warning for each that fails.
/// Throws InputError if all fail.
std::vector<ops::CheckedKernel> passing_kernels(const config::Config& config, const ops::KernelCase& use);

/// The sizes at which the model calls the operator, or none if it does not call it. No kernel is set.
std::optional<ops::KernelCase> use_by(const ModelSettings& model, const ops::Registration& entry,
                                      const Compute& compute);

/// Checks every kernel that the model and the teacher, if there is one, would run on the GPU, and passes over those
/// that fail, with a warning. Throws InputError only if launch.kernels names one of those.
void choose_kernels(const config::Config& config, const ModelSettings* teacher, Compute& compute);

}  // namespace keel::train
