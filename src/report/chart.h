// Draws one metric of several runs against their progress, as SVG. A curve of more than 300 rows shows the means of
// neighbouring rows over a band from their least to their greatest, so a spike stays visible and the page stays small.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "report/run.h"

namespace keel::reports {

/// An axis's range, and round numbers to mark on it.
struct Axis {
  /// Both take in the values from `least` to `most`, which are finite and may be equal. A linear axis has no ticks
  /// closer than `finest`, and a logarithmic one requires values above 0.
  static Axis linear(double least, double most, double finest = 0);
  static Axis logarithmic(double least, double most);

  /// From 0 at the first tick to 1 at the last.
  [[nodiscard]] double place_of(double value) const;

  std::vector<double> ticks;
  bool is_logarithmic = false;
};

/// "0.25", "2.5e-4", "400k"
std::string tick_text(double value);

enum class Scale : std::uint8_t {
  kFitted,
  kFromZero,
  /// Fitted, or logarithmic where the values span more than a factor of 100.
  kWide,
};

/// What the horizontal axis counts.
enum class Against : std::uint8_t { kSteps, kImages, kTime };

struct Chart {
  /// As HTML.
  std::string title;
  /// As in `Run::figures`.
  std::string figure;
  Scale scale = Scale::kFitted;
  /// What the values are divided by.
  double unit = 1;
  Against against = Against::kSteps;
};

/// How a run appears in every chart. The texts are HTML.
struct Line {
  const Run* run = nullptr;
  std::string css_classes, title;
};

/// A <figure> whose size does not grow with the runs' length, or nothing if no run has the figure.
std::string chart_html(const Chart& chart, const std::vector<Line>& lines);

}  // namespace keel::reports
