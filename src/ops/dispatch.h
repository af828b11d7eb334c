// The way from `run_operator` to a kernel: the check of the signature, the fallbacks, autograd and the profile.
#pragma once

#include "keel/operator.h"

namespace keel::ops {

inline bool is_parameter(const Operand& operand) { return !operand.dimensions.starts_with('B'); }

/// Checks the inputs against the signature, and gives them the types that kernels take. Throws Error.
OperatorCall prepare_call(const Operator& op, Tensors& inputs, ScanOrder order, Grid grid);

}  // namespace keel::ops
