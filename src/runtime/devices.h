// The precision and the GPU kernels that the settings come to on a device.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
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

/// The verdicts on the WKV kernels that launch.kernels allows, with a warning for each that failed at any size.
/// Throws InputError unless one passed.
std::vector<ops::CheckedKernel> check_kernels(const config::Config& config, const Compute& compute, int wkv_version,
                                              const std::set<std::int64_t>& head_sizes);

int wkv_version(const ModelSettings& model);

/// None for a model without attention.
std::optional<ops::AttentionShape> attention_shape(const ModelSettings& model);

/// Checks every kernel that the model and the teacher, if there is one, would run on the GPU, and passes over those
/// that fail, with a warning. Throws InputError only if launch.kernels names one of those.
void choose_kernels(const config::Config& config, const ModelSettings* teacher, Compute& compute);

}  // namespace keel::train
