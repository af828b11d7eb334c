// An axis of a chart: its range, and round numbers to mark on it.
#pragma once

#include <string>
#include <vector>

namespace keel::reports {

class Axis {
 public:
  /// Both take in the values from `least` to `most`, which are finite and may be equal. A linear axis has no ticks
  /// closer than `finest`, and a logarithmic one requires values above 0.
  static Axis linear(double least, double most, double finest = 0);
  static Axis logarithmic(double least, double most);

  /// From 0 at the first tick to 1 at the last.
  [[nodiscard]] double place_of(double value) const;
  [[nodiscard]] const std::vector<double>& ticks() const { return ticks_; }
  [[nodiscard]] bool is_logarithmic() const { return is_logarithmic_; }

 private:
  std::vector<double> ticks_;
  bool is_logarithmic_ = false;
};

/// "0.25", "2.5e-4", "400k"
std::string tick_text(double value);

}  // namespace keel::reports
