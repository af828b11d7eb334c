// Runs a WKV kernel against the reference in this process, which a faulty one may take down.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "ops/wkv_choice.h"

namespace keel::ops {

struct Verdict {
  /// Empty if the kernel passed. Else it completes "the kernel ...", as in "crashed".
  std::string problem;
  /// The worst relative RMS error in the output and the gradients.
  double error = 0;
  /// Forward and backward, per token and head, on a full card.
  double nanoseconds = 0;
  /// False if the problem may lie elsewhere, as when memory ran out.
  bool is_final = true;
  /// If it hung, the seconds that it was given. The verdict does not stand against more patience.
  double hung_for = 0;
};

/// Calls `on_start` when the device is ready, before the kernel's first launch.
Verdict try_gpu_kernel(const GpuWkv& kernel, std::int64_t head_size, const std::function<void()>& on_start);

/// In fp32, and untimed.
Verdict try_cpu_kernel(int version, std::int64_t head_size);

}  // namespace keel::ops
