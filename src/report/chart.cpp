#include "report/chart.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

namespace keel::reports {
namespace {

// The picture, and the plot within it.
constexpr double kWidth = 420, kHeight = 250;
constexpr double kLeft = 50, kRight = 402, kTop = 12, kBottom = 212;

constexpr std::size_t kMostBuckets = 300;
constexpr std::size_t kMostDots = 30;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

/// Neighbouring points, drawn as one.
struct Bucket {
  /// On the horizontal axis.
  double progress = 0;
  /// These count the finite values only.
  double count = 0, mean = 0, least = kInfinity, most = -kInfinity;
  bool has_gap = false;
};

using Curve = std::vector<Bucket>;

/// In steps, images or seconds. Empty if the run has not recorded what that takes.
std::optional<double> progress_at(const Run& run, std::int64_t step, Against against) {
  if (against == Against::kSteps) return static_cast<double>(step);
  if (against == Against::kImages && run.batch > 0) return static_cast<double>(step) * static_cast<double>(run.batch);
  if (against == Against::kTime && !run.seconds.empty()) return run.seconds_until(step);
  return std::nullopt;
}

/// The horizontal axis's label, and the steps, images or seconds in one of its units.
std::pair<const char*, double> unit_of(Against against, double end) {
  constexpr double kMinute = 60, kHour = 3600;
  if (against != Against::kTime) return {against == Against::kSteps ? "step" : "images seen", 1};
  if (end > 3 * kHour) return {"hours of training", kHour};
  return end > 3 * kMinute ? std::pair("minutes of training", kMinute) : std::pair("seconds of training", 1.0);
}

Curve curve_of(const Run& run, const Chart& chart) {
  const Series& series = run.series(chart.figure);
  if (!progress_at(run, 0, chart.against)) return {};
  Curve curve(std::min(series.size(), kMostBuckets));
  for (std::size_t i = 0; i < series.size(); ++i) {
    Bucket& bucket = curve[i * curve.size() / series.size()];
    const double progress = progress_at(run, series[i].step, chart.against).value_or(0);
    const double value = series[i].value / chart.unit;
    if (!std::isfinite(value)) {
      if (bucket.count == 0 && !bucket.has_gap) bucket.progress = progress;
      bucket.has_gap = true;
      continue;
    }
    ++bucket.count;
    bucket.progress += (progress - bucket.progress) / bucket.count;
    bucket.mean += (value / bucket.count) - (bucket.mean / bucket.count);
    bucket.least = std::min(bucket.least, value);
    bucket.most = std::max(bucket.most, value);
  }
  return curve;
}

Axis axis_of_values(const std::vector<Curve>& curves, Scale scale) {
  constexpr double kWideRatio = 100;
  double least = kInfinity, most = -kInfinity;
  for (const Curve& curve : curves) {
    for (const Bucket& bucket : curve) {
      least = std::min(least, bucket.least);
      most = std::max(most, bucket.most);
    }
  }
  if (least > most) return Axis::linear(0, 1);
  if (scale == Scale::kWide && least > 0 && most > kWideRatio * least) return Axis::logarithmic(least, most);
  return Axis::linear(scale == Scale::kFromZero ? std::min(least, 0.0) : least, most);
}

class Plot {
 public:
  Plot(Against against, double end, Axis values) : against_(against), end_(end), values_(std::move(values)) {}

  [[nodiscard]] std::string axes() const {
    std::string rules, texts;
    for (const double tick : values_.ticks) {
      rules += fmt::format("M{} {:.1f}H{}", kLeft, y(tick), kRight);
      const bool is_among_decimals = !values_.is_logarithmic && std::abs(tick) < 1 && values_.ticks.back() >= 1e-3;
      texts += text(kLeft - 7, y(tick) + 4, "end", is_among_decimals ? fmt::format("{:.4g}", tick) : tick_text(tick));
    }
    const auto [label, unit] = unit_of(against_, end_);
    for (const Axis axis = Axis::linear(0, end_ / unit, /*finest=*/1); const double tick : axis.ticks) {
      if (tick * unit > end_) break;
      rules += fmt::format("M{:.1f} {}v5", x(tick * unit), kBottom);
      texts += text(x(tick * unit), kBottom + 18, "middle", tick_text(tick));
    }
    return path("rules", rules) + texts + text((kLeft + kRight) / 2, kHeight - 4, "middle", label);
  }

