// What is said when a rank has run out of memory and cannot try again by itself.
#pragma once

#include <optional>
#include <string>

#include "core/failure.h"
#include "memory/usage.h"

namespace keel::train {

/// There is no smaller plan.
Error out_of_plans(const Workload& work, const MemoryPlan& plan, std::int64_t step);

/// Keel's launcher starts the job again with `smaller`. Under another, the user is told its settings.
RelayedError restart_with(const Workload& work, const MemoryPlan& smaller, std::int64_t step);

/// The plan that such an error has left for the ranks of a restart.
std::optional<MemoryPlan> plan_in_note(const std::string& note);

/// "step 7 ran out of memory on the GPU"
std::string out_of_memory_text(const Workload& work, std::int64_t step);

}  // namespace keel::train
