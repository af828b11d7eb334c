#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "card/run.h"
#include "emulated/emulated_card.h"

namespace keel::test {

/// A test of one kernel of the table, on the emulator.
class EachKernel : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> names(std::string_view prefix = "") {
    std::vector<std::string> all;
    for (const kernels::ScanKernel& each : kernels::emulated::scan_kernels()) {
      if (each.op.starts_with(prefix)) all.push_back(full_name(each));
    }
    return all;
  }
  static std::string full_name(const kernels::ScanKernel& each) {
    return std::string(each.op) + "_" + std::string(each.method);
  }
  static std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  /// In the kernel's most precise type, and by default at the least head size. A scan without heads gets a width that
  /// fills no warp evenly.
  [[nodiscard]] kernels::Sequences shape(std::int64_t batch, std::int64_t tokens, std::int64_t heads,
                                         std::int64_t head_size = 0) const {
    return {batch, tokens, scan.has_heads ? heads : (9 * heads) + 1,
            head_size > 0 ? head_size : scan.head_sizes.front(), kernel.elements.front()};
  }
  [[nodiscard]] card::Operands random_operands(const kernels::Sequences& shape, card::Draw draw = {}) const {
    return card::Operands::random(scan, shape, draw);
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
  const kernels::ScanKernel& kernel = *std::ranges::find(card.kernels, GetParam(), full_name);
  const card::Scan& scan = card::find_scan(kernel.op);
};

}  // namespace keel::test
