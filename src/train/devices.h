// The precision and the GPU kernels that the settings come to on a device.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "core/compute.h"
#include "core/platform.h"
#include "ops/wkv_check.h"

namespace keel::train {

/// Under `auto` the precision named `earlier`, if the device has it, else the device's fastest. Throws InputError.
c10::ScalarType choose_precision(const config::Config& config, c10::Device device, std::string_view earlier = {});

/// The verdicts on the kernels that launch.kernels allows, with a warning for each that failed.
/// Throws InputError unless one passed.
std::vector<ops::CheckedKernel> check_kernels(const config::Config& config, const Compute& compute, int wkv_version);

}  // namespace keel::train
