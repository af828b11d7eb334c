#pragma once

#include <cstdint>
#include <optional>

#include "run/metrics_file.h"

namespace keel::train {

/// How a call of the trainer ended. In each case the run is saved.
struct Outcome {
  std::int64_t step = 0;
  bool finished = false;
  /// The signal that stopped it, or 0.
  int signal = 0;
  /// In rank 0: of the weights at `step`, if they were evaluated.
  std::optional<EvalRow> evaluation;
};

}  // namespace keel::train
