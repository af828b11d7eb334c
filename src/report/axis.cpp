#include "report/axis.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>

namespace keel::reports {
namespace {

constexpr double kMostIntervals = 6;
// Within these, no step of the arithmetic overflows or vanishes.
constexpr double kLargestShown = 1e100;
constexpr double kSmallestShown = 1e-100;

/// The least of 1, 2 and 5 times a power of ten that is at least `size`.
double round_interval(double size) {
  const double power = std::pow(10, std::floor(std::log10(size)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= size) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Axis Axis::linear(double least, double most, double finest) {
  constexpr double kResolution = 1e-3;  // of the values' size, so that the ticks' texts differ
  constexpr double kRounding = 1e-9;
  least = std::clamp(least, -kLargestShown, kLargestShown);
  most = std::clamp(most, -kLargestShown, kLargestShown);
  const double size = std::max(std::abs(least), std::abs(most));
  const double span = most > least ? most - least : size;
  const double interval =
      size < kSmallestShown ? 1 : round_interval(std::max({span / kMostIntervals, size * kResolution, finest}));
  const auto first = std::llround(std::floor((least / interval) + kRounding));
  const auto last = std::llround(std::ceil((most / interval) - kRounding));
  Axis axis;
  // A lone tick gets a neighbour towards 0, so that 100% stays the top.
  for (auto i = first == last && first > 0 ? first - 1 : first; i <= last || axis.ticks_.size() < 2; ++i) {
    axis.ticks_.push_back(static_cast<double>(i) * interval);
  }
  return axis;
}

Axis Axis::logarithmic(double least, double most) {
  const auto power = [](double value) { return std::log10(std::clamp(value, kSmallestShown, kLargestShown)); };
  Axis axis = linear(power(least), power(most), /*finest=*/1);
  for (double& tick : axis.ticks_) tick = std::pow(10, tick);
  axis.is_logarithmic_ = true;
  return axis;
}

double Axis::place_of(double value) const {
  const auto scaled = [&](double number) { return is_logarithmic_ ? std::log10(number) : number; };
  const double first = scaled(ticks_.front());
  return (scaled(std::clamp(value, ticks_.front(), ticks_.back())) - first) / (scaled(ticks_.back()) - first);
}

std::string tick_text(double value) {
  const double size = std::abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) {
    const int power = static_cast<int>(std::floor(std::log10(size) + 1e-9));
    return fmt::format("{:.4g}e{}", value / std::pow(10, power), power);
  }
  if (size >= 1e6) return fmt::format("{:.4g}M", value / 1e6);
  return size >= 1e4 ? fmt::format("{:.4g}k", value / 1e3) : fmt::format("{:.4g}", value);
}

}  // namespace keel::reports
