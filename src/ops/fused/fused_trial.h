// Runs the fused kernels against their composed twins in this process, which a faulty one may take down.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <functional>
#include <string>

#include "ops/check_result.h"

namespace keel::ops {

/// Fused kernels that are tried, and used or passed over, together.
struct FusedKernels {
  enum class Part : std::uint8_t { kOperators, kUpdate };

  Part part = Part::kOperators;
  c10::Device device = c10::kCPU;
  /// That of the matrix products. The update has fp32 alone.
  c10::ScalarType type = c10::kFloat;

  /// "the fused operators for bf16", or "the fused update"
  [[nodiscard]] std::string text() const;

  /// Leaves the later work of this part on this device to the twins.
  void pass_over() const;
};

/// Calls `on_start` when the device is ready, before the first launch.
CheckResult try_fused_kernels(const FusedKernels& kernels, const std::function<void()>& on_start = [] {});

/// "operators fused, update composed"
std::string fused_kernels_in_use(c10::Device device);

}  // namespace keel::ops
