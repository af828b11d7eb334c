// Runs a WKV kernel against the reference in this process, which a faulty one may take down.
#pragma once

#include <cstdint>
#include <functional>

#include "ops/check_result.h"
#include "ops/scans/wkv_choice.h"

namespace keel::ops {

/// Calls `on_start` when the device is ready, before the kernel's first launch.
CheckResult try_gpu_kernel(const GpuWkv& kernel, std::int64_t head_size, const std::function<void()>& on_start);

/// In fp32, and untimed.
CheckResult try_cpu_kernel(int version, std::int64_t head_size);

}  // namespace keel::ops
