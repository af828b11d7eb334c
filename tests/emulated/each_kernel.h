#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "card/run.h"
#include "emulated/emulated_card.h"

namespace keel::test {

/// A test of one kernel of the table, on the emulator.
class EachKernel : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> names() {
    return {"wkv6_chunked", "wkv6_recurrent", "wkv7_chunked", "wkv7_recurrent"};
  }
  static std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  /// In the kernel's most precise type.
  [[nodiscard]] kernels::Sequences shape(std::int64_t batch, std::int64_t tokens, std::int64_t heads,
                                         std::int64_t head_size) const {
    return {batch, tokens, heads, head_size, kernel.elements.front()};
  }
  [[nodiscard]] card::Operands random_operands(const kernels::Sequences& shape, card::Draw draw = {}) const {
    return card::Operands::random(card::wkv_version(kernel), shape, draw);
  }
  [[nodiscard]] card::Tensors run(const card::Operands& operands) const {
    return card::results_of(card, kernel, operands);
  }

  /// In fp32 the tolerance bounds the largest error, as on the CPU; in 16 bits, the RMS error.
  [[nodiscard]] testing::AssertionResult gives(const card::Operands& operands, const card::Tensors& expected) const {
    const kernels::Element element = operands.shape.element;
    const bool is_fp32 = element == kernels::Element::kFloat32;
    const auto [tensor, error] =
        card::worst_of(run(operands), expected, is_fp32 ? card::Norm::kLargest : card::Norm::kRms);
    return testing::AssertionResult(error <= std::min(kernel.tolerance(element), is_fp32 ? 1e-5 : 1e-2))
           << "the error of " << tensor << " is " << error << " at T = " << operands.shape.tokens
           << ", N = " << operands.shape.head_size;
  }
  [[nodiscard]] testing::AssertionResult matches_reference(const card::Operands& operands) const {
    return gives(operands, operands.reference());
  }

  const card::Card card = emulated_card();
  const kernels::ScanKernel& kernel = *std::ranges::find_if(card.kernels, [](const kernels::ScanKernel& candidate) {
    return GetParam() == std::string(candidate.op) + "_" + std::string(candidate.method);
  });
};

}  // namespace keel::test
