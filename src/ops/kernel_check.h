// The check before first use: a GPU kernel runs in a child process, and the result is cached.
// Only for code under run_command_line, since the child is this program again.
#pragma once

#include "ops/registry.h"

namespace keel::ops {

struct CheckedKernel {
  const Kernel* kernel = nullptr;
  CheckResult result;
};

/// Call before this process uses the GPU: one in exclusive mode admits a single process. A kernel that takes longer
/// than the timeout has hung. Without `trust_cache` it is checked again, and the cached result is replaced.
CheckResult check_kernel(const KernelCase& checked, double timeout_seconds, bool trust_cache = true);

/// Drops the cached results of an operator that is checked per length, which no series of checks could all replace.
void forget_results(const Registration& entry, c10::Device device);

/// Of two that are about as fast, the earlier. Null if none passed.
const Kernel* fastest_passed(const std::vector<CheckedKernel>& checked);

/// In the child of a check, runs the kernel and exits. Anywhere else it returns at once.
void serve_kernel_check();

/// Whether this program has called `serve_kernel_check`, as its child then would.
bool can_check_kernels();

}  // namespace keel::ops
