// One figure of several runs against the step, as SVG.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/run.h"

namespace keel::reports {

enum class Scale : std::uint8_t {
  kFitted,
  kFromZero,
  /// Fitted, or logarithmic where the values span several powers of ten.
  kWide,
};

struct Chart {
  std::string title;
  /// As in `Run::figures`.
  std::string figure;
  Scale scale = Scale::kFitted;
  /// What the values are divided by.
  double unit = 1;
};

/// A <figure> whose size does not grow with the runs' length, or nothing if no run has the figure.
std::string chart_html(const Chart& chart, const std::vector<Run>& runs);

}  // namespace keel::reports
