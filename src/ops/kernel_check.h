// The check of a kernel against its reference. Before first use, a GPU kernel is checked in a child process, and the
// result is cached. That is only for code under run_command_line, since the child is this program again.
#pragma once

#include "ops/registry.h"

namespace keel::ops {

/// Random operands for checks and benchmarks.
struct Example {
  /// In fp32 on the CPU, and the same for the same arguments.
  Example(const Operator& op, const OperatorShape& shape, ScanOrder order = ScanOrder::kRows, Grid grid = {});

  /// The batch, `copies` times over. Parameters stay in fp32 or wider.
  [[nodiscard]] Example to(c10::Device device, c10::ScalarType type, std::int64_t copies = 1) const;
  /// Both passes: the output, then the gradient of each input.
  [[nodiscard]] Tensors run(const Kernel& kernel) const;

  const Operator* op;
  Tensors inputs;
  at::Tensor grad_output;
  OperatorCall call;
};

/// Checks the output and every gradient, in a reversed scan by column: for a batch that loads the GPU, whose last chunk
/// of 16 tokens is partial, and for one sequence so long that a kernel cuts it into segments. On a GPU it times the
/// first. Each further one of `Operator::state_sizes` gets a short sequence.
CheckResult check_on_example(const KernelCase& checked, const std::function<void()>& on_start);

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
