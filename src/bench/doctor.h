// What `keel doctor` checks.
#pragma once

#include <functional>

#include "config/config.h"
#include "core/json.h"
#include "dist/group.h"

namespace keel::bench {

/// Examines the build, the driver, the GPUs of launch.devices and their kernels, and reports each finding as it comes.
/// A row has a `subject`, a `text` for people, and `ok`. Throws InputError for a GPU that is named but absent.
void examine_machine(const config::Config& config, const std::function<void(const Json& row)>& report);

/// What those GPUs have free. Call it last: it opens them, and one in exclusive mode then admits no other process.
void examine_memory(const config::Config& config, const std::function<void(const Json& row)>& report);

/// Sums a bucket of gradients over the ranks, which all call this, and checks and times that. `timeout` is
/// launch.timeout. Throws Error for a wrong sum.
Json examine_all_reduce(const dist::Group& group, double timeout);

}  // namespace keel::bench
