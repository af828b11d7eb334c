// How every operator launches a GPU kernel. Private to ops.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <spdlog/fmt/fmt.h>

#include <stdexcept>
#include <string_view>

#include "core/device.h"
#include "keel/error.h"
#include "ops/accelerator.h"

namespace keel::ops {

/// Calls `launch` on that device, with its current stream. If the driver refuses, throws an Error about what `name`
/// returns, whose fix ends with `way_round`.
void launch_on(c10::Device device, const auto& launch, const auto& name, std::string_view way_round = {}) {
  const c10::DeviceGuard guard(device);
  void* const stream = accelerator().native_stream(current_stream(device));
  try {
    launch(stream);
  } catch (const std::runtime_error& error) {
    if (is_out_of_memory(error)) throw;  // loading a kernel takes some, and the fix is the usual one
    throw Error(fmt::format("{} could not be launched on {}: {}.", name(), device.str(), error.what()),
                fmt::format("Run keel doctor, and report its output.{}", way_round));
  }
}

}  // namespace keel::ops
