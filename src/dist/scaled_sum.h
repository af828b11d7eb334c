#pragma once

#include "dist/group.h"

namespace keel::dist {

/// Like Group::sum, but NCCL multiplies each rank's values by the factor first. Over one rank that is the only kind of
/// all-reduce for which it launches a kernel. Requires NCCL.
void scaled_sum(const Group& group, const at::Tensor& tensor, double factor);

}  // namespace keel::dist
