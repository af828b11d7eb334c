// The fused operators against their composed references.
#pragma once

#include <gtest/gtest.h>

#include "ops/fused/fused_example.h"

namespace keel::test {

inline std::string fused_name(const testing::TestParamInfo<ops::Fused>& info) {
  return std::string(ops::name_of(info.param));
}

/// The outputs and all gradients, against those of the reference in fp64 on the CPU.
void expect_the_reference(const ops::FusedExample& example, c10::Device device, c10::ScalarType precision);

/// The same for each way in which models call the operator.
void expect_the_reference(ops::Fused op, const ops::FusedExample::Shape& shape, c10::Device device,
                          c10::ScalarType precision);

}  // namespace keel::test
