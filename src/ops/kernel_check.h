// The check before first use: a GPU kernel's trial in a child process, and the cache of its verdicts.
// Only for code under run_command_line, since the child is this program again.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/attention/attention_trial.h"
#include "ops/fused/fused_trial.h"
#include "ops/scans/wkv_trial.h"

namespace keel::ops {

struct CheckOptions {
  /// A trial that takes longer has hung.
  double timeout_seconds = 0;
  /// False tries the kernel again, and replaces the cached verdict.
  bool trust_cache = true;
};

struct CheckedKernel {
  GpuWkv kernel;
  CheckResult verdict;
};

/// Call before this process uses the GPU: one in exclusive mode admits a single process.
CheckedKernel check_kernel(const GpuWkv& kernel, std::int64_t head_size, const CheckOptions& options);
CheckResult check_kernel(const FusedKernels& kernels, const CheckOptions& options);
CheckResult check_kernel(const GpuAttention& kernel, AttentionShape shape, const CheckOptions& options);

/// Those are for any number of shapes, so no series of trials could replace them all.
void forget_attention_results(c10::Device device);

/// Of two that are about as fast, the earlier. Null if none passed.
const CheckedKernel* fastest_passed(const std::vector<CheckedKernel>& checked);

/// In the child of a check, makes the trial and exits. Anywhere else it returns at once.
void serve_kernel_check();

/// Whether this program has called that, as its child then would.
bool can_check_kernels();

}  // namespace keel::ops
