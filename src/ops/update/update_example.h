// Operands for the first-use check and the tests of the update.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keel/weights.h"
#include "ops/update/update.h"

namespace keel::ops {

struct UpdateExample {
  /// Each optimiser, with and without the options, and an update that is skipped. The numbers are the same at every
  /// call. Gradients are neighbouring views of one tensor, as in a reducer's bucket, so most are not aligned.
  static std::vector<UpdateExample> all(c10::Device device, const std::vector<std::int64_t>& sizes);

  /// Takes the step, and returns what it found and all that it may have changed, on the CPU.
  [[nodiscard]] NamedTensors results_of(UpdateFindings (*run)(const UpdateOperands&, const UpdateRule&)) const;

  std::string name;
  UpdateOperands operands;
  UpdateRule rule;
};

}  // namespace keel::ops
