// The fused update against its reference implementation.
#pragma once

#include "ops/update/update_example.h"
#include "support/tensors.h"

namespace keel::test {

/// Less than a vector, whole vectors and a rest, exactly one piece, and several pieces with a rest.
inline const std::vector<std::int64_t> kUpdateSizes{3, 64, 1, 16384, 35, 33283, 7};

inline void expect_updates_like_the_reference(c10::Device device, const std::vector<std::int64_t>& sizes) {
  constexpr double kTolerance = 1e-5;  // fp32 sums in another order, and a weight that its move nearly cancels
  const auto examples = ops::UpdateExample::all(device, sizes), references = ops::UpdateExample::all(at::kCPU, sizes);
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const NamedTensors actual = examples[i].results_of(ops::run_update);
    for (const auto& [name, expected] : references[i].results_of(ops::run_composed_update)) {
      EXPECT_TRUE(is_near(actual.at(name), expected, kTolerance)) << examples[i].name << ", " << name;
    }
  }
}

}  // namespace keel::test
