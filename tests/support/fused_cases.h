// The fused operators against their composed twins.
#pragma once

#include <gtest/gtest.h>

#include "ops/fused/fused_example.h"

namespace keel::test {

inline std::string fused_name(const testing::TestParamInfo<ops::Fused>& info) {
  return std::string(ops::name_of(info.param));
}

/// The outputs and all gradients, against those of the twin in fp64 on the CPU.
void expect_the_twin(const ops::FusedExample& example, c10::Device device, c10::ScalarType precision);

/// The same for each way in which models call the operator.
void expect_the_twin(ops::Fused op, const ops::FusedExample::Shape& shape, c10::Device device,
                     c10::ScalarType precision);

}  // namespace keel::test
