// The figures of `keel bench step` that come from a profile.
#pragma once

#include <functional>

#include "bench/bench.h"
#include "core/files.h"
#include "memory/estimate.h"

namespace keel::bench {

/// Throws InputError.
void refuse_unwritable(const fs::path& trace);

/// Profiles `step`, which is warm, and adds to its `row`. Without a `trace`, a profiler that fails costs only a
/// warning.
StepFigures with_profile(Json row, const train::MemoryEstimate& memory, const std::function<void()>& step,
                         const std::optional<fs::path>& trace);

}  // namespace keel::bench
