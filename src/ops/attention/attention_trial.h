// Runs one of LibTorch's attention kernels against the CPU in this process, which a faulty one may take down.
#pragma once

#include <functional>

#include "ops/attention/attention_choice.h"
#include "ops/check_result.h"

namespace keel::ops {

/// As if the methods before this one had been passed over. Calls `on_start` when the device is ready, before the
/// kernel's first launch.
CheckResult try_attention(const GpuAttention& kernel, AttentionShape shape, const std::function<void()>& on_start);

}  // namespace keel::ops
