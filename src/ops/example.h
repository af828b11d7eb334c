// An operator's example, and the check of a kernel against the reference on it.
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
/// first.
CheckResult check_on_example(const KernelCase& checked, const std::function<void()>& on_start);

}  // namespace keel::ops