  /// The band from the least to the greatest value of each bucket.
  [[nodiscard]] std::string band(const Curve& curve) const {
    std::string commands;
    for (std::size_t i = 1; i < curve.size(); ++i) {
      const Bucket& from = curve[i - 1];
      const Bucket& to = curve[i];
      if (from.count == 0 || to.count == 0 || from.count + to.count <= 2) continue;
      commands += fmt::format("M{}V{:.1f}L{}V{:.1f}z", at(from.progress, from.least), y(from.most),
                              at(to.progress, to.most), y(to.least));
    }
    return path("band", commands);
  }

  /// The line through the means. A cross at the top marks where values stop being finite.
  [[nodiscard]] std::string drawing(const Curve& curve) const {
    std::string line, dots, gaps;
    for (std::size_t i = 0; i < curve.size(); ++i) {
      const Bucket& bucket = curve[i];
      if (bucket.has_gap && (i == 0 || !curve[i - 1].has_gap)) {
        gaps += fmt::format("M{:.1f} {}m-4 -4l8 8m0 -8l-8 8", x(bucket.progress), kTop);
      }
      if (bucket.count == 0) continue;
      const bool joins = i > 0 && curve[i - 1].count > 0;
      const bool is_alone = !joins && (i + 1 == curve.size() || curve[i + 1].count == 0);
      line += (joins ? "L" : "M") + at(bucket.progress, bucket.mean);
      if (is_alone || curve.size() <= kMostDots) dots += fmt::format("M{}h0", at(bucket.progress, bucket.mean));
    }
    return path("line", line) + path("dots", dots) + path("gaps", gaps);
  }

 private:
  [[nodiscard]] double x(double progress) const { return kLeft + ((kRight - kLeft) * progress / end_); }
  [[nodiscard]] double y(double value) const { return kBottom - ((kBottom - kTop) * values_.place_of(value)); }
  [[nodiscard]] std::string at(double progress, double value) const {
    return fmt::format("{:.1f} {:.1f}", x(progress), y(value));
  }

  static std::string path(const char* kind, const std::string& commands) {
    return commands.empty() ? "" : fmt::format(R"(<path class="{}" d="{}"/>)", kind, commands);
  }
  static std::string text(double left, double top, const char* anchor, const std::string& words) {
    return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", left, top, anchor, words);
  }

  Against against_;
  double end_;
  Axis values_;
};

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
  for (auto i = first == last && first > 0 ? first - 1 : first; i <= last || axis.ticks.size() < 2; ++i) {
    axis.ticks.push_back(static_cast<double>(i) * interval);
  }
  return axis;
}

Axis Axis::logarithmic(double least, double most) {
  const auto power = [](double value) { return std::log10(std::clamp(value, kSmallestShown, kLargestShown)); };
  Axis axis = linear(power(least), power(most), /*finest=*/1);
  for (double& tick : axis.ticks) tick = std::pow(10, tick);
  axis.is_logarithmic = true;
  return axis;
}

double Axis::place_of(double value) const {
  const auto scaled = [&](double number) { return is_logarithmic ? std::log10(number) : number; };
  const double first = scaled(ticks.front());
  return (scaled(std::clamp(value, ticks.front(), ticks.back())) - first) / (scaled(ticks.back()) - first);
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

std::string chart_html(const Chart& chart, const std::vector<Line>& lines) {
  std::vector<Curve> curves;
  double end = 1;
  for (const Line& line : lines) {
    if (curves.emplace_back(curve_of(*line.run, chart)).empty()) continue;
    const std::int64_t last_step = std::max(line.run->step, line.run->series(chart.figure).back().step);
    end = std::max(end, progress_at(*line.run, last_step, chart.against).value_or(0));
  }
  if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.empty(); })) return {};
  const Axis values = axis_of_values(curves, chart.scale);
  const Plot plot(chart.against, end, values);
  std::string bands, means;  // the bands come first, so that none covers another run's line
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (curves[i].empty()) continue;
    bands += fmt::format("\n<g class=\"{}\">{}</g>", lines[i].css_classes, plot.band(curves[i]));
    means += fmt::format("\n<g class=\"{}\"><title>{}</title>{}</g>", lines[i].css_classes, lines[i].title,
                         plot.drawing(curves[i]));
  }
  return fmt::format(R"(<figure><figcaption>{0}{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">)"
                     "{4}</svg></figure>\n",
                     chart.title, values.is_logarithmic ? " <small>logarithmic</small>" : "", kWidth, kHeight,
                     plot.axes() + bands + means);
}

}  // namespace keel::reports
