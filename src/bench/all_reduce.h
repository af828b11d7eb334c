#pragma once

#include "core/json.h"
#include "dist/group.h"

namespace keel::bench {

/// Sums a model's worth of gradients over the ranks, which all call this, and checks and times that. Returns a row for
/// `keel doctor`. `timeout` is launch.timeout. Throws Error for a wrong sum.
Json examine_all_reduce(const dist::Group& group, double timeout);

}  // namespace keel::bench
