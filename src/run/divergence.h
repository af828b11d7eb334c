#pragma once

#include <cstdint>
#include <string>

#include "io/run_files.h"
#include "keel/error.h"

namespace keel::train {

/// The error for a run whose numbers are no longer finite, with the way out that its checkpoints allow.
/// Its weights have not changed since `step`.
Error divergence(const std::string& cause, const io::RunFiles& run, std::int64_t step);

}  // namespace keel::train
