// The size and the arithmetic of a run's model, for its report.
#pragma once

#include <cstdint>
#include <string>

#include "keel/settings.h"

namespace keel::bench {

struct ModelCost {
  /// As models::Stages::text gives it.
  std::string stages;
  std::int64_t parameters = 0;
  /// In the forward pass of one image, as profile::count_multiply_adds counts them.
  double multiply_adds = 0;
};

/// Builds the model on the CPU, and passes one image through it. Without classes, the head is left out. Throws
/// InputError if the settings make no model, or if it does not fit the memory.
ModelCost cost_of(const ModelSettings& model);

}  // namespace keel::bench
